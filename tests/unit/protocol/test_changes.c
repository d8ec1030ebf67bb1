#include "base/buffer.h"
#include "protocol/changes.h"
#include "tests/unit/protocol/requests.h"
#include "tests/unit/unit.h"

#define API "/storage/v1/b/data"
#define UPLOAD "POST /upload" API "/o?uploadType="
#define MULTIPART UPLOAD "multipart\nContent-Type: multipart/related; boundary='==1=='"
#define FORM "POST /data\nContent-Type: multipart/form-data; boundary=B"
#define FIELD(name, value) "--B\r\nContent-Disposition: form-data; name=\"" name "\"\r\n\r\n" value "\r\n"
#define BATCH "POST /batch/storage/v1\nContent-Type: multipart/mixed; boundary=\"B\""
#define CALL(text) "--B\nContent-Type: application/http\n\n" text "\n"

static Changes changes;

/* The keys, with "*" after a prefix and "..." after a change that outlasts the reply; or why there are none. */
static const char *find(const char *text, const char *body, bool is_complete)
{
    static Buffer keys;
    ChangesResult result = changes_find(request_of(text), body, body ? strlen(body) : 0, is_complete, &changes);

    if (result != CHANGES_KNOWN)
        return result == CHANGES_REFUSED ? "refused" : "needs body";
    buffer_clear(&keys);
    for (size_t i = 0; i < changes.count; i++)
        buffer_printf(&keys, "%s%s%s%s", i ? " " : "", changes.items[i].key, changes.items[i].is_prefix ? "*" : "",
                      changes.items[i].outlasts_reply ? "..." : "");
    return keys.data ?: "";
}

static void test_calls_that_name_their_objects_in_the_url(void **state)
{
    static const char *const cases[][2] = {
        {"GET " API "/o/n", ""},
        {UPLOAD "media&name=a%2Fb", "data/a/b"},
        {UPLOAD "multipart&name=n", "data/n"},
        {"PUT /upload" API "/o?upload_id=1&gcscache_name=n", "data/n"},
        {"PUT /upload" API "/o?upload_id=1", "data/*"},
        {"POST " API "/o/s/copyTo/b/other/o/d", "other/d"},
        {"POST /b/data/o/s/rewriteTo/b/other/o/d%2Fe", "other/d/e"},
        {"POST " API "/o/s/moveTo/o/d", "data/s data/d"},
        {"PATCH " API "/o/n", "data/n"},
        {"GET " API "/o/n\nX-HTTP-Method-Override: DELETE", "data/n"},
        {"DELETE " API "/o/n/acl/allUsers", "data/n"},
        {"PUT " API "/o/n/iam", "data/n"},
        {"POST " API "/o/n/restore?generation=1", "data/n"},
        {"DELETE " API "/o/bulkRestore", "data/bulkRestore"},
        {"POST " API "/o/bulkRestore", "data/*..."},
        {"POST " API "/folders/a%2F/renameTo/folders/b", "data/a/*... data/b/*..."},
        {"POST " API "/folders/a/deleteRecursive", "data/a/*..."},
        {"DELETE " API "/managedFolders/a", "data/a/*"},
        {"DELETE " API, "data/*"},
        {"POST " API "/relocate", "data/*..."},
        {"PUT /data/a/b?compose", "data/a/b"},
        {"POST /data/n?uploadId=1", "data/n"},
        {"DELETE /data", "data/*"},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++)
        assert_string_equal(find(cases[i][0], NULL, false), cases[i][1]);
}

static void test_doubt_widens_the_answer(void **state)
{
    assert_string_equal(find(UPLOAD "media&name=a&name=b", NULL, false), "data/*");
    assert_string_equal(find(UPLOAD "media&name=a%zz", NULL, false), "data/*");
    assert_string_equal(find("PUT /data/a/../b", NULL, false), "data/*");
    assert_string_equal(find("POST " API "/o/a/b/copyTo/b/other/o/c", NULL, false), "other/* data/*");
    assert_string_equal(find(UPLOAD "resumable", "{\"name\":\"a\",\"name\":\"b\"}", true), "data/*");
    assert_string_equal(find("POST " API "/o/n/compose\nContent-Encoding: gzip", "\x1f\x8b", true), "data/*");
    assert_string_equal(find("PUT /data/../other/n", NULL, false), "refused");
}

static void test_name_in_an_upload_is_found_before_its_data(void **state)
{
    static const char body[] = "--==1==\nContent-Type: application/json\n\n{\"name\":\"\\u0061\"}\n--==1==\n";

    for (size_t size = 0; size < strlen(body); size++) {
        _cleanup_free_ char *beginning = xstrndup(body, size);

        assert_string_equal(find(MULTIPART, beginning, false), "needs body");
    }
    assert_string_equal(find(MULTIPART, body, false), "data/a");
    assert_false(changes.opens_session);

    _cleanup_free_ char *endless = xasprintf("--==1==\n\n%*s", (int)LIMIT_METADATA_BYTES, "");
    assert_string_equal(find(MULTIPART, endless, false), "data/*");
}

