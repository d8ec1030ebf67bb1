/* `doctor`: checks the set-up, and says what to change. */
#include "base/log.h"
#include "cli/command.h"
#include "cli/doctor/checks.h"
#include "cli/remote.h"
#include "daemon/settings/machine.h"
#include "protocol/request.h"
#include "protocol/text.h"
#include "upstream/probe.h"

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache doctor [--daemon URL] [gs://BUCKET[/PREFIX]...]\n\n"
                            "Checks the daemon, its credentials and disks, the buckets, the installed\n"
                            "libraries and the counters, says what the latest jobs waited for, and what to\n"
                            "change. Without a bucket, it checks those in the daemon's settings. Run it in\n"
                            "the job's environment.\n"
                            "The exit status is 1 if it finds a problem, and 0 if only warnings.\n\n" DAEMON_FLAG_HELP);
}

static bool add_path(json_t *paths, const char *argument)
{
    const char *path = startswith_no_case(argument, "gs://") ?: argument;
    _cleanup_free_ char *bucket = xstrndup(path, strcspn(path, "/"));

    if (bucket_name_is_valid(bucket) && json_array_append_new(paths, json_string(path)) == 0)
        return true;
    log_error("\"%.200s\" is not a bucket or a prefix; write gs://BUCKET or gs://BUCKET/PREFIX", argument);
    return false;
}

/* Returns NULL, and reports why, if there is no daemon to examine. */
static json_t *check_daemon(Report *report, const char *url)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_free_ char *target = xasprintf("%s/_gcscache/checkup", url), *reason = NULL;
    RemoteState state = remote_wait(url, 0, false, &reason);

    if (state != REMOTE_UP) {
        report_add(report, SEVERITY_PROBLEM,
                   state == REMOTE_DOWN
                       ? "Start it with `systemctl start gcscache` or `gcscache serve`, or name it with --daemon. Its "
                         "log (`journalctl -u gcscache`) names a mistake in the settings that keeps it down, and whom "
                         "allow-from, allow-user or allow-host has kept out."
                       : "Name the daemon with --daemon, or give it another port with its listen setting.",
                   "%s", reason);
        return NULL;
    }

    probe_call("GET", target, DAEMON_TIMEOUT, &reply);
    json_t *checkup = reply.status == 200 ? json_loadb(reply.body.data, reply.body.size, 0, NULL) : NULL;
    if (!checkup)
        report_add(report, SEVERITY_PROBLEM, "Restart it, and read its log.",
                   "the daemon at %s does not describe itself", url);
    else if (!streq(member_text(checkup, "version"), GCSCACHE_VERSION))
        report_add(report, SEVERITY_WARNING, "Restart the daemon to finish the upgrade. It keeps its cache.",
                   "the daemon at %s is version %s, and this command is " GCSCACHE_VERSION, url,
                   member_text(checkup, "version"));
    else
        report_ok(report, "the daemon answers at %s, in front of %s", url, member_text(checkup, "upstream"));
    return checkup;
}

/* Returns NULL outside Google Cloud. */
static char *find_region(void)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};

    /* projects/123/zones/us-central1-a */
    if (probe_metadata("instance/zone", SECOND, &reply) < 0 || reply.status != 200)
        return NULL;

    const char *zone = strrchr(reply.body.data ?: "", '/'), *end = zone ? strrchr(zone, '-') : NULL;
    return end ? xstrndup(zone + 1, (size_t)(end - zone - 1)) : NULL;
}

static void check_buckets(Report *report, const char *url, const json_t *paths)
{
    if (json_array_size(paths) == 0) {
        report_add(report, SEVERITY_NOTE, "Name one: gcscache doctor gs://BUCKET/PREFIX", "no bucket was checked");
        return;
    }

    _cleanup_free_ char *region = find_region();
    for (size_t i = 0; i < json_array_size(paths); i++)
        check_bucket(report, url, json_string_value(json_array_get(paths, i)) ?: "", region);
}

static bool is_on_this_machine(const char *url)
{
    return startswith(url, "http://127.") || startswith(url, "http://localhost:") || startswith(url, "http://[::1]");
}

static int examine(char **arguments)
{
    _cleanup_(arguments_clear) Arguments parsed = {0};
    _cleanup_free_ char *daemon = NULL;
    json_auto_t *paths = json_array();
    Report report = {0};

    int status =
        command_parse(&command_doctor, (CommandFlag[]){{"--daemon", &kind_text, &daemon}, {0}}, arguments, &parsed);
    if (status != PROCEED)
        return status;
    for (size_t i = 0; i < parsed.words.count; i++)
        if (!add_path(paths, parsed.words.items[i]))
            return EXIT_USAGE;

    _cleanup_free_ char *url = remote_find(daemon);
    if (!url)
        return EXIT_USAGE;

    json_auto_t *checkup = check_daemon(&report, url);
    if (checkup) {
        /* The service's sandbox hides the devices from the daemon. */
        if (is_on_this_machine(url) && machine_has_local_ssd())
            json_object_set_new(checkup, "has_local_ssd", json_true());
        check_credentials(&report, checkup);
        check_disks(&report, checkup);
        check_group(&report, url);
        /* Before the checks of the buckets add to them. */
        check_counters(&report, url, checkup);
        check_jobs(&report, url);
        check_buckets(&report, url, json_array_size(paths) > 0 ? paths : json_object_get(checkup, "prefixes"));
    }
    check_libraries(&report, url);
    return report_finish(&report);
}

const Command command_doctor = {"doctor", "Check the set-up, and say what to change", describe, examine};
