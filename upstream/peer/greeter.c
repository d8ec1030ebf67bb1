#include "upstream/peer/greeter.h"

#define INTERVAL (100 * MILLISECOND)
#define GREETINGS_AT_ONCE 256

struct Greeter {
    Loop *loop;
    PeerClient *client;
    Members *members;
    void (*on_owners)(void *context);
    void *context;
    uint64_t told_hash;
    Timer timer;
    size_t under_way;
};

typedef struct Visit {
    PeerRequest request;
    Greeter *greeter;
} Visit;

static void on_greeted(PeerRequest *request, int error)
{
    Visit *visit = CONTAINER_OF(request, Visit, request);

    visit->greeter->under_way--;
    free(visit);
}

static void on_timer(Timer *timer)
{
    Greeter *greeter = CONTAINER_OF(timer, Greeter, timer);
    Member member;

    while (greeter->under_way < GREETINGS_AT_ONCE && members_take_due(greeter->members, &member)) {
        Visit *visit = xnew(Visit);

        *visit = (Visit){{member, FRAME_GREETING, .done = on_greeted}, greeter};
        greeter->under_way++;
        peer_request_start(&visit->request, greeter->client);
    }
    if (members_are_known(greeter->members) && members_hash(greeter->members) != greeter->told_hash) {
        greeter->told_hash = members_hash(greeter->members);
        greeter->on_owners(greeter->context);
    }
    timer_start(greeter->loop, timer, INTERVAL, on_timer);
}

Greeter *greeter_new(Loop *loop, PeerClient *client, Members *members, void (*on_owners)(void *context), void *context)
{
    Greeter *greeter = xnew(Greeter);

    *greeter = (Greeter){loop, client, members, on_owners, .context = context};
    timer_start(loop, &greeter->timer, 0, on_timer);
    return greeter;
}

void greeter_free(Greeter *greeter)
{
    if (!greeter)
        return;
    assert(greeter->under_way == 0);
    timer_stop(greeter->loop, &greeter->timer);
    free(greeter);
}
