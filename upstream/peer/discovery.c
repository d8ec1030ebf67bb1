#include "upstream/peer/discovery.h"

#include <netdb.h>

#include "base/log.h"
#include "base/table.h"
#include "base/thread.h"

#define ROUND_INTERVAL (5 * SECOND)
#define HOST_INTERVAL MINUTE /* Longer, since each of a thousand nodes may look up a thousand hosts. */
#define WARNING_INTERVAL (10 * MINUTE)

typedef struct Addresses {
    char **items;
    size_t count;
} Addresses;

/* What one source gave when it last gave anything. */
typedef struct Finding {
    char *key;
    Addresses addresses; /* Of a name. */
    PeerSources hosts;   /* Of a file. */
    nsec_t due_at;
    nsec_t pause;   /* After the latest failure. */
    uint64_t round; /* The last one that used it. */
    UT_hash_handle hh;
} Finding;

/* What only the thread uses. */
typedef struct Round {
    uint64_t number;
    bool is_reload;
    PeerSources sources;
    Finding *findings;
    Addresses found, announced;
} Round;

struct Discovery {
    DiscoveryOptions options;
    char *secret_file;
    PeerSecrets secrets;
    Round round;

    Lock lock; /* Guards what follows, and is held during the calls. */
    pthread_cond_t changed;
    PeerSources sources;
    bool is_reloaded;
    bool is_stopped; /* The thread then frees everything, since it may be waiting for DNS. */
};

static void addresses_add(Addresses *list, char *address)
{
    list->items = xrealloc(list->items, (list->count + 1) * sizeof(char *));
    list->items[list->count++] = address;
}

