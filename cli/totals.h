/* Sums of the counters that the daemon's status has for each row of its usage, and for each job. */
#pragma once
#include <jansson.h>

typedef struct Totals {
    const char *label;
    double requests, writes, errors, uploaded, waited;
    double ram, disk, peer, gcs;
} Totals;

/* The sign is 1, or -1 to take an earlier status away. Accepts a row of NULL. */
void totals_add(Totals *totals, const json_t *row, double sign);

static inline double served(const Totals *totals)
{
    return totals->ram + totals->disk + totals->peer + totals->gcs;
}

/* The member's value, or 0 if it is not a number. */
static inline double number_in(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

/* The member's value, or "?" if it is not a string. */
static inline const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "?";
}
