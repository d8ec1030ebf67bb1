/* Finds request heads that libmicrohttpd accepts although they can be read in two ways.
 *
 * Before 1.0, libmicrohttpd misreads some malformed requests instead of refusing them. It ends the target or a value at
 * a NUL, ends the head at a header without a name, and joins a folded line to the header's name. A request could then
 * act on another object than it names, or its body be run as the next request.
 *
 * From 1.0 on it refuses those itself, but for folded lines, which it joins rightly. A proxy in front may not, so the
 * headers that say where the body ends must not be folded. */
#pragma once
#include <microhttpd.h>

#include "protocol/request.h"

/* Takes the method, path and version that libmicrohttpd passed for this request, and not copies of them. */
bool head_is_ambiguous(struct MHD_Connection *handle, const char *method, const char *path, const char *version,
                       const Request *request);
