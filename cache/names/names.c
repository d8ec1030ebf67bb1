#include "cache/names/names.h"

#include <inttypes.h>

#include "base/metrics.h"
#include "cache/names/entries.h"

struct Names {
    Entries *entries;
    const Trust *trust;
    uint64_t largest_listing;
    uint64_t run;
    _Atomic uint64_t last_serial;
};

Names *names_new(Index *index, const Trust *trust, uint64_t memory)
{
    Names *names = xnew(Names);

    *names = (Names){entries_new(index, trust_epoch(trust), memory), trust, memory / 4, .run = random_u64()};
    return names;
}

void names_free(Names *names)
{
    entries_free(names->entries);
    free(names);
}

void names_set_index(Names *names, Index *index)
{
    entries_set_index(names->entries, index);
}

ContentId names_new_content_id(Names *names)
{
    return (ContentId){names->run, ++names->last_serial};
}

static char *older_key(const char *key, uint64_t generation)
{
    return xasprintf("%s%c%" PRIu64, key, GENERATION_SEPARATOR, generation);
}

static bool has_generation(const Entry *entry, uint64_t generation)
{
    return entry && entry->version && entry->version->info.generation == generation;
}

static CachedName cached_name_of(const Entry *entry, Ticket checked_at)
{
    return (CachedName){entry->version ? version_ref(entry->version) : NULL, checked_at, entry->heard_at,
                        entry->is_volatile};
}

static CachedName find_older(Names *names, const char *key, uint64_t generation)
{
    _cleanup_free_ char *entry_key = older_key(key, generation);
    LOCK_SCOPE(entries_lock(names->entries, entry_key));
    const Entry *entry = entries_find(names->entries, entry_key);

    if (!entry)
        return (CachedName){0};
    return cached_name_of(
        entry, entry->exists && trust_is_unwritten(names->trust, key, entry->heard_at) ? entry->heard_at : 0);
}

bool names_has_in_ram(Names *names, const char *key)
{
    LOCK_SCOPE(entries_lock(names->entries, key));

    return entries_find_in_ram(names->entries, key);
}

CachedName names_find(Names *names, const char *key, uint64_t generation, Ticket now)
{
    {
        LOCK_SCOPE(entries_lock(names->entries, key));
        const Entry *entry = entries_find(names->entries, key);

        if (entry && (generation == 0 || has_generation(entry, generation))) {
            Ticket existed_at = entry->exists ? entry->heard_at : 0;
            Ticket checked_at = generation == 0 ? entry->live_at : existed_at;

            return cached_name_of(entry, trust_is_undisturbed(names->trust, key, checked_at, now) ? checked_at : 0);
        }
    }
    return generation == 0 ? (CachedName){0} : find_older(names, key, generation);
}

static bool has_same_bytes(const ObjectInfo *a, const ObjectInfo *b)
{
    return a->generation == b->generation && a->size == b->size &&
           (!a->has_crc32c || !b->has_crc32c || a->crc32c == b->crc32c);
}

static bool is_only_offered(const Version *version)
{
    return version->media.size == 0 && version->resource.size == 0;
}

/* The version that a result describes, with all of the known one that still applies. */
static Version *merge(Names *names, Version *known, const OriginResult *result)
{
    ObjectInfo info = *result->info;
    Slice project = slice_of_text(result->project), media = result->media, resource = result->resource;

    if (!known || !has_same_bytes(&known->info, &info) || (info.has_crc32c && !known->info.has_crc32c) ||
        (!info.has_crc32c && is_only_offered(known))) {
        _cleanup_(content_unrefp) Content *content = content_new(names_new_content_id(names), result->key, &info);
        return version_new(result->key, &info, content, project, media, resource);
    }

    info.may_grow = info.may_grow && known->info.may_grow;
    info.has_crc32c = known->info.has_crc32c;
    info.crc32c = known->info.crc32c;
    if (result->is_from_listing)
        project = slice_of_text(known->project);
    if (info.metageneration == known->info.metageneration) {
        media = media.size > 0 ? media : known->media;
        /* A listed resource may lack the ACL that the known one has. */
        if (resource.size == 0 || (result->is_from_listing && resource.size <= known->resource.size))
            resource = known->resource;
        if (info.may_grow == known->info.may_grow && slice_equal(media, known->media) &&
            slice_equal(resource, known->resource) && slice_equal(project, slice_of_text(known->project)))
            return version_ref(known);
    }
    return version_new(result->key, &info, known->content, project, media, resource);
}

/* Under the entry's lock, so that whoever hears of it finds the entry changed. */
static void log_change(Names *names, const Entry *entry)
{
    change_log_add(trust_change_log(names->trust), name_hash(entry->key, strlen(entry->key)));
}

static void expire(Names *names, Entry *entry, const Version *unused)
{
    log_change(names, entry);
    entry->heard_at = trust_now(names->trust);
    entry->live_at = 0;
    entry->exists = false;
    entry_save(names->entries, entry);
}

