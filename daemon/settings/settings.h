/* The settings of `serve`, checked and resolved. They never change once loaded, so any thread may read them.
 * A reload makes new ones, of which only the policy, the rules and the peers count. */
#pragma once
#include <sys/types.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "daemon/settings/address.h"
#include "upstream/peer/source.h"

#define DEFAULT_PORT "7427"
#define CACHE_DIRS_MAX 32
#define CACHE_SIZE_PER_DIR_MIN (8 * MIB)
#define MEMORY_MIN (16 * MIB)
#define WORKERS_MAX 256

#define ARRAY_OF(type) \
    struct {           \
        type *items;   \
        size_t count;  \
    }

typedef ARRAY_OF(char *) TextList;
typedef ARRAY_OF(ListenAddress) ListenList;
typedef ARRAY_OF(Network) NetworkList;

typedef struct UserList {
    uid_t *items;
    size_t count;
    bool everyone;
} UserList;

/* Exactly one of the two is not 0. */
typedef struct Amount {
    uint64_t bytes; /* Over all the cache directories. */
    double percent;
} Amount;

typedef enum EngineChoice {
    ENGINE_AUTO,
    ENGINE_IO_URING,
    ENGINE_THREADS,
} EngineChoice;

typedef enum PrefetchChoice {
    PREFETCH_NO,
    PREFETCH_AUTO,
    PREFETCH_YES,
} PrefetchChoice;

/* field, C type, kind, default, the default in words, help: yields the struct, flags, variables, INI keys, --help and
 * docs/settings.md. A default of NULL is either "not set" or worked out in resolve.c. */
#define SETTINGS(X)                                                                                                    \
    X(listen, ListenList, listen, NULL, "`127.0.0.1:" DEFAULT_PORT "`, and `[::1]:" DEFAULT_PORT "` if possible",      \
      "Where to accept clients. Beyond loopback it needs `allow-from`")                                                \
    X(tls, bool, boolean, "no", NULL, "Also accept TLS for `localhost`, which gcsfs needs for Rapid buckets")          \
    X(upstream, char *, url, "https://storage.googleapis.com", NULL, "GCS, or any compatible service; `http` too")     \
    X(ca_file, char *, file, NULL, "the system's", "The certificate authorities to trust, in PEM format")              \
    X(credentials, char *, credentials, "auto", NULL,                                                                  \
      "The daemon's identity: `auto` (Application Default Credentials), `metadata`, `none` or a JSON file")            \
    X(cache_dir, TextList, directories, NULL, "`~/.cache/gcscache`",                                                   \
      "Where to keep the cache: one directory for each disk, at most 32")                                              \
    X(cache_size, Amount, amount, NULL, "`90%`, or `10%` without `cache-dir`",                                         \
      "All that is kept on disk, index included: a size, or a percentage of the space available. At least `8M` for "   \
      "each directory")                                                                                                \
    X(written_share, double, share, "10%", NULL, "The most of a full cache that uploads take until they are read")     \
    X(pin_share, double, share, "80%", NULL, "The most of the cache that can be pinned")                               \
    X(state_dir, char *, directory, NULL, "`~/.local/state/gcscache`",                                                 \
      "What must outlive a wiped cache disk: pins, the state of parallel uploads, and the key for `tls`")              \
    X(memory, uint64_t, memory, NULL, "`5%`, but at least `256M`",                                                     \
      "One budget for all buffers and tables: a size, or a percentage of RAM or of the cgroup's limit. At least "      \
      "`16M`")                                                                                                         \
    X(workers, unsigned, workers, NULL, "one for each CPU, at most 16", "Event-loop threads")                          \
    X(io_engine, EngineChoice, engine, "auto", NULL,                                                                   \
      "How to reach the disks: `io_uring`, `threads`, or `auto` for io_uring where it is allowed")                     \
    X(zero_copy, bool, boolean, "yes", NULL, "Send data that is read many times without copying it")                   \
    X(hedge, bool, boolean, "yes", NULL, "Send a second request when GCS is slow to answer a read")                    \
    X(stall_timeout, nsec_t, timeout, "10s", NULL, "A transfer from GCS that is silent this long is replaced")         \
    X(disk_timeout, nsec_t, timeout, "2s", NULL, "A cache read that is slower than this is a miss")                    \
    X(drain_timeout, nsec_t, wait, "20s", NULL, "How long SIGTERM waits for requests under way")                       \
    X(access_log, char *, output, NULL, "none",                                                                        \
      "A file for one line of JSON for each request; `-` is standard output")                                          \
    X(price_get, double, price, "0.0004", NULL, "Dollars for 1,000 reads or stats, for the savings in `status`")       \
    X(price_list, double, price, "0.005", NULL, "Dollars for 1,000 pages of listings")                                 \
    X(price_gib, double, price, "0", NULL,                                                                             \
      "Dollars for each GiB read: transfer from another location, and retrieval from a cold class")                    \
    X(peers, PeerSources, peers, NULL, "none",                                                                         \
      "The group to share the cache with: `HOST[:PORT]` of each member, this one included, or `dns:NAME[:PORT]`, or "  \
      "`file:PATH`")                                                                                                   \
    X(peer_listen, ListenList, listen, NULL, "port " DEFAULT_PEER_PORT " of every address, if there are peers",        \
      "Where to accept peers")                                                                                         \
    X(peer_secret_file, char *, path, NULL, "none; `peers` needs it",                                                  \
      "The group's secrets, one on each line. The first signs, and all are accepted")                                  \
    X(node_name, char *, name, NULL, "the host name",                                                                  \
      "This member's name in its group, which decides the data that it owns")                                          \
    X(read_only, bool, boolean, "no", NULL, "Refuse every request that would change something in GCS")                 \
    X(allow_bucket, TextList, buckets, NULL, "all", "The buckets that clients may use")                                \
    X(allow_from, NetworkList, networks, NULL, "none", "The networks that may connect, besides loopback")              \
    X(container_bridge, NetworkList, networks, NULL, "none",                                                           \
      "This machine's address on a bridge, such as Docker's `172.17.0.1/16`: listen there too, and allow its network") \
    X(allow_host, TextList, hosts, NULL, "none",                                                                       \
      "The names that clients may call the daemon, besides `localhost` and IP addresses")                              \
    X(allow_user, UserList, users, NULL, "`*`, or none when `auto` finds a login or a key",                            \
      "The Unix users on this machine who may connect, besides root and the daemon's own; `*` is everyone")