static void addresses_clear(Addresses *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (Addresses){0};
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void addresses_sort_unique(Addresses *list)
{
    size_t kept = 0;

    if (list->count > 0)
        qsort(list->items, list->count, sizeof(char *), compare_texts);
    for (size_t i = 0; i < list->count; i++)
        if (kept > 0 && streq(list->items[kept - 1], list->items[i]))
            free(list->items[i]);
        else
            list->items[kept++] = list->items[i];
    list->count = kept;
}

static bool addresses_equal(const Addresses *a, const Addresses *b)
{
    for (size_t i = 0; i < a->count && a->count == b->count; i++)
        if (!streq(a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

static void copy_sources(PeerSources *list, const PeerSource *sources, size_t count)
{
    peer_sources_clear(list);
    for (size_t i = 0; i < count; i++)
        peer_sources_add(list, sources[i]);
}

/* Sources */

static Finding *finding_of(Round *round, const PeerSource *source)
{
    _cleanup_free_ char *key = xasprintf("%d %u %s", source->kind, source->port, source->name);
    Finding *finding;

    HASH_FIND_STR(round->findings, key, finding);
    if (!finding) {
        finding = xnew(Finding);
        finding->key = TAKE_PTR(key);
        HASH_ADD_KEYPTR(hh, round->findings, finding->key, strlen(finding->key), finding);
    }
    if (round->is_reload && finding->round != round->number)
        finding->due_at = 0;
    finding->round = round->number;
    return finding;
}

static void forget_unused_findings(Round *round)
{
    Finding *finding, *next;

    HASH_ITER (hh, round->findings, finding, next) {
        if (finding->round == round->number)
            continue;
        HASH_DEL(round->findings, finding);
        addresses_clear(&finding->addresses);
        peer_sources_clear(&finding->hosts);
        free(finding->key);
        free(finding);
    }
}

/* Leaves the list as it is on failure. A host is one member, so it gets one address: IPv4 if it has both. */
static int resolve(const PeerSource *source, Addresses *list)
{
    struct addrinfo *answers;
    int error = getaddrinfo(source->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &answers);
    bool has_ipv4 = false;

    if (error != 0)
        return error;
    addresses_clear(list);
    for (const struct addrinfo *answer = answers; answer; answer = answer->ai_next)
        has_ipv4 |= answer->ai_family == AF_INET;
    for (const struct addrinfo *answer = answers; answer; answer = answer->ai_next) {
        char ip[NI_MAXHOST];

        if ((has_ipv4 && answer->ai_family != AF_INET) || (source->kind == PEER_SOURCE_HOST && list->count > 0))
            continue;
        if (getnameinfo(answer->ai_addr, answer->ai_addrlen, ip, sizeof(ip), NULL, 0, NI_NUMERICHOST) == 0)
            addresses_add(list, xasprintf(has_ipv4 ? "%s:%u" : "[%s]:%u", ip, source->port));
    }
    freeaddrinfo(answers);
    return 0;
}

static void look_up(Round *round, const PeerSource *source)
{
    Finding *finding = finding_of(round, source);

    if (clock_now() >= finding->due_at) {
        int error = resolve(source, &finding->addresses);

        if (error != 0)
            log_every(WARNING_INTERVAL, LOG_WARNING, "peers: cannot resolve %s: %s", source->name, gai_strerror(error));
        finding->pause = error != 0 ? CLAMP(2 * finding->pause, ROUND_INTERVAL, HOST_INTERVAL) : 0;
        if (source->kind == PEER_SOURCE_HOST)
            finding->due_at = clock_now() + (finding->pause ?: HOST_INTERVAL);
    }
    for (size_t i = 0; i < finding->addresses.count; i++)
        addresses_add(&round->found, xstrdup(finding->addresses.items[i]));
}

static void look_in_file(Round *round, const PeerSource *source)
{
    Finding *finding = finding_of(round, source);
    _cleanup_(peer_sources_clear) PeerSources hosts = {0};
    _cleanup_free_ char *fault = peer_sources_read_file(&hosts, source->name);

    if (fault)
        log_every(WARNING_INTERVAL, LOG_WARNING, "peers: keeping the present members: %s", fault);
    else if (hosts.count > 0)
        copy_sources(&finding->hosts, hosts.items, hosts.count);
    for (size_t i = 0; i < finding->hosts.count; i++)
        look_up(round, &finding->hosts.items[i]);
}

/* The thread */

static void refresh_secrets(Discovery *discovery)
{
    PeerSecrets secrets = discovery->secrets;
    _cleanup_free_ char *fault = peer_secrets_read(discovery->secret_file, &secrets);

    if (fault)
        log_every(WARNING_INTERVAL, LOG_WARNING, "peer-secret-file: keeping the present secrets: %s", fault);
    if (secrets.count == discovery->secrets.count &&
        memcmp(secrets.items, discovery->secrets.items, sizeof(secrets.items)) == 0)
        return;
    discovery->secrets = secrets;

    LOCK_SCOPE(&discovery->lock);
    if (discovery->is_stopped)
        return;
    discovery->options.on_secrets(discovery->options.context, &secrets);
    log_info("peer-secret-file has changed: %zu in force", secrets.count);
}

static void refresh_addresses(Discovery *discovery)
{
    Round *round = &discovery->round;

    for (const PeerSource *source = round->sources.items; source < round->sources.items + round->sources.count;
         source++)
        (source->kind == PEER_SOURCE_FILE ? look_in_file : look_up)(round, source);
    forget_unused_findings(round);
    addresses_sort_unique(&round->found);

    LOCK_SCOPE(&discovery->lock);
    if (!discovery->is_stopped && !addresses_equal(&round->found, &round->announced))
        discovery->options.on_addresses(discovery->options.context, round->found.items, round->found.count);
    addresses_clear(&round->announced);
    round->announced = round->found;
    round->found = (Addresses){0};
}

/* Returns false once stopped. */
static bool await_round(Discovery *discovery)
{
    Round *round = &discovery->round;
    LOCK_SCOPE(&discovery->lock);

    if (!discovery->is_reloaded && !discovery->is_stopped)
        condition_wait_for(&discovery->changed, &discovery->lock, ROUND_INTERVAL);
    round->number++;
    round->is_reload = discovery->is_reloaded;
    if (discovery->is_reloaded)
        copy_sources(&round->sources, discovery->sources.items, discovery->sources.count);
    discovery->is_reloaded = false;
    return !discovery->is_stopped;
}

static void *run(void *context)
{
    Discovery *discovery = context;

    while (await_round(discovery)) {
        refresh_secrets(discovery);
        refresh_addresses(discovery);
    }
    forget_unused_findings(&discovery->round);
    addresses_clear(&discovery->round.announced);
    peer_sources_clear(&discovery->round.sources);
    peer_sources_clear(&discovery->sources);
    free(discovery->secret_file);
    free(discovery);
    return NULL;
}

static int check_files(const DiscoveryOptions *options, PeerSecrets *ret)
{
    _cleanup_(peer_sources_clear) PeerSources hosts = {0};
    _cleanup_free_ char *fault = peer_secrets_read(options->secret_file, ret);
    const char *setting = fault ? "peer-secret-file" : "peers";

    for (size_t i = 0; i < options->source_count && !fault; i++)
        if (options->sources[i].kind == PEER_SOURCE_FILE)
            fault = peer_sources_read_file(&hosts, options->sources[i].name);
    if (fault)
        log_error("%s: %s", setting, fault);
    return fault ? -EINVAL : 0;
}

int discovery_start(const DiscoveryOptions *options, Discovery **ret)
{
    _cleanup_free_ Discovery *discovery = xnew(Discovery);

    int r = check_files(options, &discovery->secrets);
    if (r < 0)
        return r;
    discovery->options = *options;
    discovery->secret_file = xstrdup(options->secret_file);
    options->on_secrets(options->context, &discovery->secrets);
    discovery_reload(discovery, options->sources, options->source_count);

    *ret = TAKE_PTR(discovery);
    pthread_detach(thread_start("discovery", run, *ret));
    return 0;
}

void discovery_reload(Discovery *discovery, const PeerSource *sources, size_t count)
{
    LOCK_SCOPE(&discovery->lock);

    copy_sources(&discovery->sources, sources, count);
    discovery->is_reloaded = true;
    pthread_cond_signal(&discovery->changed);
}

void discovery_stop(Discovery *discovery)
{
    if (!discovery)
        return;

    LOCK_SCOPE(&discovery->lock);
    discovery->is_stopped = true;
    pthread_cond_signal(&discovery->changed);
}
