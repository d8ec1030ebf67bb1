/* Percent-encoding, and the parts of a URL. */
#pragma once
#include "base/buffer.h"

/* Escapes all but letters, digits and "-._~", so the result is safe as one path segment or as a query value. */
void url_append_encoded(Buffer *out, const char *text);

/* Decodes once into out, which needs length + 1 bytes and may be the input. In a query, "+" is a space.
 * Returns false for a broken escape or a NUL, which are left as they were. */
bool url_decode(const char *text, size_t length, bool in_query, char *out, size_t *ret_length);

/* What follows "http://host" or "https://host"; anything else is returned whole. */
const char *url_skip_origin(const char *url);
