/* Finds what someone meant to type. Case is ignored, and "_" is the same as "-". */
#pragma once
#include "base/util.h"

/* Set typed, offer every valid word, and read best. */
typedef struct Guess {
    const char *typed;
    const char *best;
    size_t distance; /* In edits while it is close; 0 if best is what was typed. */
} Guess;

void guess_offer(Guess *guess, const char *word);

/* Whether the difference is small enough to be a slip of the fingers. */
static inline bool guess_is_close(const Guess *guess)
{
    return guess->best && guess->distance <= MIN(strlen(guess->best) / 3, 2);
}

bool spelled_alike(const char *a, const char *b);
