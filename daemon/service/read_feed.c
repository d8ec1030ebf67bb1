#include "daemon/service/read_feed.h"

#include <stdatomic.h>

#define RING_LENGTH 2048

typedef struct ReadRing {
    struct ReadRing *next;
    _Atomic size_t put, taken;
    uint64_t hashes[RING_LENGTH];
} ReadRing;

/* Every read looks at it, so it has a cache line to itself. */
static struct {
    _Alignas(64) _Atomic size_t listeners;
    ReadRing *_Atomic rings;
} feed;

static _Thread_local ReadRing *own_ring;

static ReadRing *add_ring(void)
{
    ReadRing *ring = xnew(ReadRing);

    ring->next = feed.rings;
    while (!atomic_compare_exchange_weak(&feed.rings, &ring->next, ring))
        ;
    return ring;
}

void read_feed_put(const char *key)
{
    if (atomic_load_explicit(&feed.listeners, memory_order_relaxed) == 0)
        return;
    if (!own_ring)
        own_ring = add_ring();

    ReadRing *ring = own_ring;
    size_t put = ring->put;
    if (put - ring->taken < RING_LENGTH) {
        ring->hashes[put % RING_LENGTH] = read_feed_hash(key, strlen(key));
        atomic_store_explicit(&ring->put, put + 1, memory_order_release);
    }
}

void read_feed_add_listener(void)
{
    feed.listeners++;
}

void read_feed_remove_listener(void)
{
    feed.listeners--;
}

size_t read_feed_listeners(void)
{
    return feed.listeners;
}

size_t read_feed_take(void (*take)(void *context, uint64_t hash), void *context)
{
    size_t count = 0;

    for (ReadRing *ring = feed.rings; ring; ring = ring->next) {
        size_t put = ring->put;

        for (size_t i = ring->taken; i != put; i++, count++)
            take(context, ring->hashes[i % RING_LENGTH]);
        ring->taken = put;
    }
    return count;
}
