/* The "fields" parameter on an object resource: comma lists, a/b, a(b,c) and "*". */
#pragma once
#include "base/util.h"

/* Whether it is well formed and selects only what we know an object resource to have. Does not allocate. */
bool fields_are_known(const char *fields);

/* Returns a new reference to what known fields select, in the resource's own order. */
struct json_t;
struct json_t *fields_select(const char *fields, struct json_t *resource);
