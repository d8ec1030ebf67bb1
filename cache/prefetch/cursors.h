/* Cursors: who reads an object in order across many requests. They belong to the object, not to a connection, and
 * tolerate disorder, because ranks interleave and one client may use forty connections for one file. Thread-safe. */
#pragma once
#include "cache/names/content.h"

/* The first blocks that read-ahead has not looked at. */
typedef struct Frontier {
    uint64_t fetch;
    uint64_t load;
} Frontier;

typedef struct Trail {
    size_t cursor;
    uint64_t streak; /* Bytes read in order so far; 0 if the reads look scattered. */
    bool may_guess;  /* The streak is longer than the last one on this object whose guesses went unread. */
    Frontier frontier;
    uint64_t window;   /* Read-ahead's, or 0. */
    uint64_t swept_to; /* The same for all cursors: the first block that fetching the whole object has not looked at. */
} Trail;

/* A client is about to get these bytes. The length of its request is given with the first of them, and 0 after that. */
Trail cursors_follow(Content *content, uint64_t offset, uint64_t length, uint64_t request_length);
/* Saves the trail's frontier, window and sweep. */
void cursors_advance(Content *content, const Trail *trail);
