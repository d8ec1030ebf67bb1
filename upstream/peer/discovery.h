/* Discovery: turns the `peers` setting into the addresses of the members, and keeps those and the secrets up to date. A
 * thread of its own looks at the files and at DNS every few seconds. A source that fails, or that is suddenly empty,
 * keeps what it gave last. Who is behind an address, this node included, is for a greeting to find out. */
#pragma once
#include "upstream/peer/secrets.h"
#include "upstream/peer/source.h"

typedef struct Discovery Discovery;

typedef struct DiscoveryOptions {
    const PeerSource *sources; /* Copied. */
    size_t source_count;
    const char *secret_file; /* Copied. */

    /* Called at each change, on the discovery thread, one at a time. What they are given lasts for the call. They may
     * not call the functions below. The addresses are "10.0.0.1:7428" or "[fd00::1]:7428", sorted, and each is there
     * once. */
    void (*on_addresses)(void *context, char *const *addresses, size_t count);
    void (*on_secrets)(void *context, const PeerSecrets *secrets);
    void *context;
} DiscoveryOptions;

/* Calls on_secrets once before it returns. Fails, and logs why, if one of the files cannot be used. */
int discovery_start(const DiscoveryOptions *options, Discovery **ret);

/* Replaces the sources, and looks at everything again at once. */
void discovery_reload(Discovery *discovery, const PeerSource *sources, size_t count);

/* No call is made after this. Does not wait for DNS. Accepts NULL. */
void discovery_stop(Discovery *discovery);
