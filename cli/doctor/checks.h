/* The checks of `doctor`. They change nothing, and read no object's bytes. */
#pragma once
#include <jansson.h>

#include "base/clock.h"
#include "cli/doctor/report.h"

#define DAEMON_TIMEOUT (5 * SECOND)

/* The checkup is what the daemon says of itself at /_gcscache/checkup. */
void check_credentials(Report *report, const json_t *checkup);
void check_group(Report *report, const char *url);
void check_disks(Report *report, const json_t *checkup);
void check_counters(Report *report, const char *url, const json_t *checkup);
void check_jobs(Report *report, const char *url);

/* The path is "bucket/prefix". The region is this machine's, or NULL. */
void check_bucket(Report *report, const char *url, const char *path, const char *region);

/* Those that python3 would import, and the tools on the PATH. */
void check_libraries(Report *report, const char *url);

/* Empty if it is absent, or not a string. */
static inline const char *member_text(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name)) ?: "";
}

static inline bool member_is_true(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}
