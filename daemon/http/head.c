#include "daemon/http/head.h"

#define LINE_END_MAX 2

static uintptr_t end_of(const char *text)
{
    return (uintptr_t)text + strlen(text);
}

/* The head is parsed in place. So if nothing was dropped or moved, only separators lie between its pieces. */
bool head_was_misread(struct MHD_Connection *handle, const char *method, const char *path, const char *version,
                      const Request *request)
{
    if (MHD_VERSION >= 0x01000000)
        return false;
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
