/* Tells of the members of a group that an order has not reached. */
#pragma once
#include <jansson.h>

#include "base/buffer.h"

/* Zeroed at first. */
typedef struct Absences {
    json_t *told; /* Names. */
    bool is_failure;
} Absences;

void absences_clear(Absences *absences);

/* Logs each member that the daemon's answer names as missing, unless that was done before. It is a failure if the
 * member owns stripes, which nobody else takes; or whichever it is, if all are needed. */
void absences_tell(Absences *absences, const json_t *answer, bool needs_all);

/* Of those that have answered. 1 without a group. */
double members_in(const json_t *answer);

/* " on 3 members", or nothing without a group. */
void append_members(Buffer *out, const json_t *answer);
