#include "daemon/settings/kinds.h"

#include <ctype.h>
#include <limits.h>
#include <pwd.h>
#include <unistd.h>

#include "daemon/settings/machine.h"
#include "daemon/settings/spelling.h"
#include "daemon/settings/units.h"
#include "protocol/request.h"
#include "protocol/text.h"

#define WORD_SEPARATORS ", \t"

static char *fault(Value value, const char *explanation)
{
    return xasprintf("\"%.200s\" %s", value.text, explanation);
}

static char *without_trailing(const char *text, const char *characters)
{
    size_t length = strlen(text);

    while (length > 1 && strchr(characters, text[length - 1]))
        length--;
    return xstrndup(text, length);
}

/* Numbers and choices */

static char *parse_boolean(Value value, void *field)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1", "n", "y"};

    for (size_t i = 0; i < ELEMENTSOF(words); i++)
        if (strcaseeq(value.text, words[i])) {
            *(bool *)field = i % 2;
            return NULL;
        }
    return fault(value, "is neither yes nor no");
}

static char *parse_engine(Value value, void *field)
{
    static const char *const words[] = {
        [ENGINE_AUTO] = "auto", [ENGINE_IO_URING] = "io_uring", [ENGINE_THREADS] = "threads"};

    for (EngineChoice choice = 0; choice < ELEMENTSOF(words); choice++)
        if (spelled_alike(value.text, words[choice])) {
            *(EngineChoice *)field = choice;
            return NULL;
        }
    return fault(value, "is not an engine; write auto, io_uring or threads");
}

static char *parse_prefetch(Value value, void *field)
{
    bool is_on = false;
    _cleanup_free_ char *problem = parse_boolean(value, &is_on);

    if (problem && !strcaseeq(value.text, "auto"))
        return fault(value, "is not a choice; write auto, yes or no");
    *(PrefetchChoice *)field = problem ? PREFETCH_AUTO : is_on ? PREFETCH_YES : PREFETCH_NO;
    return NULL;
}

static char *parse_workers(Value value, void *field)
{
    uint64_t count;

    if (!parse_u64(value.text, &count) || count < 1 || count > WORKERS_MAX)
        return xasprintf("\"%.200s\" is not a whole number from 1 to %d", value.text, WORKERS_MAX);
    *(unsigned *)field = (unsigned)count;
    return NULL;
}

static char *parse_amount(Value value, void *field)
{
    Amount amount = {0};

    if (!percentage_parse(value.text, &amount.percent) && !size_parse(value.text, &amount.bytes))
        return fault(value, "is not a size; write one like 512M, 1.5T or 2 GiB, or a percentage up to 100%");
    if (amount.percent == 0 && amount.bytes < MIB)
        return fault(value, "is too small; give a size with its unit, like 512M or 10G");
    *(Amount *)field = amount;
    return NULL;
}

static char *parse_share(Value value, void *field)
{
    if (streq(value.text, "0%"))
        *(double *)field = 0;
    else if (!percentage_parse(value.text, field))
        return fault(value, "is not a share; write a percentage from 0% to 100%");
    return NULL;
}

static char *parse_memory(Value value, void *field)
{
    Amount amount = {0};
    char *problem = parse_amount(value, &amount);

    if (problem)
        return problem;

    uint64_t bytes = amount.bytes ?: (uint64_t)((double)machine_memory() * amount.percent / 100);
    if (bytes < MEMORY_MIN)
        return xasprintf("\"%.200s\" is too small; give at least %dM", value.text, (int)(MEMORY_MIN / MIB));
    *(uint64_t *)field = bytes;
    return NULL;
}

static char *parse_wait(Value value, void *field)
{
    return duration_parse(value.text, field) ? NULL
                                             : fault(value, "is not a duration; write one like 500ms, 60s or 1h");
}

static char *parse_timeout(Value value, void *field)
{
    char *problem = parse_wait(value, field);

    return problem || *(nsec_t *)field >= MILLISECOND ? problem : fault(value, "is too short; give at least 1ms");
}

static char *parse_ttl(Value value, void *field)
{
    if (strcaseeq(value.text, "forever"))
        *(nsec_t *)field = FOREVER;
    else if (!duration_parse(value.text, field))
        return fault(value, "is not a duration; write one like 0s, 60s or 1h, or forever");
    return NULL;
}

