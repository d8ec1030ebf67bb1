/* Calls on the daemon's routes for warming. */
#pragma once
#include <jansson.h>

#include "base/buffer.h"
#include "base/clock.h"

/* Finds the daemon as remote_find() does, and waits that long for it. Logs why it returns an exit status instead of
 * PROCEED. The caller frees *ret_url. */
int ask_find_daemon(const char *flag, nsec_t wait, char **ret_url);

/* The body may be NULL. Logs why it returns NULL. */
json_t *ask(const char *url, const char *method, const char *route, const Buffer *body);

static inline double number_in(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static inline const char *text_in(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name)) ?: "";
}

static inline const char *plural_of(double count)
{
    return count == 1 ? "" : "s";
}
