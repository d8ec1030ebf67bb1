#include "daemon/settings/spelling.h"

#include <ctype.h>

#define WORD_MAX 48
#define CONTAINED_DISTANCE 3

static int fold(char c)
{
    return c == '_' ? '-' : tolower((unsigned char)c);
}

bool spelled_alike(const char *a, const char *b)
{
    for (; *a && fold(*a) == fold(*b); a++, b++)
        ;
    return !*a && !*b;
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strnlen(a, WORD_MAX), columns = strnlen(b, WORD_MAX);
    size_t cost[WORD_MAX + 1][WORD_MAX + 1];

    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            cost[i][j] = MIN(cost[i][j], cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) && fold(a[i - 2]) == fold(b[j - 1]))
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return cost[rows][columns];
}

void guess_offer(Guess *guess, const char *word)
{
    size_t distance = edit_distance(guess->typed, word);

    /* "ttl" is nearer to "metadata-ttl" than to "tls", though neither is a slip. */
    if (!guess_is_close(&(Guess){.best = word, .distance = distance}))
        distance += CONTAINED_DISTANCE;
    if (strlen(guess->typed) >= 3 && strcasestr(word, guess->typed))
        distance = MIN(distance, CONTAINED_DISTANCE);
    if (!guess->best || distance < guess->distance) {
        guess->best = word;
        guess->distance = distance;
    }
}
