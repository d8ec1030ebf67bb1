#include "daemon/service/warm/search.h"

#include "daemon/service/read_feed.h"
#include "daemon/service/warm/source.h"

/* In lines. Two names count for half at the first distance, and for nothing beyond the second. */
#define NEAR_DISTANCE 32
#define DISTANCE_MAX 4096
#define MATCHES_MIN 3

/* How far to look for a better place after a good one, which has half of the sample. */
#define LINES_AFTER_GOOD_PLACE 100000

void search_take(Search *search, uint64_t hash, uint64_t resume)
{
    const Sample *sample = &search->sample;
    size_t found = 0, matches = 1;
    double score = 0;

    search->passed.hashes[search->passed.count++ % PASSED_MAX] = hash;
    while (found < sample->count && sample->hashes[found] != hash)
        found++;
    if (found == sample->count)
        return;

    search->seen_at[found] = search->passed.count;
    for (size_t i = 0; i < sample->count; i++) {
        uint64_t distance = search->passed.count - search->seen_at[i];

        if (i != found && search->seen_at[i] != 0 && distance <= DISTANCE_MAX) {
            score += NEAR_DISTANCE / (double)(NEAR_DISTANCE + distance);
            matches++;
        }
    }
    if (matches >= MATCHES_MIN && score > search->score) {
        search->score = score;
        search->matches = matches;
        search->resume = resume;
        search->before = search->passed;
    }
}

static bool is_over(const Search *search)
{
    return search->is_cancelled || (search->matches >= MAX(search->sample.count / 2, MATCHES_MIN) &&
                                    search->passed.count - search->before.count > LINES_AFTER_GOOD_PLACE);
}

static void search_span(Search *search, const SourceList *list, uint64_t offset, uint64_t end)
{
    _cleanup_(buffer_clear) Buffer chunk = {0};

    memset(search->seen_at, 0, sizeof(search->seen_at));
    for (; offset < end && !is_over(search) && source_list_read(list, offset, &chunk) == 0; offset += chunk.size)
        for (size_t position = 0; position < chunk.size;) {
            Slice key = source_skim_line(&chunk, &position);

            if (key.size > 0)
                search_take(search, read_feed_hash(key.data, key.size), offset + position);
        }
}

void search_list(Search *search, const SourceList *list, uint64_t offset)
{
    search_span(search, list, offset, list->size);
    search_span(search, list, 0, offset);
}
