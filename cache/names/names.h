/* Names: which version each "bucket/name" was last found to have, and when. Thread-safe.
 *
 * A name has one entry for its newest known generation, and one more for each older one that is read by number. */
#pragma once
#include "cache/index/index.h"
#include "cache/names/trust.h"
#include "cache/names/version.h"

typedef struct Names Names;

typedef struct CachedName {
    Version *version;  /* A reference, or NULL. */
    Ticket checked_at; /* When it was true; 0 if a write may have changed it. Without a version: when there was none. */
    Ticket heard_at;   /* Older news does not count. */
    bool is_volatile;
} CachedName;

/* What one request to the origin found. */
typedef struct OriginResult {
    const char *key;
    const char *project;
    uint64_t generation; /* As asked for: 0 for the live one. */
    Ticket ticket;
    const ObjectInfo *info; /* NULL if there is no such object. */
    Slice media, resource;
    bool is_from_listing; /* Which proves no right to read, and so renews nothing. */
    bool is_volatile;     /* A peer has seen the name change. */

    /* Called with the version before any reader can find it, and must not use Names. May be NULL. */
    void (*prepare)(Version *version, void *context);
    void *context;
} OriginResult;

Names *names_new(Index *index, const Trust *trust, uint64_t memory);
void names_free(Names *names);

/* For an index that comes late, where there was none. What it holds of other runs is not trusted. */
void names_set_index(Names *names, Index *index);

/* A name that is not in RAM is looked for in the index. */
bool names_has_in_ram(Names *names, const char *key);
CachedName names_find(Names *names, const char *key, uint64_t generation, Ticket now);

/* Bracket a look-up, so that what clients are told meanwhile can deny it trust. */
void names_begin_lookup(Names *names, const char *key);
void names_end_lookup(Names *names, const char *key);

/* Returns a reference to the version found, if any, even if newer news keeps it out of the table. */
Version *names_install(Names *names, const OriginResult *result);

/* Ends the trust in what names_find() would return. */
void names_expire(Names *names, const char *key, uint64_t generation);

/* Returns whether the name has that version. If it has another, that is expired, since either may be the newer. */
bool names_confirm(Names *names, const char *key, const ObjectInfo *live);

void names_expire_if_different(Names *names, const char *key, const PartialInfo *told);
/* Whether those bytes are still the name's newest. */
bool names_has(Names *names, const Version *version);

/* Both do nothing if the name has moved on to other bytes. */
void names_save(Names *names, const Version *version);
void names_drop(Names *names, const Version *version);

ContentId names_new_content_id(Names *names);

/* Notes that those bytes were uploaded as that object. It gets no trust and no blobs, so it is served only once a
 * look-up has found the same. Returns a reference, or NULL if a reader has met that generation first. */
Version *names_offer(Names *names, const char *key, const ObjectInfo *info, ContentId id);

/* Drops the version of that entry, or those of all entries in RAM whose keys begin so. */
void names_forget(Names *names, const char *key, bool is_prefix);

/* The same for one name, as a change of that name. */
void names_remove(Names *names, const char *key);

/* Listings, by a key of the caller's choice. The ticket does not take writes into account. */
CachedName names_find_listing(Names *names, const char *key);
void names_keep_listing(Names *names, const char *key, Version *listing, Ticket ticket);
