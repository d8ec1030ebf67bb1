#include "daemon/service/usage/readers.h"

#include <unistd.h>

#include "base/checksum.h"

#define PLACES 1024

/* A job counts as running while it has a reference, so none is kept for long. */
#define LIFETIME SECOND

typedef struct Place {
    uint64_t hash;
    JobUsage *job;
} Place;

struct MountReaders {
    Loop *loop;
    Jobs *jobs;
    Timer expiry;
    Place places[PLACES];
};

MountReaders *mount_readers_new(Loop *loop, Jobs *jobs)
{
    MountReaders *readers = xnew(MountReaders);

    readers->loop = loop;
    readers->jobs = jobs;
    return readers;
}

static void forget_all(Timer *timer)
{
    MountReaders *readers = CONTAINER_OF(timer, MountReaders, expiry);

    for (Place *place = readers->places; place < readers->places + PLACES; place++)
        place->job = job_unref(place->job);
}

void mount_readers_free(MountReaders *readers)
{
    if (!readers)
        return;
    timer_stop(readers->loop, &readers->expiry);
    forget_all(&readers->expiry);
    free(readers);
}

JobUsage *mount_readers_find(MountReaders *readers, const char *description, uid_t mount_user)
{
    uint64_t hash = hash64(description, strlen(description), mount_user);
    Place *place = &readers->places[hash % PLACES];
    Process process;

    if (place->job && place->hash == hash)
        return place->job;

    /* A mount may serve other users, but only root and the daemon's own user are believed about them. */
    if (!process_parse(description, &process) ||
        (process.user != mount_user && mount_user != 0 && mount_user != geteuid()))
        return NULL;

    job_unref(place->job);
    *place = (Place){hash, jobs_get_of_process(readers->jobs, &process)};
    if (!timer_is_running(&readers->expiry))
        timer_start(readers->loop, &readers->expiry, LIFETIME, forget_all);
    return place->job;
}
