#include "daemon/peer/node.h"

#include "base/thread.h"
#include "daemon/peer/port.h"
#include "daemon/service/warm/warmer.h"
#include "upstream/peer/discovery.h"
#include "upstream/peer/greeter.h"
#include "upstream/peer/notices.h"
#include "upstream/peer/origin.h"
#include "upstream/probe.h"

#define LISTER_DIVISOR 64 /* Of the memory setting. */

/* What the group adds to one worker. */
typedef struct Attachment {
    Worker *worker;
    Origin *gcs, *origin;
    PeerServer *server;
    Task drain, abandon;
} Attachment;

struct PeerNode {
    Loop *loop;
    Service *service;
    PeerSelf *self;
    Eligibility *eligibility;
    HotStripes *hot_stripes;
    CachePeers cache_hooks;
    Discovery *discovery;
    PeerPort *port;
    PeerClient *client; /* For greetings and notices. */
    Greeter *greeter;
    pthread_t zone_thread;
    bool is_started, is_draining;
    size_t attachment_count;
    Attachment attachments[];
};

static bool owns(void *context, const char *key, uint64_t stripe)
{
    return members_owns(((PeerNode *)context)->service->members, key, stripe);
}

static void on_written(void *context, const char *key)
{
    notices_send_expiry(((PeerNode *)context)->service->notices, key);
}

static void on_damaged(void *context, const char *key)
{
    PeerNode *node = context;

    eligibility_note_damage(node->eligibility, key);
    notices_send_drop(node->service->notices, key);
}

/* Lists and files change on purpose, while DNS drops the address of a pod that is only being replaced. */
static void on_addresses(void *context, char *const *addresses, size_t count)
{
    const Service *service = ((PeerNode *)context)->service;
    const PeerSources *sources = &settings_current(service->settings)->peers;
    bool may_move = false;

    for (size_t i = 0; i < sources->count; i++)
        may_move |= sources->items[i].kind == PEER_SOURCE_DNS;
    members_set_addresses(service->members, addresses, count, may_move);
}

static void on_secrets(void *context, const PeerSecrets *secrets)
{
    PeerNode *node = context;

    peer_self_set_secrets(node->self, secrets);
    members_doubt_all(node->service->members);
}

static void on_owners(void *context)
{
    PeerNode *node = context;

    if (!node->is_draining)
        warmer_refill(node->service->warmer);
}

static PeerClient *make_client(const PeerNode *node, Loop *loop)
{
    const Service *service = node->service;

    return peer_client_new(loop, &(PeerClientOptions){node->self, service->members, service->settings->stall_timeout});
}

int peer_node_open(Loop *loop, Service *service, PeerNode **ret)
{
    const Settings *settings = service->settings;

    *ret = NULL;
    if (settings->peers.count == 0)
        return 0;

    PeerNode *node = *ret = xcalloc(1, sizeof(PeerNode) + settings->workers * sizeof(Attachment));
    node->loop = loop;
    node->service = service;
    node->self = peer_self_new(settings->node_name, settings->upstream);
    node->eligibility = eligibility_new();
    node->hot_stripes = hot_stripes_new();
    node->cache_hooks = (CachePeers){owns, on_written, on_damaged, node};
    service->members = members_new(settings->node_name);
    service->lister = lister_new(settings->memory / LISTER_DIVISOR);
    node->client = make_client(node, loop);
    service->notices = notices_new(loop, node->client, service->members);

    int r = discovery_start(&(DiscoveryOptions){settings->peers.items, settings->peers.count,
                                                settings->peer_secret_file, on_addresses, on_secrets, node},
                            &node->discovery);
    return r < 0 ? r : peer_port_open(loop, settings, &node->port);
}

const CachePeers *peer_node_cache_hooks(PeerNode *node)
{
    return node ? &node->cache_hooks : NULL;
}

static nsec_t ttl_of(const void *settings, const char *key)
{
    return settings_policy(settings, key)->metadata_ttl;
}

