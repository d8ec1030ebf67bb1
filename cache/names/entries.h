/* The table behind names.h: entries in RAM, read from the index on demand and written through to it.
 * An entry may be used only while the lock that entries_lock() returned for its key is held. */
#pragma once
#include <sys/queue.h>

#include "base/table.h"
#include "cache/index/index.h"
#include "cache/names/trust.h"
#include "cache/names/version.h"

typedef struct Entries Entries;

typedef struct Entry {
    Version *version;   /* NULL if there is no such object, or nothing is known. */
    Ticket heard_at;    /* Of the latest news. Nothing older replaces it. */
    Ticket answered_at; /* When that news arrived. Not saved. */
    Ticket live_at;     /* When this was the live version, or there was none; 0 if that is not trusted. */
    bool exists;        /* Whether the version is trusted to have existed at heard_at. */
    bool is_volatile;   /* The name has been seen to change. */

    /* Not saved. While it has no version, what a client is told is kept to be compared with what the look-ups find. */
    unsigned lookups; /* Under way. They keep the entry in RAM. */
    PartialInfo *told;

    /* The table's own. */
    bool was_used;
    TAILQ_ENTRY(Entry) link;
    UT_hash_handle hh;
    char key[];
} Entry;

/* The key of a listing, which is kept in RAM only, begins with this. No bucket's name can. */
#define LISTING_MARK '?'

Entries *entries_new(Index *index, uint64_t epoch, uint64_t memory);
void entries_free(Entries *entries);
void entries_set_index(Entries *entries, Index *index);

Lock *entries_lock(Entries *entries, const char *key);
Entry *entries_find_in_ram(Entries *entries, const char *key);
Entry *entries_find(Entries *entries, const char *key);
Entry *entries_find_or_add(Entries *entries, const char *key);

/* Calls that for the entries in RAM whose keys begin so, taking their locks itself. */
void entries_visit(Entries *entries, const char *prefix, void (*visit)(Entry *entry, void *context), void *context);

/* Takes a reference unless the version is NULL. */
void entry_set_version(Entries *entries, Entry *entry, Version *version);
void entry_save(Entries *entries, const Entry *entry);
