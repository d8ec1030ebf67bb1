#include "cache/pool/prefaulter.h"

#include <semaphore.h>
#include <sys/mman.h>

#include "base/thread.h"

#define ARENA_BYTES_MIN (256 * MIB)
#define LEAD_BYTES GIB
#define STEP_BYTES (2 * MIB)

struct Prefaulter {
    uint8_t *arena;
    _Atomic uint64_t used, next, end;
    Lock step_lock; /* Held while memory is touched. */
    sem_t changed;
    pthread_t thread;
};

/* What a worker has reached, it touches itself. */
static bool step(Prefaulter *prefaulter)
{
    LOCK_SCOPE(&prefaulter->step_lock);
    uint64_t used = prefaulter->used, next = MAX(prefaulter->next, ROUND_UP(used, STEP_BYTES));

    if (next >= prefaulter->end || madvise(prefaulter->arena + next, STEP_BYTES, MADV_POPULATE_WRITE) < 0)
        return false;
    prefaulter->next = next + STEP_BYTES;
    return true;
}

static void *run(void *context)
{
    Prefaulter *prefaulter = context;

    while (step(prefaulter))
        while (prefaulter->next >= prefaulter->used + LEAD_BYTES && prefaulter->next < prefaulter->end)
            sem_wait(&prefaulter->changed);
    return NULL;
}

Prefaulter *prefaulter_start(void *arena, uint64_t size)
{
    if (size < ARENA_BYTES_MIN)
        return NULL;

    Prefaulter *prefaulter = xnew(Prefaulter);
    *prefaulter = (Prefaulter){arena, .end = size};
    sem_init(&prefaulter->changed, 0, 0);
    prefaulter->thread = thread_start("prefault", run, prefaulter);
    return prefaulter;
}

void prefaulter_note_use(Prefaulter *prefaulter, uint64_t offset)
{
    if (prefaulter && offset > prefaulter->used) {
        prefaulter->used = offset;
        sem_post(&prefaulter->changed);
    }
}

void prefaulter_stop_at(Prefaulter *prefaulter, uint64_t offset)
{
    if (!prefaulter || offset >= prefaulter->end)
        return;
    prefaulter->end = offset;
    sem_post(&prefaulter->changed);

    /* Wait for a step that may lie beyond it. The thread then ends, so it cannot keep the lock to itself. */
    if (MAX(prefaulter->next, prefaulter->used) + STEP_BYTES > offset) {
        LOCK_SCOPE(&prefaulter->step_lock);
    }
}

void prefaulter_free(Prefaulter *prefaulter)
{
    if (!prefaulter)
        return;
    prefaulter_stop_at(prefaulter, 0);
    pthread_join(prefaulter->thread, NULL);
    sem_destroy(&prefaulter->changed);
    free(prefaulter);
}
