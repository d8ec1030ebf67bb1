#include "daemon/http/header_block.h"

#include "protocol/text.h"

#define SEPARATOR ": "

/* libmicrohttpd acts on these, or adds its own unless it has seen them. */
static bool concerns_the_server(const char *name, size_t length)
{
    static const char *const names[] = {"Connection", "Content-Length", "Transfer-Encoding"};

    for (size_t i = 0; i < ELEMENTSOF(names); i++)
        if (length == strlen(names[i]) && strcaseeq(name, names[i]))
            return true;
    return false;
}

void header_block_add(HeaderBlock *block, struct MHD_Response *response, const char *name, const char *value)
{
    size_t name_length = strcspn(name, ": \t\r\n"), value_length = strcspn(value, "\r\n");

    if (name_length == 0 || name[name_length] != '\0' || value[value_length] != '\0')
        return;
    if (concerns_the_server(name, name_length)) {
        MHD_add_response_header(response, name, value);
        return;
    }

    char *end = buffer_extend(&block->lines, name_length + value_length + strlen(SEPARATOR "\r\n"));
    end = mempcpy(end, name, name_length);
    end = mempcpy(end, SEPARATOR, strlen(SEPARATOR));
    end = mempcpy(end, value, value_length);
    mempcpy(end, "\r\n", strlen("\r\n"));
}

bool header_block_attach(HeaderBlock *block, struct MHD_Response *response)
{
    char *name = block->lines.data;

    if (block->lines.size == 0)
        return true;

    char *separator = strchr(name, ':'), *rest = separator + strlen(SEPARATOR);
    size_t size = block->lines.size - (size_t)(rest - name) - strlen("\r\n");
    *separator = '\0';
    block->lines.size = block->filler.size = 0;

    /* It refuses a value that holds line ends, or nothing, so ours goes over its copy of a harmless one. */
    memset(buffer_extend(&block->filler, MAX(size, 1)), ' ', MAX(size, 1));
    if (MHD_add_response_header(response, name, block->filler.data) != MHD_YES)
        return false;
    rest[size] = '\0';
    stpcpy((char *)MHD_get_response_header(response, name), rest);
    return true;
}

void header_block_free(HeaderBlock *block)
{
    buffer_clear(&block->lines);
    buffer_clear(&block->filler);
}