static char *parse_price(Value value, void *field)
{
    return decimal_parse(startswith(value.text, "$") ?: value.text, field)
               ? NULL
               : fault(value, "is not a price; write dollars like 0.02");
}

/* Paths */

static char *parse_path(Value value, void *field)
{
    const char *rest = value.text;
    _cleanup_free_ char *start = NULL;
    Buffer path = {0};

    if (rest[0] == '$' || strstr(rest, "://") || (rest[0] == '~' && rest[1] && rest[1] != '/'))
        return fault(value, "is not a local path; write it in full, or begin it with ~/");
    if (rest[0] == '~') {
        start = machine_home();
        rest++;
    } else if (rest[0] == '/') {
        start = xstrdup("");
    } else {
        start = value.directory ? xstrdup(value.directory) : getcwd(NULL, 0);
    }
    if (!start)
        return fault(value, "starts from a directory that cannot be found; write the path in full");

    /* One spelling for each path, as far as that can be had without following links. */
    _cleanup_free_ char *joined = xasprintf("%s/%s", start, rest);
    for (char *cursor = joined, *part; (part = strsep(&cursor, "/"));)
        if (*part && !streq(part, "."))
            buffer_printf(&path, "/%s", part);
    if (path.size == 0 || path.size >= PATH_MAX) {
        const char *explanation = path.size ? "is too long for a path" : "is the root directory; name something in it";

        buffer_clear(&path);
        return fault(value, explanation);
    }
    *(char **)field = buffer_take(&path);
    return NULL;
}

static char *parse_file(Value value, void *field)
{
    char *problem = parse_path(value, field);

    if (!problem && access(*(char **)field, R_OK) < 0)
        return xasprintf("cannot read %s: %s", *(char **)field, strerror(errno));
    return problem;
}

static char *parse_output(Value value, void *field)
{
    if (!streq(value.text, "-"))
        return parse_path(value, field);
    *(char **)field = xstrdup(value.text);
    return NULL;
}

static char *parse_credentials(Value value, void *field)
{
    Guess guess = {.typed = value.text};

    /* Neither of these may be repeated in a message. */
    if (value.text[0] == '{' || startswith(value.text, "ya29."))
        return xstrdup("this takes the path of a JSON file, not a key or a token");

    guess_offer(&guess, "auto");
    guess_offer(&guess, "metadata");
    guess_offer(&guess, "none");
    if (guess.distance == 0) {
        *(char **)field = xstrdup(guess.best);
        return NULL;
    }

    char *problem = parse_path(value, field);
    if (!problem && !strpbrk(value.text, "/.") && access(*(char **)field, F_OK) < 0)
        return xasprintf("\"%.200s\" is not auto, metadata, none or a file; did you mean %s?", value.text, guess.best);
    return problem;
}

static char *parse_directories(Value value, void *field)
{
    TextList *list = field;
    _cleanup_free_ char *path = NULL;
    char *problem = parse_path(value, &path);

    if (!path)
        return problem;
    if (strstr(value.text, ":/") || strstr(value.text, " /") || strstr(value.text, ";/"))
        return fault(value, "looks like several directories; separate them with commas");
    if (list->count == CACHE_DIRS_MAX)
        return xasprintf("there can be at most %d directories", CACHE_DIRS_MAX);
    for (size_t i = 0; i < list->count; i++)
        if (streq(list->items[i], path))
            return fault(value, "is given twice; name each directory once");
    ARRAY_APPEND(list, TAKE_PTR(path));
    return NULL;
}

/* Addresses and names */

const char *authority_scan(const char *text, size_t *ret_host_length)
{
    size_t length = strspn(text, HOST_NAME_CHARACTERS);
    uint64_t port;

    if (text[0] == '[') {
        length = 1 + strspn(text + 1, "0123456789abcdefABCDEF:.");
        if (length < 3 || text[length++] != ']')
            return NULL;
    }

    const char *end = text + length;
    if (*end == ':') {
        end++;
        if (!scan_number(&end, &port) || port > UINT16_MAX)
            return NULL;
    }
    *ret_host_length = length;
    return length > 0 && end - text <= 260 ? end : NULL;
}

