#include "base/log.h"
#include "cli/command.h"
#include "cli/format.h"
#include "cli/peers.h"
#include "cli/remote.h"
#include "cli/report.h"
#include "protocol/url.h"

/* Each page is a billed operation and a round trip. */
#define LISTING_PAGES_MAX 50
#define TABLE_ROWS_MAX 20

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache status [FLAG...] [gs://BUCKET/PREFIX]\n\n"
                            "Shows what the daemon has done since it started, or how much of a prefix is on\n"
                            "its disks. To compare, it lists up to 50 pages of that prefix in GCS.\n\n"
                            "  --json            Print JSON, for programs\n" DAEMON_FLAG_HELP);
}

/* Returns what GCS has under the prefix, or NULL with a warning. */
static json_t *list_prefix(const char *url, const char *prefix)
{
    const char *slash = strchr(prefix, '/');
    json_auto_t *page = NULL;
    json_int_t objects = 0, bytes = 0;
    const char *token = "";

    for (size_t pages = 0; token && pages < LISTING_PAGES_MAX; pages++) {
        _cleanup_(buffer_clear) Buffer target = {0};
        _cleanup_free_ char *reason = NULL;
        const json_t *item;
        size_t index;

        buffer_printf(&target, "/storage/v1/b/%.*s/o?fields=nextPageToken,items(size)&prefix=", (int)(slash - prefix),
                      prefix);
        url_append_encoded(&target, slash + 1);
        buffer_append_text(&target, "&pageToken=");
        url_append_encoded(&target, token);
        json_decref(page);
        page = report_fetch(url, target.data, &reason);
        if (!page) {
            log_warning("cannot list the prefix to compare: %s", reason);
            return NULL;
        }

        json_array_foreach (json_object_get(page, "items"), index, item) {
            uint64_t size = 0;

            parse_u64(json_string_value(json_object_get(item, "size")), &size);
            objects++;
            bytes += (json_int_t)size;
        }
        token = json_string_value(json_object_get(page, "nextPageToken"));
    }
    return json_pack("{s:I, s:I, s:b}", "objects", objects, "bytes", bytes, "is_complete", !token);
}

static void format_prefix(const char *prefix, const json_t *cached, Buffer *out)
{
    const json_t *listed = json_object_get(cached, "in_gcs");
    bool is_complete = json_is_true(json_object_get(listed, "is_complete"));
    double bytes = number_in(cached, "bytes"), whole = number_in(cached, "whole_objects");

    buffer_append_text(out, "gs://");
    buffer_append_escaped(out, prefix);
    buffer_printf(out, "\nOn disk     %s", figure_bytes(bytes).text);
    if (is_complete && number_in(listed, "bytes") > 0)
        buffer_printf(out, " (%s)", figure_percent(bytes, number_in(listed, "bytes")).text);
    buffer_printf(out, "; objects: %s whole, %s in part\n", figure_count(whole).text,
                  figure_count(number_in(cached, "objects") - whole).text);
    buffer_printf(out, "Pinned      %s\n", figure_bytes(number_in(cached, "pinned_bytes")).text);
    peers_format_measure(json_object_get(cached, "in_group"), is_complete ? number_in(listed, "bytes") : 0, out);
    if (listed)
        buffer_printf(out, "In GCS      %s%s; objects: %s%s\n", is_complete ? "" : "more than ",
                      figure_bytes(number_in(listed, "bytes")).text, is_complete ? "" : "more than ",
                      figure_count(number_in(listed, "objects")).text);
}

static int show(const char *url, const char *prefix, bool wants_json)
{
    _cleanup_(buffer_clear) Buffer target = {0}, out = {0};
    _cleanup_free_ char *reason = NULL;

    buffer_append_text(&target, prefix ? "/_gcscache/status?prefix=" : "/_gcscache/status");
    url_append_encoded(&target, prefix ?: "");

    json_auto_t *status = report_fetch(url, target.data, &reason);
    json_t *shown = prefix ? json_object_get(status, "prefix") : status;
    if (!shown || !json_object_get(status, "usage")) {
        log_error("%s", reason ?: "the server is not gcscache");
        return EXIT_FAILURE;
    }
    if (prefix) {
        json_object_set_new(shown, "in_group", peers_measure(url, status, prefix));
        json_object_set_new(shown, "in_gcs", list_prefix(url, prefix));
    }

    if (wants_json) {
        _cleanup_free_ char *text = json_dumps(shown, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
        buffer_printf(&out, "%s\n", text);
    } else if (prefix) {
        format_prefix(prefix, shown, &out);
    } else {
        report_add_warms(url, status);
        report_format(url, status, NULL, &(Layout){.most_jobs = TABLE_ROWS_MAX, .most_rows = TABLE_ROWS_MAX}, &out);
    }
    return print_buffer(&out);
}

static int run(char **arguments)
{
    _cleanup_(arguments_clear) Arguments parsed = {0};
    _cleanup_free_ char *daemon = NULL, *prefix = NULL, *problem = NULL, *url = NULL;
    bool wants_json = false;
    const CommandFlag flags[] = {{"--daemon", &kind_text, &daemon}, {"--json", &kind_boolean, &wants_json}, {0}};
    int status = command_parse(&command_status, flags, arguments, &parsed);

    if (status != PROCEED)
        return status;
    if (parsed.words.count > 1)
        problem = xstrdup("status takes at most one prefix");
    else if (parsed.words.count == 1)
        problem = kind_read(&kind_prefix, (Value){.text = parsed.words.items[0]}, &prefix);
    if (problem) {
        log_error("%s", problem);
        return EXIT_USAGE;
    }
    url = remote_find(daemon);
    return url ? show(url, prefix, wants_json) : EXIT_USAGE;
}

const Command command_status = {"status", "Show what the cache has done, or how much of a prefix it has", describe,
                                run};
