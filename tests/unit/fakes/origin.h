/* A whole cache on one loop, in front of an Origin whose calls wait until the test moves them on. */
#pragma once

#include "cache/cache.h"
#include "tests/unit/fakes/clock.h"
#include "tests/unit/scratch.h"

typedef struct Rig {
    Loop *loop;
    Cache *cache;
    CacheWorker *worker;
    Origin origin;
    size_t calls_started, calls_promoted;
} Rig;

extern Rig rig;

#define rig_test(function) cmocka_unit_test_setup_teardown(function, rig_set_up, rig_tear_down)
int rig_set_up(void **state);
int rig_tear_down(void **state); /* Serves what is left, and demands that nothing is still held. */

/* Runs the loop until it has nothing to do but wait. */
void rig_run(void);
/* Serves every call, and waits for the disk. */
void rig_settle(void);

/* Both act as a writer elsewhere would. A key must last for the test. Returns the generation. */
uint64_t origin_put(const char *key, uint64_t size);
void origin_delete(const char *key);
void assert_bytes_of(uint64_t generation, uint64_t offset, const void *data, size_t size);

/* The calls under way, oldest first. */
size_t origin_call_count(void);
const Call *origin_call(size_t number);

/* The call takes effect: from now on it is about the version that is live at this moment. */
void origin_choose_version(size_t number);
/* Sends the answer if it has not been sent, at most that many bytes, and the end if they are the last. */
void origin_send(size_t number, uint64_t most_bytes);
void origin_fail(size_t number, ReadError error);
void origin_damage_next_bytes(void);

/* A waiter that counts how often it is posted. */
typedef struct Wake {
    Task task;
    unsigned count;
} Wake;

Wake wake_new(void);
