#include "daemon/service/write_bracket.h"

void write_bracket_open(WriteBracket *bracket, Cache *cache, const Change *changes, size_t count)
{
    assert(!write_bracket_is_open(bracket));
    *bracket = (WriteBracket){cache, changes, count};
    for (size_t i = 0; i < count; i++)
        cache_write_begin(cache, changes[i].key, changes[i].is_prefix);
}

void write_bracket_close(WriteBracket *bracket, WriteResult result)
{
    assert(write_bracket_is_open(bracket));
    for (size_t i = 0; i < bracket->count; i++) {
        const Change *change = &bracket->changes[i];
        bool is_outcome_known = result == WRITE_UNSEEN || (result != WRITE_IN_DOUBT && !change->outlasts_reply);

        if (change->removes && result == WRITE_DONE)
            cache_note_removal(bracket->cache, change->key);
        cache_write_end(bracket->cache, change->key, change->is_prefix, is_outcome_known);
    }
    *bracket = (WriteBracket){0};
}