void peer_node_attach(PeerNode *node, Worker *worker)
{
    if (!node)
        return;

    const Settings *settings = node->service->settings;
    Attachment *attachment = &node->attachments[node->attachment_count++];
    PeerOriginOptions options = {node->service->members,
                                 {node->self, node->eligibility, ttl_of, settings},
                                 settings->stall_timeout,
                                 settings->hedge,
                                 node->service->lister};

    worker->peer_client = make_client(node, worker->loop);
    *attachment = (Attachment){worker, worker->origin,
                               peer_origin_new(worker->loop, worker->peer_client, worker->origin, &options),
                               .server = peer_server_new(worker, node->self, node->hot_stripes)};
    worker->origin = attachment->origin;
    peer_port_add_server(node->port, attachment->server);
}

static void *find_zone(void *context)
{
    _cleanup_free_ char *zone = probe_zone();
    PeerNode *node = context;

    if (zone) {
        peer_self_set_zone(node->self, zone);
        members_doubt_all(node->service->members);
    }
    return NULL;
}

void peer_node_start(PeerNode *node)
{
    if (!node)
        return;
    node->is_started = true;
    node->zone_thread = thread_start("region", find_zone, node);
    node->greeter = greeter_new(node->loop, node->client, node->service->members, on_owners, node);
    peer_port_start(node->port);
}

void peer_node_reload(PeerNode *node)
{
    if (node) {
        const PeerSources *sources = &settings_current(node->service->settings)->peers;

        discovery_reload(node->discovery, sources->items, sources->count);
    }
}

void peer_node_set_account(PeerNode *node, const char *account)
{
    if (node) {
        peer_self_set_account(node->self, account);
        members_doubt_all(node->service->members);
    }
}

static void drain_worker(Task *task)
{
    peer_server_cut(CONTAINER_OF(task, Attachment, drain)->server);
}

void peer_node_drain(PeerNode *node)
{
    if (!node)
        return;
    node->is_draining = true;
    peer_port_close(TAKE_PTR(node->port));
    for (size_t i = 0; i < node->attachment_count; i++)
        loop_post(node->attachments[i].worker->loop, &node->attachments[i].drain, drain_worker);
}

static void abandon_worker(Task *task)
{
    peer_client_cancel(CONTAINER_OF(task, Attachment, abandon)->worker->peer_client);
}

void peer_node_abandon(PeerNode *node)
{
    if (!node)
        return;
    peer_client_cancel(node->client);
    for (size_t i = 0; i < node->attachment_count; i++)
        loop_post(node->attachments[i].worker->loop, &node->attachments[i].abandon, abandon_worker);
}

bool peer_node_is_idle(const PeerNode *node)
{
    for (size_t i = 0; node && i < node->attachment_count; i++)
        if (peer_server_connections(node->attachments[i].server) > 0)
            return false;
    return !node || (notices_are_idle(node->service->notices) && lister_is_idle(node->service->lister));
}

void peer_node_detach(PeerNode *node)
{
    if (!node)
        return;
    for (Attachment *attachment = node->attachments; attachment < node->attachments + node->attachment_count;
         attachment++) {
        peer_server_free(attachment->server);
        peer_client_free(TAKE_PTR(attachment->worker->peer_client));
        peer_origin_free(attachment->origin);
        attachment->worker->origin = attachment->gcs;
    }
}

void peer_node_free(PeerNode *node)
{
    if (!node)
        return;
    peer_port_close(node->port);
    discovery_stop(node->discovery);
    if (node->is_started)
        pthread_join(node->zone_thread, NULL);
    notices_free(node->service->notices);
    peer_client_free(node->client);
    greeter_free(node->greeter);
    lister_free(node->service->lister);
    members_free(node->service->members);
    free(node->hot_stripes);
    free(node->eligibility);
    peer_self_free(node->self);
    free(node);
}
