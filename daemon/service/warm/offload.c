#include "daemon/service/warm/offload.h"

#include "base/thread.h"

static void finish(Task *task)
{
    Offload *offload = CONTAINER_OF(task, Offload, finish);

    pthread_join(offload->thread, NULL);
    offload->done(offload);
}

static void *run(void *context)
{
    Offload *offload = context;

    offload->work(offload);
    task_post(&offload->finish);
    return NULL;
}

void offload_start(Offload *offload, Loop *loop, OffloadStep *work, OffloadStep *done)
{
    *offload = (Offload){.work = work, .done = done, .finish = {.run = finish, .loop = loop}};
    offload->thread = thread_start("file", run, offload);
}
