/* A daemon's terms: a digest of each of its settings, and of its identity and rules. A job compares them with those of
 * the daemon that it would have started. */
#pragma once
#include <jansson.h>

#include "daemon/settings/settings.h"

/* Reads the credentials file, if there is one. Returns a new reference. */
json_t *terms_describe(const Settings *settings);

/* Brings them up to date with the rules that are in force. */
void terms_update_rules(json_t *terms, const Settings *settings);

/* Names the differences, separated by commas. Those that only tune the daemon, and that the job's settings ask for, go
 * to unapplied. All the others that matter go to conflicts. */
void terms_compare(const json_t *terms, const Settings *job, Buffer *conflicts, Buffer *unapplied);
