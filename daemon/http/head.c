#include "daemon/http/head.h"

#include "protocol/text.h"

#define LINE_END_MAX 2

static uintptr_t end_of(const char *text)
{
    return (uintptr_t)text + strlen(text);
}

/* The head is parsed in place. So if nothing was dropped or moved, only separators lie between its pieces. */
static bool has_gaps(struct MHD_Connection *handle, const char *method, const char *path, const char *version,
                     const Request *request)
{
    if ((uintptr_t)version - (uintptr_t)path != strlen(request->target) + 1)
        return true;

    uintptr_t cursor = end_of(version);
    for (size_t i = 0; i < request->headers.count; i++) {
        const Header *header = &request->headers.items[i];

        if ((uintptr_t)header->name - cursor > LINE_END_MAX)
            return true;
        cursor = end_of(header->value);
    }

    size_t size = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size;
    return (uintptr_t)method + size - cursor > 2 * LINE_END_MAX;
}

/* A fold becomes two spaces or more. One inside the value of these headers leaves it malformed. */
static bool framing_may_be_folded(const Request *request)
{
    for (size_t i = 0; i < request->headers.count; i++) {
        const Header *header = &request->headers.items[i];

        if ((uintptr_t)header->value - end_of(header->name) > strlen(": ") &&
            (strcaseeq(header->name, "Content-Length") || strcaseeq(header->name, "Transfer-Encoding")))
            return true;
    }
    return false;
}

bool head_is_ambiguous(struct MHD_Connection *handle, const char *method, const char *path, const char *version,
                       const Request *request)
{
    /* The library that is loaded counts: 0.9 and 1.0 have the same file name. */
    if (startswith(MHD_get_version(), "0."))
        return has_gaps(handle, method, path, version, request);
    return framing_may_be_folded(request);
}
