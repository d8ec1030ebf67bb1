#include "daemon/service/usage/waits.h"

const char *const wait_cause_names[WAIT_CAUSE_COUNT] = {
    [WAIT_FORWARDED] = "forwarded",   [WAIT_GCS] = "gcs",   [WAIT_RECHECK] = "recheck", [WAIT_LISTING] = "listing",
    [WAIT_THROTTLING] = "throttling", [WAIT_PEER] = "peer", [WAIT_UPLOAD] = "upload",   [WAIT_DISK] = "disk",
    [WAIT_MEMORY] = "memory",
};

size_t shared_folders_length(const char *a, const char *b)
{
    size_t length = 0;

    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        if (a[i] == '/')
            length = i + 1;
    return length;
}

/* Of entries that are all in use, frees the later of the two that share the longest prefix, and returns it. */
static WaitsUnder *merge_closest(WaitsUnder *entries, size_t count)
{
    WaitsUnder *kept = &entries[0], *merged = &entries[1];

    for (WaitsUnder *first = entries; first < entries + count; first++)
        for (WaitsUnder *second = first + 1; second < entries + count; second++)
            if (shared_folders_length(first->prefix, second->prefix) >
                shared_folders_length(kept->prefix, merged->prefix)) {
                kept = first;
                merged = second;
            }
    kept->prefix[shared_folders_length(kept->prefix, merged->prefix)] = '\0';
    kept->time += merged->time;
    free(TAKE_PTR(merged->prefix));
    return merged;
}

void waits_add(Waits *waits, WaitCause cause, const char *key, nsec_t time)
{
    WaitsUnder *entries = waits->by_cause[cause], all[WAIT_PREFIXES_MAX + 1];
    WaitsUnder added = {xstrndup(key, shared_folders_length(key, key)), time};

    for (WaitsUnder *entry = entries; entry < entries + WAIT_PREFIXES_MAX; entry++)
        if (!entry->prefix || streq(entry->prefix, added.prefix)) {
            free(entry->prefix);
            *entry = (WaitsUnder){added.prefix, entry->time + time};
            return;
        }

    memcpy(all, entries, WAIT_PREFIXES_MAX * sizeof(WaitsUnder));
    all[WAIT_PREFIXES_MAX] = added;
    WaitsUnder *freed = merge_closest(all, ELEMENTSOF(all));
    *freed = all[WAIT_PREFIXES_MAX];
    memcpy(entries, all, WAIT_PREFIXES_MAX * sizeof(WaitsUnder));
}

nsec_t waits_sum(const Waits *waits, WaitCause cause)
{
    nsec_t sum = 0;

    for (size_t i = 0; i < WAIT_PREFIXES_MAX; i++)
        sum += waits->by_cause[cause][i].time;
    return sum;
}

Waits waits_copy(const Waits *waits)
{
    Waits copy = *waits;

    for (WaitCause cause = 0; cause < WAIT_CAUSE_COUNT; cause++)
        for (size_t i = 0; i < WAIT_PREFIXES_MAX && copy.by_cause[cause][i].prefix; i++)
            copy.by_cause[cause][i].prefix = xstrdup(copy.by_cause[cause][i].prefix);
    return copy;
}

void waits_clear(Waits *waits)
{
    for (WaitCause cause = 0; cause < WAIT_CAUSE_COUNT; cause++)
        for (size_t i = 0; i < WAIT_PREFIXES_MAX; i++)
            free(waits->by_cause[cause][i].prefix);
    *waits = (Waits){0};
}
