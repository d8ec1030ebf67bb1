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
    Frontier frontier;
} Trail;

/* A client is about to get these bytes. */
Trail cursors_follow(Content *content, uint64_t offset, uint64_t length, bool begins_request);
void cursors_advance(Content *content, const Trail *trail);
