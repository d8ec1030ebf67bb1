/* Which part of state-dir is one daemon's. Daemons of other caches, or of other hosts with the same home directory, may
 * be given the same state-dir. The first to come takes its top level, and each other one a directory below that.
 * These functions block, and make directories. */
#pragma once
#include "daemon/settings/settings.h"

/* The cache directories, sorted and with their links resolved, one on each line. The caller frees it. */
char *settings_cache_paths(const Settings *settings);

/* Narrows settings->state_dir to this daemon's part. Returns whether another has the top level. */
bool settings_claim_state_dir(Settings *settings);
