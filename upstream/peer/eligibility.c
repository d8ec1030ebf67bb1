#include "upstream/peer/eligibility.h"

#include <stdatomic.h>

#include "base/checksum.h"
#include "base/lock.h"

#define BUCKETS_MAX 64
#define BUCKET_NAME_SIZE 224
#define DAMAGE_SLOTS 4096 /* A collision costs a few misses. */
#define DAMAGE_MEMORY (10 * MINUTE)

typedef struct Bucket {
    nsec_t read_at;
    unsigned epoch;
    char prefix[BUCKET_NAME_SIZE]; /* "bucket/" */
} Bucket;

struct Eligibility {
    _Atomic nsec_t damaged_until[DAMAGE_SLOTS];
    Lock lock;
    Bucket buckets[BUCKETS_MAX];
    size_t bucket_count;
};

Eligibility *eligibility_new(void)
{
    return xnew(Eligibility);
}

static Bucket *find(Eligibility *eligibility, const char *key)
{
    for (size_t i = 0; i < eligibility->bucket_count; i++)
        if (startswith(key, eligibility->buckets[i].prefix))
            return &eligibility->buckets[i];
    return NULL;
}

static Bucket *make_room(Eligibility *eligibility)
{
    Bucket *oldest = eligibility->buckets;

    if (eligibility->bucket_count < BUCKETS_MAX)
        return &eligibility->buckets[eligibility->bucket_count++];
    for (Bucket *bucket = oldest; bucket < eligibility->buckets + BUCKETS_MAX; bucket++)
        if (bucket->read_at < oldest->read_at)
            oldest = bucket;
    return oldest;
}

void eligibility_note_read(Eligibility *eligibility, const char *key, nsec_t asked_at, unsigned epoch)
{
    size_t length = strcspn(key, "/") + 1;
    LOCK_SCOPE(&eligibility->lock);
    Bucket *bucket = find(eligibility, key);

    if (!bucket && asked_at != 0 && length < BUCKET_NAME_SIZE) {
        bucket = make_room(eligibility);
        *bucket = (Bucket){0};
        memcpy(bucket->prefix, key, length);
    }
    if (bucket && (asked_at == 0 || asked_at > bucket->read_at)) {
        bucket->read_at = asked_at;
        bucket->epoch = epoch;
    }
}

nsec_t eligibility_last_read(Eligibility *eligibility, const char *key, unsigned epoch)
{
    LOCK_SCOPE(&eligibility->lock);
    const Bucket *bucket = find(eligibility, key);

    return bucket && bucket->epoch == epoch ? bucket->read_at : 0;
}

static size_t damage_slot(const char *key)
{
    return hash64(key, strlen(key), 0) % DAMAGE_SLOTS;
}

void eligibility_note_damage(Eligibility *eligibility, const char *key)
{
    eligibility->damaged_until[damage_slot(key)] = clock_now() + DAMAGE_MEMORY;
}

bool eligibility_is_damaged(const Eligibility *eligibility, const char *key)
{
    nsec_t until = eligibility->damaged_until[damage_slot(key)];

    return until != 0 && clock_now() < until;
}
