#include "daemon/http/handlers/forward_body.h"

#define LARGE_WINDOW_BYTES (256 * KIB)

/* The server hands a body over in small pieces, and waking libcurl for each costs more than sending it. */
#define GATHERING_TIME MILLISECOND

void forward_body_open_window(ForwardBody *body, bool is_large)
{
    if (!is_large || !charged_buffer_reserve(&body->window, MIN(body->size, LARGE_WINDOW_BYTES)))
        charged_buffer_reserve(&body->window, MIN(body->size, UNCHARGED_BYTES));
}

void forward_body_attach(ForwardBody *body, Transfer *transfer)
{
    assert(!transfer || !body->has_lost_start);
    timer_stop(body->loop, &body->gathering);
    body->transfer = transfer;
    body->window.taken = 0;
}

void forward_body_flush(ForwardBody *body)
{
    if (body->transfer)
        transfer_resume(body->transfer);
}

static void on_gathered(Timer *timer)
{
    forward_body_flush(CONTAINER_OF(timer, ForwardBody, gathering));
}

size_t forward_body_add(ForwardBody *body, const char *data, size_t size)
{
    ChargedBuffer *window = &body->window;

    if (window->taken == window->capacity) {
        charged_buffer_forget_taken(window);
        body->has_lost_start = true;
    }

    size_t count = MIN(size, window->capacity - window->size);
    charged_buffer_append(window, data, count);
    if (window->size == window->capacity || charged_buffer_pending(window) >= TRANSFER_BUFFER_MAX)
        forward_body_flush(body);
    else if (!timer_is_running(&body->gathering))
        timer_start(body->loop, &body->gathering, GATHERING_TIME, on_gathered);
    return count;
}

ssize_t forward_body_send(ForwardBody *body, char *buffer, size_t size)
{
    size_t count = charged_buffer_take(&body->window, buffer, size);

    if (count > 0)
        return (ssize_t)count;
    return body->is_complete ? SEND_END : SEND_WAIT;
}
