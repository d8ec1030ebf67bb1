/* Which records of the index no longer lead to any data. */
#pragma once
#include "cache/index/index.h"
#include "cache/store/store.h"

/* For the index's is_dead hook. */
bool sweep_is_dead(const Store *store, Index *index, Slice key, Slice value, bool is_short_of_space);
