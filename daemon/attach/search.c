#include "daemon/attach/search.h"

#include <poll.h>
#include <unistd.h>

#include "base/file.h"
#include "daemon/attach/socket.h"

#define GREETING_PATIENCE_MS 5000

/* The flags of a listening socket in /proc/net/unix. Its connections are listed under the same name. */
#define LISTENING " 00010000 "

static bool append_address(const char *name, Buffer *addresses)
{
    _cleanup_(closep) int connection = attach_connect(name);
    json_auto_t *greeting = NULL;
    int sockets[ATTACH_GREETING_FDS];

    if (connection < 0 || attach_user(connection) != geteuid())
        return false;
    poll(&(struct pollfd){connection, POLLIN, 0}, 1, GREETING_PATIENCE_MS);
    if (attach_receive(connection, &greeting, sockets, ELEMENTSOF(sockets)) < 0)
        return false;
    for (size_t i = 0; i < ELEMENTSOF(sockets); i++)
        close(sockets[i]);
    buffer_printf(addresses, "%s%s", addresses->size ? ", " : "",
                  json_string_value(json_object_get(greeting, "address")) ?: "");
    return true;
}

size_t attach_find_daemons(Buffer *addresses)
{
    _cleanup_(buffer_clear) Buffer table = {0};
    size_t count = 0;

    file_read("/proc/net/unix", &table);
    for (char *cursor = table.data, *line; (line = strsep(&cursor, "\n"));) {
        const char *name = strstr(line, " @" ATTACH_NAME_PREFIX);

        if (name && strstr(line, LISTENING))
            count += append_address(name + strlen(" @"), addresses);
    }
    return count;
}
