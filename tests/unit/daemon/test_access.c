#include "tests/unit/unit.h"

#include <linux/netlink.h>
#include <unistd.h>

#include "daemon/service/access.h"
#include "daemon/service/policy.h"

static bool contains(const char *network_text, const char *address_text)
{
    ListenAddress address;
    Network network;

    assert_true(network_parse(network_text, &network));
    assert_true(listen_address_parse(address_text, &address));
    return network_contains(&network, &address.address);
}

static void networks(void **state)
{
    assert_true(contains("10.0.0.0/8", "10.255.0.1:1"));
    assert_false(contains("10.0.0.0/8", "11.0.0.0:1"));
    assert_true(contains("172.17.3.4/12", "172.31.255.255:1"));
    assert_false(contains("172.16.0.0/12", "172.32.0.0:1"));
    assert_true(contains("192.0.2.7", "192.0.2.7:1"));
    assert_false(contains("192.0.2.7", "192.0.2.6:1"));
    assert_true(contains("fc00::/7", "[fd12::1]:1"));
    assert_true(contains("0.0.0.0/0", "192.0.2.7:1"));
    assert_false(contains("0.0.0.0/0", "[2001:db8::1]:1"));
    assert_false(contains("::/0", "192.0.2.7:1"));
}

static void hosts(void **state)
{
    const Settings settings = {.allow_host = {(char *[]){"cache.svc"}, 1}};
    const char *ours[] = {"localhost",  "LOCALHOST.:80", "127.0.0.1:7427", "10.1.2.3",
                          "[::1]:7427", "[fd00::1]",     "Cache.svc:7427"};
    const char *others[] = {NULL,
                            "",
                            ".",
                            ":80",
                            "example.com",
                            "localhost.example.com",
                            "127.0.0.1.example.com",
                            "cache.svc.example.com",
                            "localhost:",
                            "localhost:99999",
                            "localhost:80/",
                            "localhost\"",
                            "a@localhost",
                            "localhost ",
                            "[::1",
                            "[127.0.0.1]",
                            "::1",
                            "0.0.0.0:7427",
                            "[::]",
                            "[::ffff:127.0.0.1]",
                            "127.0.0.1/8"};

    for (size_t i = 0; i < ELEMENTSOF(ours); i++)
        assert_true(access_allows_host(&settings, ours[i]));
    for (size_t i = 0; i < ELEMENTSOF(others); i++)
        if (access_allows_host(&settings, others[i]))
            fail_msg("%s passed", others[i]);
}

static void web_pages(void **state)
{
    assert_false(access_is_from_web_page(NULL, NULL));
    assert_false(access_is_from_web_page(NULL, "none"));
    assert_true(access_is_from_web_page("null", NULL));
    assert_true(access_is_from_web_page(NULL, "cross-site"));
    assert_true(access_is_from_web_page(NULL, "same-origin"));
}

static bool allows_bucket(const Settings *settings, const char *bucket)
{
    return !policy_check(settings, bucket, INTENT_READ);
}

static void buckets(void **state)
{
    const Settings open = {0}, limited = {.allow_bucket = {(char *[]){"data"}, 1}};

    assert_true(allows_bucket(&open, "any") && allows_bucket(&open, NULL));
    assert_true(allows_bucket(&limited, "data"));
    assert_false(allows_bucket(&limited, "data2") || allows_bucket(&limited, NULL));
}

/* qemu-user has no socket diagnostics. */
static void skip_without_socket_diagnostics(void)
{
    _cleanup_(closep) int fd = socket(AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG);

    if (fd < 0 && errno == EPROTONOSUPPORT) {
        print_message("NETLINK_SOCK_DIAG is not available here\n");
        skip();
    }
}

static void local_user_is_known_until_the_socket_is_closed(void **state)
{
    skip_without_socket_diagnostics();

    const Settings settings = {0};
    _cleanup_(closep) int listener = socket(AF_INET, SOCK_STREAM, 0);
    int client = socket(AF_INET, SOCK_STREAM, 0);
    _cleanup_free_ char *reason = NULL;
    ListenAddress at;

    assert_true(listen_address_parse("127.0.0.1:0", &at));
    assert_int_equal(bind(listener, &at.address.any, at.length), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, &at.address.any, &at.length), 0);
    assert_int_equal(connect(client, &at.address.any, at.length), 0);

    _cleanup_(closep) int accepted = accept(listener, NULL, NULL);
    assert_true(access_allows_connection(&settings, true, accepted, &reason));
    shutdown(client, SHUT_WR);
    assert_true(access_allows_connection(&settings, true, accepted, &reason));

    close(client);
    assert_true(access_allows_connection(&settings, false, accepted, &reason));
    assert_false(access_allows_connection(&settings, true, accepted, &reason));
    assert_non_null(strstr(reason, "its user cannot be found"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(networks),
        cmocka_unit_test(hosts),
        cmocka_unit_test(web_pages),
        cmocka_unit_test(buckets),
        cmocka_unit_test(local_user_is_known_until_the_socket_is_closed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