/* The same for the settings that a rule can change by prefix. */
#define POLICY_SETTINGS(X)                                                                                            \
    X(metadata_ttl, nsec_t, ttl, "60s", NULL,                                                                         \
      "The longest that a name is trusted without asking GCS: `0s` asks every time, `forever` suits immutable data")  \
    X(negative_ttl, nsec_t, ttl, "0s", NULL, "The same for the answer that an object does not exist")                 \
    X(list_ttl, nsec_t, ttl, "0s", NULL, "The same for listings")                                                     \
    X(parallel_upload, bool, boolean, "no", NULL,                                                                     \
      "Send large uploads to GCS as parallel parts; such objects have no MD5")                                        \
    X(read_ahead, bool, boolean, "yes", NULL, "Whether to fetch what clients are likely to ask for next")             \
    X(dataset_prefetch, PrefetchChoice, prefetch, "auto", NULL,                                                       \
      "Whether to fetch the rest of a dataset that a job is reading through: `yes`, `no`, or `auto` to stay at most " \
      "1 GiB ahead unless the bucket is in the VM's region")                                                          \
    X(warm, bool, boolean, "no", NULL, "Whether a rule's prefix is fetched when the daemon starts or reloads")        \
    X(cache, bool, boolean, "yes", NULL, "Whether objects are cached; with `no`, reads are only forwarded")

#define SETTING_FIELD(field, type, kind, fallback, fallback_words, help) type field;

/* How the objects under one prefix are treated. Only the TTLs can be FOREVER; no other duration can. */
typedef struct Policy {
    POLICY_SETTINGS(SETTING_FIELD)
} Policy;

static inline bool policy_prefetches_datasets(const Policy *policy)
{
    return policy->dataset_prefetch != PREFETCH_NO && policy->read_ahead && policy->cache;
}

typedef struct Rule {
    char *name;    /* Has no character that needs escaping. */
    char *prefix;  /* "bucket/" and the start of a name. */
    Policy policy; /* Complete: what the rule leaves out has been inherited. */
    uint64_t given;
    const struct Rule *parent; /* The rule with the next shorter matching prefix. */
} Rule;

/* Paths are absolute, and neither they nor upstream end in a slash. ca_file and state_dir may be NULL. */
typedef struct Settings {
    SETTINGS(SETTING_FIELD)
    bool cache_dir_is_default;
    Policy policy;        /* Where no rule matches. */
    ARRAY_OF(Rule) rules; /* Sorted by prefix. */
    struct Reloading *reloading;
} Settings;

/* Takes the flags (what follows "serve", ending in NULL), the GCSCACHE_ variables and the file named by --config.
 * On failure, *ret_error is one line that names the setting and the fix. Creates nothing. */
int settings_load(char *const *arguments, Settings **ret, char **ret_error);
void settings_free(Settings *settings);
DEFINE_CLEANUP(Settings *, settings_free)

/* The policy for "bucket/name", or for the "bucket/prefix" of a listing. Never NULL; allocates nothing. */
const Policy *settings_policy(const Settings *settings, const char *path);

/* The rule that gives that policy, or NULL. */
const Rule *settings_rule(const Settings *settings, const char *path);

/* Reads the same sources again, on one thread at a time. The two functions above then follow the new rules, and what
 * they returned before stays valid. Lists the other settings that have changed, which need a restart. */
int settings_reload(const Settings *settings, Buffer *unapplied, char **ret_error);

/* Those whose rules are in force. */
const Settings *settings_current(const Settings *settings);

/* The flags, for --help. */
void settings_format_help(Buffer *out);

/* The table of the reference page, in Markdown. */
void settings_format_reference(Buffer *out);
