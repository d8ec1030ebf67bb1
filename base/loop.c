#include "base/loop.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/log.h"

struct Loop {
    int epoll_fd;
    struct epoll_event events[64];
    int event_count;

    Timer **heap; /* Counted from 1, earliest first. */
    size_t timer_count;
    size_t heap_capacity;

    Watch doorbell;
    Lock mailbox_lock;
    TaskList mailbox;
    bool asleep;
};

static void silence_doorbell(Watch *watch, uint32_t events)
{
    eventfd_t rings;

    eventfd_read(watch->fd, &rings);
}

Loop *loop_new(void)
{
    Loop *loop = xnew(Loop);

    STAILQ_INIT(&loop->mailbox);
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop->doorbell = (Watch){.ready = silence_doorbell, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (loop->epoll_fd < 0 || loop->doorbell.fd < 0 || loop_watch(loop, &loop->doorbell, EPOLLIN) < 0) {
        log_error("cannot create an event loop: %s", strerror(errno));
        exit(EXIT_FAILURE);
    }
    return loop;
}

void loop_free(Loop *loop)
{
    if (!loop)
        return;
    close(loop->doorbell.fd);
    close(loop->epoll_fd);
    free(loop->heap);
    free(loop);
}

void task_post(Task *task)
{
    Loop *loop = task->loop;
    LOCK_SCOPE(&loop->mailbox_lock);

    STAILQ_INSERT_TAIL(&loop->mailbox, task, link);
    if (loop->asleep)
        eventfd_write(loop->doorbell.fd, 1);
    loop->asleep = false;
}

void loop_post(Loop *loop, Task *task, void (*run)(Task *task))
{
    task->loop = loop;
    task->run = run;
    task_post(task);
}

Task *task_list_pop(TaskList *list)
{
    Task *task = STAILQ_FIRST(list);

    if (task)
        STAILQ_REMOVE_HEAD(list, link);
    return task;
}

void task_list_post_all(TaskList *list)
{
    for (Task *task; (task = task_list_pop(list));)
        task_post(task);
}

static void heap_place(Loop *loop, Timer *timer, size_t position)
{
    loop->heap[position] = timer;
    timer->heap_position = position;
}

/* Puts a timer into the hole at a position, or as far above or below it as order demands. */
static void heap_settle(Loop *loop, Timer *timer, size_t hole)
{
    for (; hole > 1 && loop->heap[hole / 2]->deadline > timer->deadline; hole /= 2)
        heap_place(loop, loop->heap[hole / 2], hole);

    for (size_t child; (child = 2 * hole) <= loop->timer_count; hole = child) {
        if (child < loop->timer_count && loop->heap[child + 1]->deadline < loop->heap[child]->deadline)
            child++;
        if (loop->heap[child]->deadline >= timer->deadline)
            break;
        heap_place(loop, loop->heap[child], hole);
    }
    heap_place(loop, timer, hole);
}

void timer_stop(Loop *loop, Timer *timer)
{
    if (!timer_is_running(timer))
        return;

    Timer *last = loop->heap[loop->timer_count--];
    if (last != timer)
        heap_settle(loop, last, timer->heap_position);
    timer->heap_position = 0;
}

void timer_start(Loop *loop, Timer *timer, nsec_t delay, void (*expired)(Timer *timer))
{
    timer_stop(loop, timer);
    timer->expired = expired;
    if (__builtin_add_overflow(clock_now(), delay, &timer->deadline))
        timer->deadline = FOREVER;

    if (++loop->timer_count >= loop->heap_capacity) {
        loop->heap_capacity = MAX(64, 2 * loop->heap_capacity);
        loop->heap = xrealloc(loop->heap, loop->heap_capacity * sizeof(Timer *));
    }
    heap_settle(loop, timer, loop->timer_count);
}

int loop_watch(Loop *loop, Watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) == 0)
        return 0;
    if (errno == EEXIST && epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) == 0)
        return 0;
    return -errno;
}

void loop_unwatch(Loop *loop, Watch *watch)
{
    epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    for (int i = 0; i < loop->event_count; i++)
        if (loop->events[i].data.ptr == watch)
            loop->events[i].data.ptr = NULL;
}

/* Returns whether the loop may sleep, which it may not with tasks waiting. */
static bool set_asleep(Loop *loop, bool asleep)
{
    LOCK_SCOPE(&loop->mailbox_lock);

    loop->asleep = asleep && STAILQ_EMPTY(&loop->mailbox);
    return loop->asleep;
}

static void run_watches(Loop *loop, nsec_t wait)
{
    if (loop->timer_count > 0) {
        nsec_t now = clock_now();
        wait = MIN(wait, MAX(loop->heap[1]->deadline, now) - now);
    }

    bool sleeps = wait > 0 && set_asleep(loop, true);
    int timeout_ms = sleeps ? (int)DIV_ROUND_UP(MIN(wait, MINUTE), MILLISECOND) : 0;
    loop->event_count = epoll_wait(loop->epoll_fd, loop->events, ELEMENTSOF(loop->events), timeout_ms);
    if (sleeps)
        set_asleep(loop, false);

    for (int i = 0; i < loop->event_count; i++) {
        Watch *watch = loop->events[i].data.ptr;
        if (watch)
            watch->ready(watch, loop->events[i].events);
    }
    loop->event_count = 0;
}

static void run_timers(Loop *loop)
{
    nsec_t now = loop->timer_count > 0 ? clock_now() : 0;

    while (loop->timer_count > 0 && loop->heap[1]->deadline <= now) {
        Timer *timer = loop->heap[1];
        timer_stop(loop, timer);
        timer->expired(timer);
    }
}

/* Tasks that these post wait for the next turn, so that a chain of them cannot starve the descriptors. */
static void run_tasks(Loop *loop)
{
    TaskList due = STAILQ_HEAD_INITIALIZER(due);
    {
        LOCK_SCOPE(&loop->mailbox_lock);
        STAILQ_CONCAT(&due, &loop->mailbox);
    }
    for (Task *task; (task = task_list_pop(&due));)
        task->run(task);
}

void loop_run_once(Loop *loop, nsec_t longest_wait)
{
    run_watches(loop, longest_wait);
    run_timers(loop);
    run_tasks(loop);
}
