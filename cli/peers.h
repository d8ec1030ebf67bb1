/* What `status` and `top` show of a group. Nothing, for a daemon without peers. */
#pragma once
#include <jansson.h>

#include "base/buffer.h"

/* The members, and the traffic with them: in total, or as rates over that many seconds since an earlier status. */
void peers_format(const json_t *status, const json_t *earlier, double seconds, Buffer *out);

/* Asks the daemon how much of the prefix all members have. Returns NULL, with a warning if it has peers. */
json_t *peers_measure(const char *url, const json_t *status, const char *prefix);

/* The line for that answer. The size of all that is in GCS is 0 if it is not known. */
void peers_format_measure(const json_t *measure, double whole_bytes, Buffer *out);