static void test_session_carries_its_name(void **state)
{
    assert_string_equal(find(UPLOAD "resumable", "{\"name\":\"n\"}", true), "data/n");
    assert_true(changes.opens_session && streq(changes.session_name, "n"));
    assert_string_equal(find("POST /data/n\nx-goog-resumable: start", NULL, false), "data/n");
    assert_true(changes.opens_session && !changes.session_name);
}

static void test_compose_changes_its_sources_only_if_it_deletes_them(void **state)
{
#define SOURCES "\"sourceObjects\":[{\"name\":\"a\"},{\"name\":\"b\"}]}"
    assert_string_equal(find("POST " API "/o/n/compose", "{" SOURCES, true), "data/n");
    assert_string_equal(find("POST " API "/o/n/compose", "{\"deleteSourceObjects\":true," SOURCES, true),
                        "data/a data/b data/n");
}

static void test_form(void **state)
{
    assert_string_equal(find(FORM, FIELD("key", "a/b"), false), "needs body");
    assert_string_equal(find(FORM, FIELD("key", "a/b") FIELD("file", "bytes"), false), "data/a/b");
    assert_string_equal(find(FORM, FIELD("key", "${filename}") FIELD("file", "bytes"), false), "data/*");
}

static void test_multi_delete(void **state)
{
    _cleanup_(buffer_clear) Buffer many = {0};

    assert_string_equal(find("POST /data?delete",
                             "<Delete xmlns='n'><Object><Key>a&amp;<![CDATA[b]]></Key></Object>"
                             "<Object><Key>c</Key></Object></Delete>",
                             true),
                        "data/a&b data/c");
    assert_string_equal(find("POST /data?delete", "<!DOCTYPE d [<!ENTITY e 'a'>]><Key>&e;</Key>", true), "data/*");

    buffer_append_text(&many, "<Delete>");
    for (int i = 0; i < 2 * LIMIT_LISTED_NAMES; i++)
        buffer_printf(&many, "<Key>%d</Key>", i);
    buffer_append_text(&many, "</Delete>");
    assert_non_null(strstr(find("POST /data?delete", many.data, true), "data/*"));
    assert_int_equal(changes.count, LIMIT_LISTED_NAMES + 1);
}

static void test_buckets_that_are_only_read_are_listed_too(void **state)
{
    find("PUT /data/n\nx-goog-copy-source: secret/n", NULL, false);
    assert_true(changes.bucket_count == 2 && streq(changes.buckets[1], "secret"));
    find("PUT /data/n\nx-goog-copy-source: /data/../secret/n", NULL, false);
    assert_true(changes.has_unclear_bucket);
    find("GET /storage/v1/b?project=p", NULL, false);
    assert_true(changes.has_call_on_no_bucket && changes.only_reads);
}

static void test_batch(void **state)
{
    static const char writes[] = CALL("DELETE http://localhost:7427" API "/o/a HTTP/1.1\n")
        CALL("POST /b/other/o/b/moveTo/o/c") CALL("GET /b/third/o/d") "--B--";

    assert_string_equal(find(BATCH, writes, false), "needs body");
    assert_string_equal(find(BATCH, writes, true), "data/a other/b other/c");
    assert_true(changes.bucket_count == 3 && !changes.only_reads && !changes.has_call_on_no_bucket);
    assert_string_equal(find(BATCH, CALL("GET " API "/o/a") "--B--", true), "");
    assert_true(changes.only_reads);
    assert_string_equal(find(BATCH "\nX-HTTP-Method-Override: DELETE", CALL("GET " API "/o/a") "--B--", true),
                        "data/a");
}

static void test_batch_that_could_be_read_in_two_ways_is_refused(void **state)
{
    static const char *const bodies[] = {
        CALL("GET " API "/o/a"),
        CALL("GET " API "/o/a") "--B--\n" CALL("DELETE " API "/o/a") "--B--",
        CALL("GET " API "/o/a\n\nx--B\n\nDELETE " API "/o/a") "--B--",
        CALL("POST /batch/storage/v1") "--B--",
        CALL("DELETE " API "/o/a#b") "--B--",
        "--B\nContent-Transfer-Encoding: quoted-printable\n\nDELETE " API "/o/=61\n--B--",
    };

    for (size_t i = 0; i < ELEMENTSOF(bodies); i++) {
        assert_string_equal(find(BATCH, bodies[i], true), "refused");
        assert_int_equal(changes.refusal.status, 400);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_calls_that_name_their_objects_in_the_url),
        cmocka_unit_test(test_doubt_widens_the_answer),
        cmocka_unit_test(test_name_in_an_upload_is_found_before_its_data),
        cmocka_unit_test(test_session_carries_its_name),
        cmocka_unit_test(test_compose_changes_its_sources_only_if_it_deletes_them),
        cmocka_unit_test(test_form),
        cmocka_unit_test(test_multi_delete),
        cmocka_unit_test(test_buckets_that_are_only_read_are_listed_too),
        cmocka_unit_test(test_batch),
        cmocka_unit_test(test_batch_that_could_be_read_in_two_ways_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
