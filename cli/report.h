/* The daemon's status, fetched and laid out for people. */
#pragma once
#include <jansson.h>

#include "base/buffer.h"

/* Returns a new reference to the JSON object at that path and query, or NULL with a sentence in *ret_reason. */
json_t *report_fetch(const char *url, const char *target, char **ret_reason);

/* Adds the daemon's warms to its status, for report_format() to show. */
void report_add_warms(const char *url, json_t *status);

/* Totals since the daemon's start; or, given an earlier status of the same run, rates since then.
 * Each table gets at most that many rows. */
void report_format(const char *url, const json_t *status, const json_t *earlier, size_t most_rows, Buffer *out);

/* One sentence on how much was served, and from where. */
void report_format_summary(const json_t *status, Buffer *out);

/* The member's value, or 0 if it is not a number. */
static inline double number_in(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}
