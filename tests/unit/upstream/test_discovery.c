/* The files of members and of secrets, and following their changes. */
#include "base/file.h"
#include "base/lock.h"
#include "tests/unit/scratch.h"
#include "upstream/peer/discovery.h"

#define OLD "0123456789abcdef"
#define NEW "fedcba9876543210"

static Lock lock;
static char addresses[256];
static PeerSecrets secrets;

static void save(const char *name, const char *text)
{
    assert_int_equal(file_replace(".", name, text_slice(text)), 0);
}

static void on_addresses(void *context, char *const *items, size_t count)
{
    LOCK_SCOPE(&lock);
    char *end = addresses;

    *end = '\0';
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i > 0 ? " " : ""), items[i]);
}

static void on_secrets(void *context, const PeerSecrets *fresh)
{
    LOCK_SCOPE(&lock);
    secrets = *fresh;
}

static bool has_found(const char *wanted, const char *first_secret)
{
    LOCK_SCOPE(&lock);
    return streq(addresses, wanted) && streq(secrets.items[0], first_secret);
}

static void changes_are_followed_and_failures_change_nothing(void **state)
{
    PeerSource sources[] = {{PEER_SOURCE_FILE, "members", 0}, {PEER_SOURCE_DNS, "localhost", 1}};
    DiscoveryOptions options = {sources, 2, "secrets", on_addresses, on_secrets, NULL};
    Discovery *discovery;

    save("secrets", OLD);
    assert_int_equal(discovery_start(&options, &discovery), -EINVAL);
    save("members", "\xef\xbb\xbf# Rack 1\r\n 127.0.0.3 # new\r\n\r\n\"127.0.0.2:9\",\r::1\n127.0.0.3:7428");
    assert_int_equal(discovery_start(&options, &discovery), 0);
    assert_eventually(has_found("127.0.0.1:1 127.0.0.2:9 127.0.0.3:7428 [::1]:7428", OLD));

    save("members", "127.0.0.4\n");
    save("secrets", "\xef\xbb\xbf" NEW " \r\n# Until Monday:\r\n" OLD "\r\n");
    discovery_reload(discovery, sources, 2);
    assert_eventually(has_found("127.0.0.1:1 127.0.0.4:7428", NEW));

    save("members", "");
    save("secrets", "");
    sources[1].port = 2;
    discovery_reload(discovery, sources, 2);
    assert_eventually(has_found("127.0.0.1:2 127.0.0.4:7428", NEW));

    save("members", "127.0.0.5\n127.0.0.6 slots=8\n");
    discovery_reload(discovery, sources, 1);
    assert_eventually(has_found("127.0.0.4:7428", NEW));
    discovery_stop(discovery);
    assert_string_equal(secrets.items[1], OLD);
}

static void assert_secrets_refused(const char *text, const char *wanted)
{
    PeerSecrets ignored;

    save("secrets", text);
    _cleanup_free_ char *fault = peer_secrets_read("secrets", &ignored);
    assert_true(fault && strstr(fault, wanted) && !strstr(fault, OLD));
}

static void a_weak_secret_is_refused_and_not_repeated(void **state)
{
    assert_secrets_refused("# nothing\n", "secrets holds no secret");
    assert_secrets_refused(OLD "\r\nshort\r\n", "secrets:2: a secret has 16 to 512 characters");
    assert_secrets_refused("secret = " OLD, "secrets:1: a secret is one word");
    assert_secrets_refused(OLD "\n" OLD "\n" OLD "\n" OLD "\n" OLD, "secrets:5: there can be at most 4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(changes_are_followed_and_failures_change_nothing),
        scratch_test(a_weak_secret_is_refused_and_not_repeated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
