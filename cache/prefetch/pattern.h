/* Guesses the next numbers in a series of shards from those that have been read. Pure. */
#pragma once
#include "base/util.h"

#define PATTERN_MEMORY 32

/* The number in a name such as "train-00017-of-00100.tar". */
typedef struct ShardName {
    size_t start, width; /* Of its digits. */
    uint64_t number;
    uint64_t total; /* 0 if the name does not say. */
} ShardName;

typedef struct ShardGuess {
    uint64_t number;
    uint64_t stride;
    uint64_t made_at; /* In reads of the series. */
} ShardGuess;

/* A zeroed Pattern knows nothing. */
typedef struct Pattern {
    uint64_t read_count;
    uint64_t recent[PATTERN_MEMORY];
    bool begins_at_zero;
    ShardGuess unread[PATTERN_MEMORY];
    size_t unread_count;
    unsigned hits;   /* Guesses read since the last miss. */
    unsigned misses; /* Each one demands more evidence for the next guess. */
} Pattern;

bool shard_name_parse(const char *key, ShardName *ret);

/* The key with another number in it, to be freed. */
char *shard_name_format(const char *key, const ShardName *name, uint64_t number);

/* Notes that a shard has been read, and stores new guesses, at most `depth` strides ahead and at most `most_unread`
 * with those still unread. Returns their count. */
size_t pattern_follow(Pattern *pattern, const ShardName *name, size_t depth, size_t most_unread,
                      uint64_t guesses[PATTERN_MEMORY]);
