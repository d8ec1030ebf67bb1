#include "tests/unit/unit.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/settings/settings.h"
#include "daemon/settings/units.h"

#define FLAGS(...) ((char *[]){__VA_ARGS__, NULL})
#define NO_FLAGS ((char *[]){NULL})

static int clean_environment(void **state)
{
    return clearenv() || setenv("HOME", "/home/ada", true);
}

/* The file may be NULL. */
static int try_load(const char *file, char **flags, Settings **ret, char **ret_error)
{
    _cleanup_(closep) int fd = memfd_create("settings", 0);
    _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d", fd);

    assert_true(dprintf(fd, "%s", file ?: "") >= 0);
    setenv("GCSCACHE_CONFIG", file ? path : "", true);
    return settings_load(flags, ret, ret_error);
}

static Settings *load(const char *file, char **flags)
{
    Settings *settings = NULL;
    char *error = NULL;

    if (try_load(file, flags, &settings, &error) < 0)
        fail_msg("%s", error);
    return settings;
}

static void assert_refused(const char *file, char **flags, const char *wanted)
{
    _cleanup_(settings_freep) Settings *settings = NULL;
    _cleanup_free_ char *error = NULL;

    if (try_load(file, flags, &settings, &error) == 0)
        fail_msg("accepted, instead of: %s", wanted);
    else if (!strstr(error, wanted))
        fail_msg("\"%s\" lacks \"%s\"", error, wanted);
}

static void assert_address(const ListenAddress *address, const char *wanted)
{
    _cleanup_free_ char *text = address_format(&address->address);

    assert_string_equal(text, wanted);
}

static void defaults(void **state)
{
    _cleanup_(settings_freep) Settings *settings = load(NULL, NO_FLAGS);

    assert_int_equal(settings->listen.count, 2);
    assert_address(&settings->listen.items[0], "127.0.0.1:7427");
    assert_address(&settings->listen.items[1], "[::1]:7427");
    assert_true(!settings->listen.items[0].optional && settings->listen.items[1].optional);
    assert_string_equal(settings->upstream, "https://storage.googleapis.com");
    assert_string_equal(settings->cache_dir.items[0], "/home/ada/.cache/gcscache");
    assert_true(settings->cache_dir_is_default && settings->cache_size.percent == 10);
    assert_true(settings->memory >= 256 * MIB);
    assert_in_range(settings->workers, 1, 16);
    assert_int_equal(settings_policy(settings, "data/x")->metadata_ttl, 60 * SECOND);

    setenv("XDG_CACHE_HOME", "/scratch", true);
    _cleanup_(settings_freep) Settings *moved = load(NULL, NO_FLAGS);
    assert_string_equal(moved->cache_dir.items[0], "/scratch/gcscache");

    _cleanup_(settings_freep) Settings *named = load(NULL, FLAGS("--cache-dir", "/mnt/ssd"));
    assert_true(!named->cache_dir_is_default && named->cache_size.percent == 90);
}