static bool may_differ(const ObjectInfo *known, const PartialInfo *told)
{
    return told->is_vague || (told->generation != 0 && told->generation != known->generation) ||
           (told->metageneration != 0 && told->metageneration != known->metageneration) ||
           (told->has_size && told->size != known->size);
}

void names_begin_lookup(Names *names, const char *key)
{
    LOCK_SCOPE(entries_lock(names->entries, key));

    entries_find_or_add(names->entries, key)->lookups++;
}

void names_end_lookup(Names *names, const char *key)
{
    LOCK_SCOPE(entries_lock(names->entries, key));
    Entry *entry = entries_find(names->entries, key);

    assert(entry && entry->lookups > 0);
    if (--entry->lookups == 0)
        free(TAKE_PTR(entry->told));
}

/* Two different accounts cannot both fit what a look-up finds. */
static void tell_lookups(Entry *entry, const PartialInfo *told)
{
    if (entry->lookups == 0)
        return;
    if (!entry->told)
        *(entry->told = xnew(PartialInfo)) = *told;
    else if (told->is_vague || told->generation != entry->told->generation ||
             told->metageneration != entry->told->metageneration || told->size != entry->told->size)
        entry->told->is_vague = true;
}

static bool contradicts_what_was_told(const Entry *entry, const OriginResult *result)
{
    return entry->told && (!result->info || may_differ(result->info, entry->told));
}

/* Of two requests that were under way together, either may have been answered last. */
static bool is_disputed(const Entry *entry, const OriginResult *result)
{
    const ObjectInfo *known = entry->version ? &entry->version->info : NULL, *found = result->info;

    if (result->generation != 0 || entry->live_at == 0 || result->ticket >= MAX(entry->answered_at, entry->heard_at))
        return false;
    if (!known || !found)
        return known || found;
    return known->generation != found->generation || known->metageneration != found->metageneration;
}

/* A result that came too late to be trusted is still the best guess at what the next check will find, and the bytes
 * fetched for it are lost unless the entry names them. */
static void succeed_untrusted(Names *names, Entry *entry, Version *version)
{
    if (!entry->version || entry->live_at != 0 || entry->version->info.generation >= version->info.generation)
        return;
    entry->is_volatile = true;
    entry->exists = false;
    entry_set_version(names->entries, entry, version);
    entry_save(names->entries, entry);
}

static Version *update(Names *names, Entry *entry, const OriginResult *result, bool is_newest)
{
    Version *version = result->info ? merge(names, entry->version, result) : NULL;
    bool is_unwritten = trust_is_unwritten(names->trust, result->key, result->ticket);
    bool is_trusted = is_unwritten && !is_disputed(entry, result) && !contradicts_what_was_told(entry, result);

    if (version && result->prepare)
        result->prepare(version, result->context);
    if (!is_unwritten && !result->is_from_listing)
        metric_count(lookups_discarded_total);
    if (result->ticket < entry->heard_at) {
        if (is_disputed(entry, result))
            expire(names, entry, NULL);
        if (version && is_newest)
            succeed_untrusted(names, entry, version);
        return version;
    }

    /* A listing renews no trust, so one that brings nothing new leaves nothing to save. */
    if (result->is_from_listing && version == entry->version)
        return version;

    bool is_same = version && has_generation(entry, version->info.generation);
    if (entry->version && !is_same && is_newest) {
        entry->is_volatile = true;
        log_change(names, entry);
    }
    entry->is_volatile |= result->is_volatile;
    if (!result->is_from_listing || !is_same) {
        entry->heard_at = result->ticket;
        entry->answered_at = trust_now(names->trust);
        entry->exists = version && is_trusted;
        if (result->generation == 0 || !is_same)
            entry->live_at = result->generation == 0 && is_trusted ? result->ticket : 0;
    }
    entry_set_version(names->entries, entry, version);
    entry_save(names->entries, entry);
    return version;
}

/* Generations are not promised to rise. Where they do not, this costs a check, since no trust comes with it. */
static bool belongs_in_newest(const Entry *newest, const OriginResult *result)
{
    if (result->generation == 0 || has_generation(newest, result->generation))
        return true;
    return result->info && (!newest->version || newest->version->info.generation < result->generation);
}

Version *names_install(Names *names, const OriginResult *result)
{
    {
        LOCK_SCOPE(entries_lock(names->entries, result->key));
        Entry *newest = entries_find_or_add(names->entries, result->key);

        if (belongs_in_newest(newest, result))
            return update(names, newest, result, true);
    }

    _cleanup_free_ char *entry_key = older_key(result->key, result->generation);
    LOCK_SCOPE(entries_lock(names->entries, entry_key));
    return update(names, entries_find_or_add(names->entries, entry_key), result, false);
}

typedef void (*EntryAction)(Names *names, Entry *entry, const Version *version);

