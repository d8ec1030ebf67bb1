/* What the protocol's readers and writers of JSON add to Jansson. */
#pragma once
#include <jansson.h>

#include "base/buffer.h"

#define JSON_CONTENT_TYPE "application/json; charset=UTF-8"

/* Returns a new reference, or NULL unless the text is one object in which no key repeats. */
json_t *json_parse_object(const char *text, size_t size);

/* The member's value if it is a string without NULs, else NULL. Accepts a NULL object. */
const char *json_member_text(const json_t *object, const char *key);

/* Laid out as GCS does, with prettyPrint or without. */
void json_append(Buffer *out, const json_t *value, bool pretty);
