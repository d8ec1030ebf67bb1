/* A bare TCP connection to the upstream, for a protocol that libcurl cannot carry. libcurl still resolves the name,
 * and tunnels through the proxy that a transfer would use. */
#pragma once
#include "upstream/upstream.h"

typedef struct UpstreamAddress {
    bool has_tls;
    char *authority; /* The host, and the port if the URL has one. */
    char *host;      /* An IPv6 address has no brackets. */
} UpstreamAddress;

UpstreamAddress upstream_address_parse(const char *url);
void upstream_address_clear(UpstreamAddress *address);

typedef struct Dial Dial;

/* Gets a non-blocking socket, or -1 and why. The Dial is gone by then. */
typedef void DialDone(void *owner, int fd, const char *failure);

/* The Upstream must outlive it. */
Dial *dial_start(Upstream *upstream, const UpstreamAddress *address, DialDone *done, void *owner);
void dial_cancel(Dial *dial); /* Accepts NULL. */
