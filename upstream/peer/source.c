#include "upstream/peer/source.h"

#include <arpa/inet.h>

#include "upstream/peer/lines.h"

#define SEPARATORS ", \t\""

void peer_sources_add(PeerSources *list, PeerSource source)
{
    source.name = xstrdup(source.name);
    list->items = xrealloc(list->items, (list->count + 1) * sizeof(PeerSource));
    list->items[list->count++] = source;
}

void peer_sources_clear(PeerSources *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].name);
    free(list->items);
    *list = (PeerSources){0};
}

static bool is_address(int family, const char *text)
{
    struct in6_addr ignored;

    return inet_pton(family, text, &ignored) == 1;
}

static bool is_name_or_ipv4(const char *text)
{
    size_t length = strlen(text);

    /* The resolver would take "8" and "10.1" for addresses, and "010.0.0.1" for octal. */
    if (strspn(text, "0123456789.") == length)
        return is_address(AF_INET, text);
    return strspn(text, HOST_NAME_CHARACTERS) == length && length <= HOST_NAME_LENGTH_MAX;
}

/* Returns the host, which the caller frees, and points at what follows it. Returns NULL if there is none. */
static char *scan_host(const char *text, const char **ret_rest)
{
    bool is_bracketed = text[0] == '[' && strchr(text, ']');
    size_t length = is_address(AF_INET6, text) ? strlen(text) : strcspn(text, is_bracketed ? "]" : ":");
    _cleanup_free_ char *host = xstrndup(text + is_bracketed, length - is_bracketed);

    *ret_rest = text + length + is_bracketed;
    return is_address(AF_INET6, host) || is_name_or_ipv4(host) ? TAKE_PTR(host) : NULL;
}

char *peer_sources_parse_host(PeerSources *list, PeerSourceKind kind, const char *text)
{
    const char *rest;
    _cleanup_free_ char *host = scan_host(text, &rest);
    uint64_t port;

    if (!host && text[0] != '[' && strchr(text, '['))
        return xasprintf("\"%.200s\" looks like a range of hosts; name each, as `scontrol show hostnames` does", text);
    if (!host || !parse_u64(*rest ? startswith(rest, ":") : DEFAULT_PEER_PORT, &port) || port == 0 || port > UINT16_MAX)
        return xasprintf("\"%.200s\" is not a host; write one like node-1, 10.0.0.1 or 10.0.0.1:" DEFAULT_PEER_PORT,
                         text);
    peer_sources_add(list, (PeerSource){kind, host, (uint16_t)port});
    return NULL;
}

static char *add_hosts(void *list, char *line)
{
    char *fault = NULL;

    for (char *word; !fault && (word = strsep(&line, SEPARATORS)) && *word != '#';)
        if (*word)
            fault = peer_sources_parse_host(list, PEER_SOURCE_HOST, word);
    return fault;
}

char *peer_sources_read_file(PeerSources *list, const char *path)
{
    return lines_read(path, add_hosts, list);
}
