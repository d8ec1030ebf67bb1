#include "cache/names/quarantine.h"

#define VERSIONS_MAX 256
#define DURATION (20 * SECOND)

struct Quarantine {
    _Atomic nsec_t empty_at; /* 0 until it is first needed. */
    Lock lock;
    size_t next;
    struct {
        uint64_t hash;
        nsec_t until;
    } versions[VERSIONS_MAX];
};

Quarantine *quarantine_new(void)
{
    return xnew(Quarantine);
}

void quarantine_add(Quarantine *quarantine, const Version *version)
{
    LOCK_SCOPE(&quarantine->lock);
    size_t place = quarantine->next++ % VERSIONS_MAX;

    quarantine->versions[place].hash = version->content->lasting_hash;
    quarantine->empty_at = quarantine->versions[place].until = clock_now() + DURATION;
}

bool quarantine_holds(Quarantine *quarantine, const Version *version)
{
    nsec_t now = quarantine->empty_at == 0 ? 0 : clock_now();

    if (now >= quarantine->empty_at)
        return false;

    LOCK_SCOPE(&quarantine->lock);
    for (size_t i = 0; i < VERSIONS_MAX; i++)
        if (quarantine->versions[i].hash == version->content->lasting_hash && quarantine->versions[i].until > now)
            return true;
    return false;
}