static char *parse_url(Value value, void *field)
{
    const char *secure = startswith_no_case(value.text, "https://");
    const char *authority = secure ?: startswith_no_case(value.text, "http://");
    size_t host_length;

    /* Not repeated, since it may hold a secret. */
    if (strpbrk(value.text, "@?#"))
        return xstrdup("the URL may not have a password, a query or a fragment; write one like https://host:port");

    const char *path = authority ? authority_scan(authority, &host_length) : NULL;
    if (!path || (*path && *path != '/') || path[strspn(path, HOST_NAME_CHARACTERS "/~%")])
        return fault(value, "is not an http or https URL; write one like https://storage.googleapis.com");

    _cleanup_free_ char *rest = without_trailing(authority, "/");
    const char *api = strstr(rest, "/storage/v1");
    if (api && streq(api, "/storage/v1"))
        return fault(value, "names one API; leave out /storage/v1");
    *(char **)field = xasprintf("%s://%s", secure ? "https" : "http", rest);
    return NULL;
}

static char *parse_listen(Value value, void *field)
{
    _cleanup_free_ char *text = without_trailing(startswith_no_case(value.text, "http://") ?: value.text, "/");
    ListenAddress address;

    if (!listen_address_parse(text, &address))
        return fault(value, "is not an IP address with a port; write one like 127.0.0.1:" DEFAULT_PORT
                            " or [::1]:" DEFAULT_PORT);
    ARRAY_APPEND((ListenList *)field, address);
    return NULL;
}

static char *parse_networks(Value value, void *field)
{
    Network network;

    if (!network_parse(value.text, &network))
        return fault(value, "is not a network; write one like 10.0.0.0/8 or fd00::/8, or a single IP address");
    ARRAY_APPEND((NetworkList *)field, network);
    return NULL;
}

static char *parse_hosts(Value value, void *field)
{
    if (value.text[strspn(value.text, HOST_NAME_CHARACTERS)])
        return fault(value, "is not a host name; write the whole name, without a scheme, a port or a wildcard");
    ARRAY_APPEND((TextList *)field, without_trailing(value.text, "."));
    return NULL;
}

static char *parse_name(Value value, void *field)
{
    if (value.text[strspn(value.text, HOST_NAME_CHARACTERS)] || strlen(value.text) > HOST_NAME_LENGTH_MAX)
        return fault(value, "is not a name; write one like a host's, of letters, digits and -_.");
    *(char **)field = xstrdup(value.text);
    return NULL;
}

static char *parse_peers(Value value, void *field)
{
    const char *name = startswith_no_case(value.text, "dns:"), *file = startswith_no_case(value.text, "file:");
    _cleanup_free_ char *path = NULL;

    if (!file)
        return peer_sources_parse_host(field, name ? PEER_SOURCE_DNS : PEER_SOURCE_HOST, name ?: value.text);
    if (!*file)
        return fault(value, "names no file; write file:PATH, without a space");

    char *problem = parse_path((Value){startswith(file, "//") ?: file, value.directory}, &path);
    if (path)
        peer_sources_add(field, (PeerSource){.kind = PEER_SOURCE_FILE, .name = path});
    return problem;
}

static char *parse_users(Value value, void *field)
{
    UserList *list = field;
    const struct passwd *user;
    uint64_t id;

    if (streq(value.text, "*"))
        list->everyone = true;
    else if (parse_u64(value.text, &id) && id < (uid_t)-1)
        ARRAY_APPEND(list, (uid_t)id);
    else if ((user = getpwnam(value.text)))
        ARRAY_APPEND(list, user->pw_uid);
    else
        return fault(value, "is not a user on this machine; write a login name, a numeric id, or * for everyone");
    return NULL;
}

static const char *skip_gs(const char *text)
{
    return startswith_no_case(text, "gs://") ?: startswith_no_case(text, "gcs://") ?: text;
}

static char *parse_buckets(Value value, void *field)
{
    _cleanup_free_ char *bucket = without_trailing(skip_gs(value.text), "/");

    if (!bucket_name_is_valid(bucket))
        return fault(value, "is not a bucket's name; write the whole name in lower case, without a path or a wildcard");
    ARRAY_APPEND((TextList *)field, TAKE_PTR(bucket));
    return NULL;
}

