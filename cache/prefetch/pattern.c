#include "cache/prefetch/pattern.h"

#include <ctype.h>
#include <inttypes.h>

#define DIGITS_MAX 12
#define MISSES_MAX 5
#define CONVINCING_CHAIN 3
#define TOTAL_MARK "-of-"

/* The last run of digits in the name that does not come after a dot, as the 4 in ".mp4" does. */
static bool find_number(const char *name, const char *end, const char **ret_start, size_t *ret_width)
{
    const char *dot = memchr(name, '.', (size_t)(end - name));

    while (end > name) {
        const char *start = end;

        while (start > name && isdigit((unsigned char)start[-1]))
            start--;
        if (start < end && !(dot && start > dot && isalpha((unsigned char)start[-1]))) {
            *ret_start = start;
            *ret_width = (size_t)(end - start);
            return *ret_width <= DIGITS_MAX;
        }
        end = MIN(start, end - 1);
    }
    return false;
}

bool shard_name_parse(const char *key, ShardName *ret)
{
    const char *name = strrchr(key, '/') + 1, *mark = strstr(name, TOTAL_MARK), *start;
    size_t width;

    if (!find_number(name, mark ? mark : name + strlen(name), &start, &width))
        return false;
    *ret = (ShardName){.start = (size_t)(start - key), .width = width};
    scan_u64(&start, &ret->number);
    if (mark)
        scan_u64(&(const char *){mark + strlen(TOTAL_MARK)}, &ret->total);
    return true;
}

char *shard_name_format(const char *key, const ShardName *name, uint64_t number)
{
    return xasprintf("%.*s%0*" PRIu64 "%s", (int)name->start, key, (int)name->width, number,
                     key + name->start + name->width);
}

static size_t recent_count(const Pattern *pattern)
{
    return MIN(pattern->read_count, PATTERN_MEMORY);
}

static bool was_read(const Pattern *pattern, uint64_t number)
{
    for (size_t i = 0; i < recent_count(pattern); i++)
        if (pattern->recent[i] == number)
            return true;
    return false;
}

static bool is_guessed(const Pattern *pattern, uint64_t number)
{
    for (size_t i = 0; i < pattern->unread_count; i++)
        if (pattern->unread[i].number == number)
            return true;
    return false;
}

static void judge_guesses(Pattern *pattern, uint64_t number)
{
    for (size_t i = pattern->unread_count; i-- > 0;) {
        const ShardGuess *guess = &pattern->unread[i];
        bool is_read = guess->number == number;

        if (!is_read && pattern->read_count - guess->made_at < PATTERN_MEMORY)
            continue;

        /* In a shuffled epoch every guess is read some time, so only a run of hits earns much. */
        pattern->hits = is_read ? pattern->hits + 1 : pattern->hits / 2;
        if (!is_read)
            pattern->misses = MIN(pattern->misses + 1, MISSES_MAX);
        else if (pattern->misses > 0)
            pattern->misses--;
        pattern->unread[i] = pattern->unread[--pattern->unread_count];
    }
}

/* How many reads had a successor at that stride that has since been passed over. */
static size_t count_gaps(const Pattern *pattern, uint64_t number, uint64_t stride)
{
    size_t gaps = 0;

    for (size_t i = 0; i < recent_count(pattern); i++)
        gaps += pattern->recent[i] + 2 * stride < number && !was_read(pattern, pattern->recent[i] + stride);
    return gaps;
}

/* The stride of the best chain of reads that ends at the number, and its length. Gaps count against a chain, because
 * a node's ranks read neighbouring shards and then all skip those of the other nodes. */
static uint64_t find_stride(const Pattern *pattern, uint64_t number, size_t *ret_chain)
{
    uint64_t best = 1;
    size_t best_chain = 1;
    double best_score = 0;

    for (size_t i = 0; i < recent_count(pattern); i++) {
        uint64_t stride = number - pattern->recent[i];
        size_t chain = 2;

        if (pattern->recent[i] >= number)
            continue;
        while (chain * stride <= number && was_read(pattern, number - chain * stride))
            chain++;

        double score = (double)(chain - 1) / (double)(1 + count_gaps(pattern, number, stride));
        if (chain < CONVINCING_CHAIN)
            score = 1.0 / (2 * PATTERN_MEMORY);
        if (score > best_score || (score == best_score && stride < best)) {
            best_score = score;
            best_chain = chain;
            best = stride;
        }
    }
    *ret_chain = best_chain;
    return best;
}

/* They were made before the true stride showed, so they say nothing about whether guessing pays. */
static void forgive_other_strides(Pattern *pattern, uint64_t number, uint64_t stride)
{
    for (size_t i = pattern->unread_count; i-- > 0;)
        if (pattern->unread[i].stride < stride && pattern->unread[i].number < number)
            pattern->unread[i] = pattern->unread[--pattern->unread_count];
}

/* Readers that stride side by side, each of which needs its next shard before any needs the one after. */
static size_t count_readers(const Pattern *pattern, uint64_t number, uint64_t stride)
{
    size_t readers = 1;

    for (size_t i = 0; i < recent_count(pattern); i++)
        readers += pattern->recent[i] != number && pattern->recent[i] < number + stride &&
                   pattern->recent[i] + stride > number;
    return readers;
}

size_t pattern_follow(Pattern *pattern, const ShardName *name, size_t depth, size_t most_unread,
                      uint64_t guesses[PATTERN_MEMORY])
{
    size_t count = 0, chain;

    judge_guesses(pattern, name->number);
    uint64_t stride = find_stride(pattern, name->number, &chain);
    if (chain >= CONVINCING_CHAIN && count_gaps(pattern, name->number, stride) == 0)
        forgive_other_strides(pattern, name->number, stride);
    pattern->recent[pattern->read_count++ % PATTERN_MEMORY] = name->number;
    pattern->begins_at_zero |= name->number == 0;
    if (chain < (name->total > 0 ? 1 : 2) + 2 * pattern->misses)
        return 0;

    uint64_t last = name->total > 0 ? name->total - pattern->begins_at_zero : UINT64_MAX;
    most_unread = MIN(MIN(most_unread, 2 + (size_t)pattern->hits), PATTERN_MEMORY);
    depth = CLAMP(most_unread / count_readers(pattern, name->number, stride), 1, depth);
    for (size_t step = 1; step <= MIN(depth, chain) && pattern->unread_count < most_unread; step++) {
        uint64_t number = name->number + step * stride;

        if (number <= last && !is_guessed(pattern, number) && !was_read(pattern, number)) {
            pattern->unread[pattern->unread_count++] = (ShardGuess){number, stride, pattern->read_count};
            guesses[count++] = number;
        }
    }
    return count;
}