static void act_on_entry(Names *names, const char *key, uint64_t generation, EntryAction act, const Version *version)
{
    {
        LOCK_SCOPE(entries_lock(names->entries, key));
        Entry *entry = entries_find(names->entries, key);

        if (entry && (generation == 0 || has_generation(entry, generation))) {
            act(names, entry, version);
            return;
        }
    }
    if (generation == 0)
        return;

    _cleanup_free_ char *entry_key = older_key(key, generation);
    LOCK_SCOPE(entries_lock(names->entries, entry_key));
    Entry *entry = entries_find(names->entries, entry_key);
    if (has_generation(entry, generation))
        act(names, entry, version);
}

void names_expire(Names *names, const char *key, uint64_t generation)
{
    act_on_entry(names, key, generation, expire, NULL);
}

bool names_confirm(Names *names, const char *key, const ObjectInfo *live)
{
    LOCK_SCOPE(entries_lock(names->entries, key));
    Entry *entry = entries_find(names->entries, key);

    if (!entry)
        return false;

    const Version *known = entry->version;
    if (!known)
        tell_lookups(entry, &(PartialInfo){live->generation, live->metageneration, live->size, .has_size = true});
    if (known && has_same_bytes(&known->info, live) && known->info.metageneration == live->metageneration)
        return true;

    /* A version with no trust of its own may have a listing's, which only later news ends. */
    if (known || entry->live_at != 0)
        expire(names, entry, NULL);
    return false;
}

void names_expire_if_different(Names *names, const char *key, const PartialInfo *told)
{
    LOCK_SCOPE(entries_lock(names->entries, key));
    Entry *entry = entries_find(names->entries, key);

    if (entry && !entry->version)
        tell_lookups(entry, told);
    if (entry && (entry->version ? may_differ(&entry->version->info, told) : entry->live_at != 0))
        expire(names, entry, NULL);
}

bool names_has(Names *names, const Version *version)
{
    LOCK_SCOPE(entries_lock(names->entries, version->key));
    const Entry *entry = entries_find(names->entries, version->key);

    return entry && entry->version && entry->version->content == version->content;
}

static void save(Names *names, Entry *entry, const Version *version)
{
    if (entry->version->content == version->content)
        entry_save(names->entries, entry);
}

void names_save(Names *names, const Version *version)
{
    act_on_entry(names, version->key, version->info.generation, save, version);
}

static void drop(Names *names, Entry *entry, const Version *version)
{
    if (entry->version->content != version->content)
        return;
    entry_set_version(names->entries, entry, NULL);
    expire(names, entry, NULL);
}

void names_drop(Names *names, const Version *version)
{
    act_on_entry(names, version->key, version->info.generation, drop, version);
}

Version *names_offer(Names *names, const char *key, const ObjectInfo *info, ContentId id)
{
    LOCK_SCOPE(entries_lock(names->entries, key));
    Entry *entry = entries_find_or_add(names->entries, key);

    /* What was seen of the object while it grew is no reason to drop its final bytes. */
    if (has_generation(entry, info->generation) && !entry->version->info.may_grow)
        return NULL;

    _cleanup_(content_unrefp) Content *content = content_new(id, key, info);
    Version *version = version_new(key, info, content, (Slice){0}, (Slice){0}, (Slice){0});
    entry->is_volatile |= entry->version != NULL;
    entry_set_version(names->entries, entry, version);
    expire(names, entry, NULL);
    return version;
}

static void forget(Entry *entry, void *context)
{
    Names *names = context;

    entry_set_version(names->entries, entry, NULL);
    expire(names, entry, NULL);
}

void names_forget(Names *names, const char *key, bool is_prefix)
{
    if (is_prefix) {
        entries_visit(names->entries, key, forget, names);
        return;
    }

    LOCK_SCOPE(entries_lock(names->entries, key));
    Entry *entry = entries_find(names->entries, key);
    if (entry)
        forget(entry, names);
}

void names_remove(Names *names, const char *key)
{
    LOCK_SCOPE(entries_lock(names->entries, key));
    Entry *entry = entries_find(names->entries, key);

    if (!entry || !entry->version)
        return;
    entry->is_volatile = true;
    forget(entry, names);
}

CachedName names_find_listing(Names *names, const char *key)
{
    _cleanup_free_ char *entry_key = xasprintf("%c%s", LISTING_MARK, key);
    LOCK_SCOPE(entries_lock(names->entries, entry_key));
    const Entry *entry = entries_find(names->entries, entry_key);

    return entry ? cached_name_of(entry, entry->heard_at) : (CachedName){0};
}

void names_keep_listing(Names *names, const char *key, Version *listing, Ticket ticket)
{
    _cleanup_free_ char *entry_key = xasprintf("%c%s", LISTING_MARK, key);
    LOCK_SCOPE(entries_lock(names->entries, entry_key));
    Entry *entry = entries_find_or_add(names->entries, entry_key);

    if (ticket >= entry->heard_at) {
        entry->heard_at = ticket;
        entry_set_version(names->entries, entry, listing->cost <= names->largest_listing ? listing : NULL);
    }
}
