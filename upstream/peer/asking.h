/* Which stripes this node is asking peers for, so that a client's wait can be told from one for GCS. Any thread may
 * call these, and they take no lock. Two stripes may share a count, which costs only a wrong label. */
#pragma once
#include "base/util.h"

/* The change is 1, and later -1. */
void asking_count(const char *key, uint64_t stripe, int change);
bool asking_has(const char *key, uint64_t stripe);
