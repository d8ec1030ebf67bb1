/* The daemon's status, fetched and laid out for people. */
#pragma once
#include "base/buffer.h"
#include "cli/totals.h"

/* Returns a new reference to the JSON object at that path and query, or NULL with a sentence in *ret_reason. */
json_t *report_fetch(const char *url, const char *target, char **ret_reason);

/* Adds the daemon's warms to its status, for report_format() to show. */
void report_add_warms(const char *url, json_t *status);

typedef struct Layout {
    size_t most_jobs;
    size_t most_rows; /* Of each other table. */
    bool has_colour;
} Layout;

/* Totals since the daemon's start; or, given an earlier status of the same run, rates since then. */
void report_format(const char *url, const json_t *status, const json_t *earlier, const Layout *layout, Buffer *out);