static void sizes(void **state)
{
    const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"4096", 4096},     {"512M", 512 * MIB},  {"10GB", 10 * GIB}, {"10 GiB", 10 * GIB},
                {"10gi", 10 * GIB}, {"1.5T", 1536 * GIB}, {".5k", 512},       {"7 bytes", 7}};
    const char *bad[] = {"", "G", "-1G", "1,5G", "1.2.3G", "1e9", "0x10", "10 G B", "10Q", "inf", "99999999P", "."};
    uint64_t bytes;

    for (size_t i = 0; i < ELEMENTSOF(good); i++) {
        assert_true(size_parse(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < ELEMENTSOF(bad); i++)
        assert_false(size_parse(bad[i], &bytes));
}

static void durations(void **state)
{
    const struct {
        const char *text;
        nsec_t time;
    } good[] = {{"0", 0},         {"500ms", 500 * MILLISECOND}, {"0.3s", 300 * MILLISECOND},
                {"60 S", MINUTE}, {"1h30m", 90 * MINUTE},       {"2 days", MINUTE * 60 * 48}};
    const char *bad[] = {"", "60", "s", "-1s", "1h30", "1 month", "forever", "999999999d"};
    nsec_t time;

    for (size_t i = 0; i < ELEMENTSOF(good); i++) {
        assert_true(duration_parse(good[i].text, &time));
        assert_int_equal(time, good[i].time);
    }
    for (size_t i = 0; i < ELEMENTSOF(bad); i++)
        assert_false(duration_parse(bad[i], &time));
}

static void flag_beats_variable_beats_file(void **state)
{
    setenv("GCSCACHE_WORKERS", "2", true);
    setenv("GCSCACHE_MEMORY", "32M", true);
    setenv("GCSCACHE_CACHE_DIR", "/c, /d", true);
    setenv("GCSCACHE_HEDGE", "", true);
    setenv("GCSCACHE_PORT", "tcp://10.0.0.1:7427", true);

    _cleanup_(settings_freep) Settings *settings =
        load("workers = 1\nmemory = 16M\nhedge = no\ncache-dir = /a\nallow-bucket = one\n",
             FLAGS("--workers=3", "--read-only", "--allow-bucket", "two", "--allow-bucket=gs://three/"));

    assert_int_equal(settings->workers, 3);
    assert_int_equal(settings->memory, 32 * MIB);
    assert_true(!settings->hedge && settings->read_only);
    assert_int_equal(settings->cache_dir.count, 2);
    assert_string_equal(settings->cache_dir.items[1], "/d");
    assert_int_equal(settings->allow_bucket.count, 2);
    assert_string_equal(settings->allow_bucket.items[1], "three");
}

static void file_as_people_save_it(void **state)
{
    _cleanup_(settings_freep) Settings *settings = load("\xef\xbb\xbf# comment\r\n"
                                                        "Cache_Size=10 GiB ; a comment\r\n"
                                                        "\r\n"
                                                        "    cache-dir = \"/mnt//my #1 disk/\"  # indented\r"
                                                        "\tcache-dir: ~/cache/\n"
                                                        "memory\xc2\xa0=\xc2\xa0"
                                                        "1G\n"
                                                        "upstream = HTTP://[::1]:9000/\n"
                                                        "[ Rule logs ] # comment\n"
                                                        "  prefix = gs://data/log#s\n"
                                                        "  cache = Off",
                                                        NO_FLAGS);

    assert_int_equal(settings->cache_size.bytes, 10 * GIB);
    assert_int_equal(settings->memory, GIB);
    assert_string_equal(settings->cache_dir.items[0], "/mnt/my #1 disk");
    assert_string_equal(settings->cache_dir.items[1], "/home/ada/cache");
    assert_string_equal(settings->upstream, "http://[::1]:9000");
    assert_false(settings_policy(settings, "data/log#s/1")->cache);
    assert_true(settings_policy(settings, "data/log")->cache);
}

static void long_lines_are_whole_or_refused(void **state)
{
    _cleanup_(buffer_clear) Buffer file = {0};

    buffer_printf(&file, "# %05000d\n%300sallow-bucket%300s=", 0, "", "");
    for (int i = 0; i < 1000; i++)
        buffer_printf(&file, " bucket-%d,", i);

    _cleanup_(settings_freep) Settings *settings = load(file.data, NO_FLAGS);
    assert_int_equal(settings->allow_bucket.count, 1000);
    assert_string_equal(settings->allow_bucket.items[999], "bucket-999");

    buffer_printf(&file, "%070000d", 0);
    assert_refused(file.data, NO_FLAGS, ":2: the line is longer than 64 KiB");
}

static void longest_prefix_wins_and_inherits(void **state)
{
    _cleanup_(settings_freep) Settings *settings =
        load("negative-ttl = 1s\n"
             "[rule same]\nprefix = gs://data/sets/live/\nmetadata-ttl = 0s\n"
             "[rule same]\nprefix = gs://data/sets/\nmetadata-ttl = forever\nlist-ttl = 1h\n"
             "[rule bucket]\nprefix = gs://data\nnegative-ttl = 5s\n",
             FLAGS("--metadata-ttl", "7s"));
    const struct {
        const char *path;
        nsec_t metadata, negative, list;
    } cases[] = {
        {"data/sets/live/x", 0, 5 * SECOND, 60 * MINUTE},
        {"data/sets/live", FOREVER, 5 * SECOND, 60 * MINUTE},
        {"data/sets/z", FOREVER, 5 * SECOND, 60 * MINUTE},
        {"data/z", 7 * SECOND, 5 * SECOND, 0},
        {"data/", 7 * SECOND, 5 * SECOND, 0},
        {"data2/sets/x", 7 * SECOND, SECOND, 0},
        {"aaa/x", 7 * SECOND, SECOND, 0},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
        const Policy *policy = settings_policy(settings, cases[i].path);

        assert_int_equal(policy->metadata_ttl, cases[i].metadata);
        assert_int_equal(policy->negative_ttl, cases[i].negative);
        assert_int_equal(policy->list_ttl, cases[i].list);
    }
}

static void mistakes_in_the_file_name_the_line_and_the_fix(void **state)
{
    const char *cases[][2] = {
        {"\r\n# x\r\ncahce-size = 1G", ":3: unknown setting \"cahce-size\"; did you mean cache-size?"},
        {"ttl = 1s", "did you mean metadata-ttl?"},
        {"metadata-ttl = 60", ":1: metadata-ttl: \"60\" is not a duration; write one like"},
        {"stall-timeout = forever", "is not a duration"},
        {"stall-timeout = 0s", "at least 1ms"},
        {"memory = 512", "with its unit"},
        {"memory = 8M", "at least 16M"},
        {"cache-size = 120%", "percentage up to 100%"},
        {"cache-size = 10M\ncache-dir = /a,/b", ":1: cache-size: too small; give at least 16M"},
        {"cache-dir = /a\ncache-dir = /a/", ":2: cache-dir: \"/a/\" is given twice"},
        {"cache-dir = /a /b", "separate them with commas"},
        {"cache-dir = $HOME/cache", "begin it with ~/"},
        {"cache-dir = \"/a\", \"/b\"", "quotes do not enclose"},
        {"memory = 1G\nmemory = 2G", ":2: memory: line 1 sets this too"},
        {"allow-bucket = # none", "the value is missing"},
        {"allow-bucket = data/prefix", "without a path"},
        {"allow-from = 10.0.0.0/33", "like 10.0.0.0/8"},
        {"allow-host = cache:7427", "without a scheme, a port"},
        {"allow-user = no-such-user-here", "is not a user"},
        {"credentials = metdata", "did you mean metadata?"},
        {"upstream = storage.googleapis.com", "like https://storage.googleapis.com"},
        {"upstream = http://host/storage/v1/", "leave out /storage/v1"},
        {"upstream = http://localhost:7427", "the daemon's own address"},
        {"\nlisten = 0.0.0.0:7427", ":2: listen: 0.0.0.0:7427 would lend"},
        {"listen = [::]:7427", "allow-from"},
        {"read-only", ":1: expected NAME = VALUE"},
        {"\nread-only\nmemory = much\n", ":2: expected NAME = VALUE"},
        {"[rule a\nprefix = gs://data/\n", ":1: expected NAME = VALUE"},
        {"[server]\nmemory = 1G", ":1: unknown section [server]"},
        {"[rule a\"b]\nprefix = gs://data/", ":1: [rule a\"b]: the name labels metrics"},
        {"price-gib = 0,02", "write dollars like 0.02"},
        {"prefix = gs://data/", "put a line [rule NAME] above it"},
        {"\n[rule a]\ncache = no\n[rule b]", ":2: [rule a] has no prefix"},
        {"[rule a]\nprefix = gs://data/\nmemory = 1G", ":3: memory: a rule cannot change this"},
        {"[rule a]\nprefix = gs://data/*.tar", "has a wildcard"},
        {"[rule a]\nprefix = s3://data/", "is not a prefix"},
        {"[rule a]\nprefix = gs://data/\n[rule b]\nprefix = gs://data", ":4: prefix: [rule a] has the same one"},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++)
        assert_refused(cases[i][0], NO_FLAGS, cases[i][1]);
}

static void mistakes_in_flags_and_variables(void **state)
{
    assert_refused(NULL, FLAGS("--readonly"), "unknown flag --readonly; did you mean --read-only?");
    assert_refused(NULL, FLAGS("--cache-dir", "--hedge"), "--cache-dir: the value is missing");
    assert_refused(NULL, FLAGS("memory=1G"), "given as --memory VALUE");
    assert_refused(NULL, FLAGS("--config", "/no/such/file"), "cannot read /no/such/file: No such file");
    assert_refused(NULL, FLAGS("--config", "/dev/zero"), "larger than 1 MiB");

    setenv("GCSCACHE_WORKERS", "0", true);
    assert_refused(NULL, NO_FLAGS, "GCSCACHE_WORKERS: \"0\" is not a whole number from 1 to 256");
    clean_environment(state);
    setenv("GCSCACHE_READONLY", "yes", true);
    assert_refused(NULL, NO_FLAGS, "did you mean GCSCACHE_READ_ONLY?");
    clean_environment(state);
    setenv("GCSCACHE_ALLOW_BUCKET", "", true);
    assert_refused(NULL, NO_FLAGS, "GCSCACHE_ALLOW_BUCKET: the value is missing");
}

static void peers(void **state)
{
    _cleanup_(settings_freep) Settings *alone = load(NULL, NO_FLAGS);
    _cleanup_(settings_freep) Settings *member =
        load("peers = node-1, [fd00::1]:80\npeers = DNS:all.example:81 file:///etc/members\npeer-secret-file = /key",
             NO_FLAGS);
    const PeerSource wanted[] = {{PEER_SOURCE_HOST, "node-1", 7428},
                                 {PEER_SOURCE_HOST, "fd00::1", 80},
                                 {PEER_SOURCE_DNS, "all.example", 81},
                                 {PEER_SOURCE_FILE, "/etc/members", 0}};

    assert_int_equal(alone->peers.count + alone->peer_listen.count, 0);
    assert_int_equal(member->peers.count, ELEMENTSOF(wanted));
    for (size_t i = 0; i < ELEMENTSOF(wanted); i++) {
        assert_int_equal(member->peers.items[i].kind, wanted[i].kind);
        assert_string_equal(member->peers.items[i].name, wanted[i].name);
        assert_int_equal(member->peers.items[i].port, wanted[i].port);
    }
    assert_address(&member->peer_listen.items[0], "0.0.0.0:7428");
    assert_false(isempty(member->node_name));

    assert_refused(NULL, FLAGS("--peers", "node-1"), "--peers: a group needs peer-secret-file");
    assert_refused(NULL, FLAGS("--peers", "gpu[1-4]"), "looks like a range of hosts");
    assert_refused(NULL, FLAGS("--peers", "http://node-1"), "is not a host");
    assert_refused(NULL, FLAGS("--peers", "node-1:0"), "is not a host");
    assert_refused(NULL, FLAGS("--peers", "10.0.1"), "is not a host");
    assert_refused(NULL, FLAGS("--peers", "dns:"), "is not a host");
    assert_refused(NULL, FLAGS("--peers", "file: /etc/members"), "names no file");
    assert_refused(NULL, FLAGS("--node-name", "$(NODE_NAME)"), "is not a name");
}

#define TEST(name) cmocka_unit_test_setup(name, clean_environment)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(defaults),
        TEST(sizes),
        TEST(durations),
        TEST(flag_beats_variable_beats_file),
        TEST(file_as_people_save_it),
        TEST(long_lines_are_whole_or_refused),
        TEST(longest_prefix_wins_and_inherits),
        TEST(mistakes_in_the_file_name_the_line_and_the_fix),
        TEST(mistakes_in_flags_and_variables),
        TEST(peers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
