#include "cache/read/pattern.h"

#include <ctype.h>
#include <inttypes.h>

#define MOST_DIGITS 12
#define MOST_MISSES 5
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
            return *ret_width <= MOST_DIGITS;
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
    *ret = (ShardName){(size_t)(start - key), width, strtoull(start, NULL, 10),
                       mark ? strtoull(mark + strlen(TOTAL_MARK), NULL, 10) : 0};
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
        const Guess *guess = &pattern->unread[i];
        bool is_read = guess->number == number;

        if (!is_read && pattern->read_count - guess->made_at < PATTERN_MEMORY)
            continue;

        /* In a shuffled epoch every guess is read some time, so only a run of hits earns much. */
        pattern->hits = is_read ? pattern->hits + 1 : pattern->hits / 2;
        if (!is_read)
            pattern->misses = MIN(pattern->misses + 1, MOST_MISSES);
        else if (pattern->misses > 0)
            pattern->misses--;
        pattern->unread[i] = pattern->unread[--pattern->unread_count];
    }
}

/* The stride of the longest chain of reads that ends at the number, and its length. */
static uint64_t find_stride(const Pattern *pattern, uint64_t number, size_t *ret_chain)
{
    uint64_t best = 1;
    size_t longest = 1;

    for (size_t i = 0; i < recent_count(pattern); i++) {
        uint64_t stride = number - pattern->recent[i];
        size_t chain = 2;

        if (pattern->recent[i] >= number)
            continue;
        while (chain * stride <= number && was_read(pattern, number - chain * stride))
            chain++;
        if (chain > longest || (chain == longest && stride < best)) {
            longest = chain;
            best = stride;
        }
    }
    *ret_chain = longest;
    return best;
}

size_t pattern_follow(Pattern *pattern, const ShardName *name, size_t depth, size_t most_unread,
                      uint64_t guesses[PATTERN_MEMORY])
{
    size_t count = 0, chain;

    judge_guesses(pattern, name->number);
    uint64_t stride = find_stride(pattern, name->number, &chain);
    pattern->recent[pattern->read_count++ % PATTERN_MEMORY] = name->number;
    pattern->begins_at_zero |= name->number == 0;
    if (chain < (name->total > 0 ? 1 : 2) + 2 * pattern->misses)
        return 0;

    uint64_t last = name->total > 0 ? name->total - pattern->begins_at_zero : UINT64_MAX;
    most_unread = MIN(MIN(most_unread, 2 + (size_t)pattern->hits), PATTERN_MEMORY);
    for (size_t step = 1; step <= MIN(depth, chain) && pattern->unread_count < most_unread; step++) {
        uint64_t number = name->number + step * stride;

        if (number <= last && !is_guessed(pattern, number)) {
            pattern->unread[pattern->unread_count++] = (Guess){number, pattern->read_count};
            guesses[count++] = number;
        }
    }
    return count;
}
