/* Which part of state-dir is one daemon's. Daemons of other caches, or of other hosts with the same home directory, may
 * be given the same state-dir. The first to come takes its top level, and each other one a directory below that.
 * These functions block, and make directories. */
#pragma once
#include "daemon/settings/settings.h"

/* The cache directories, sorted and with their links resolved, one on each line. The caller frees it. */
char *settings_cache_paths(const Settings *settings);

typedef enum StateClaim {
    STATE_OWN,
    STATE_NEWLY_OWN,
    STATE_SHARED, /* Another has the top level. */
} StateClaim;

/* Narrows settings->state_dir to this daemon's part. */
StateClaim settings_claim_state_dir(Settings *settings);

/* Undoes STATE_NEWLY_OWN, so that a daemon that never served keeps no other from the pins of an earlier release. */
void settings_disclaim_state_dir(const Settings *settings);