static char *parse_prefix(Value value, void *field)
{
    const char *path = skip_gs(value.text);
    _cleanup_free_ char *bucket = xstrndup(path, strcspn(path, "/"));
    const char *start = path + strlen(bucket);

    if (strchr(path, '*'))
        return fault(value, "has a wildcard; write only how the names begin, like gs://bucket/datasets/");
    if (!bucket_name_is_valid(bucket) || strlen(start) > OBJECT_NAME_MAX + 1)
        return fault(value, "is not a prefix; write one like gs://bucket/datasets/");
    if (strstr(start, "gs://"))
        return fault(value, "looks like several prefixes; write a rule for each");
    if (!utf8_is_valid(start))
        return xstrdup("no object's name can begin like this; save the file as UTF-8");
    *(char **)field = xasprintf("%s%s", bucket, *start ? start : "/");
    return NULL;
}

static void clear_text(void *field)
{
    free(TAKE_PTR(*(char **)field));
}

static void clear_texts(void *field)
{
    TextList *list = field;

    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (TextList){0};
}

static void clear_peers(void *field)
{
    peer_sources_clear(field);
}

#define DEFINE_CLEAR(name, List)      \
    static void name(void *field)     \
    {                                 \
        free(((List *)field)->items); \
        *(List *)field = (List){0};   \
    }

DEFINE_CLEAR(clear_listen, ListenList)
DEFINE_CLEAR(clear_networks, NetworkList)
DEFINE_CLEAR(clear_users, UserList)

const Kind kind_share = {"PERCENT", NULL, parse_share, NULL};
const Kind kind_amount = {"SIZE", NULL, parse_amount, NULL};
const Kind kind_boolean = {"yes|no", NULL, parse_boolean, NULL};
const Kind kind_buckets = {"BUCKET", WORD_SEPARATORS, parse_buckets, clear_texts};
const Kind kind_credentials = {"SOURCE", NULL, parse_credentials, clear_text};
const Kind kind_directories = {"DIRECTORY", ",", parse_directories, clear_texts};
const Kind kind_directory = {"DIRECTORY", NULL, parse_path, clear_text};
const Kind kind_engine = {"ENGINE", NULL, parse_engine, NULL};
const Kind kind_file = {"FILE", NULL, parse_file, clear_text};
const Kind kind_hosts = {"NAME", WORD_SEPARATORS, parse_hosts, clear_texts};
const Kind kind_listen = {"ADDRESS:PORT", WORD_SEPARATORS, parse_listen, clear_listen};
const Kind kind_memory = {"SIZE", NULL, parse_memory, NULL};
const Kind kind_name = {"NAME", NULL, parse_name, clear_text};
const Kind kind_networks = {"NETWORK", WORD_SEPARATORS, parse_networks, clear_networks};
const Kind kind_output = {"FILE", NULL, parse_output, clear_text};
const Kind kind_path = {"FILE", NULL, parse_path, clear_text};
const Kind kind_peers = {"HOST", WORD_SEPARATORS, parse_peers, clear_peers};
const Kind kind_price = {"DOLLARS", NULL, parse_price, NULL};
const Kind kind_prefetch = {"auto|yes|no", NULL, parse_prefetch, NULL};
const Kind kind_prefix = {"PREFIX", NULL, parse_prefix, clear_text};
const Kind kind_timeout = {"DURATION", NULL, parse_timeout, NULL};
const Kind kind_ttl = {"DURATION", NULL, parse_ttl, NULL};
const Kind kind_url = {"URL", NULL, parse_url, clear_text};
const Kind kind_users = {"USER", WORD_SEPARATORS, parse_users, clear_users};
const Kind kind_wait = {"DURATION", NULL, parse_wait, NULL};
const Kind kind_workers = {"COUNT", NULL, parse_workers, NULL};

char *kind_read(const Kind *kind, Value value, void *field)
{
    _cleanup_free_ char *items = xstrdup(value.text);
    bool found = false;

    for (char *cursor = items, *item; (item = strsep(&cursor, kind->separators ?: ""));) {
        while (isspace((unsigned char)*item))
            item++;
        if (!*item)
            continue;

        _cleanup_free_ char *trimmed = without_trailing(item, " \t\r\n");
        char *problem = kind->parse((Value){trimmed, value.directory}, field);
        if (problem)
            return problem;
        found = true;
    }

    /* An empty allow-bucket, say from a template, must not come to mean all buckets. */
    return found ? NULL : xstrdup("the value is missing; give one, or leave the setting out");
}
