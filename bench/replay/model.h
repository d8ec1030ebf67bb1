/* Caches without data or RAM, to play traces through. Each returns its hit percentage: the share of the scored bytes
 * read that it did not have to fetch. A block that is read ahead, evicted and fetched again counts twice. */
#pragma once
#include "bench/replay/trace.h"

/* A log of segments as the store keeps it, with the real evictor. */
double replay_evictor(const Trace *trace, Geometry geometry);

/* LRU by single blocks, in as many bytes. */
double replay_lru(const Trace *trace, Geometry geometry);
