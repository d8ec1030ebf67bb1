/* `warm`: has the daemon fetch objects, and shows how it gets on. */
#include <signal.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/format.h"
#include "cli/warm/absent.h"
#include "cli/warm/ask.h"
#include "cli/warm/list_file.h"
#include "cli/warm/progress.h"
#include "daemon/service/warm/source.h"

#define POLL_MIN (5 * MILLISECOND)
#define POLL_MAX (100 * MILLISECOND)
#define POLL_PER_MEMBER (2 * MILLISECOND) /* Each poll goes to all of them. */

/* --detach waits this long for the count, so that it can still warn. */
#define COUNT_WAIT_MAX (3 * SECOND)

/* A longer list is sent in parts of this size, which a daemon with the least memory still takes. */
#define PART_BYTES (256 * KIB)

typedef struct Options {
    char *daemon, *from_file, *cancel;
    nsec_t wait;
    bool pin, follow, detach, list;
} Options;

typedef struct Watcher {
    const char *url;
    char *route;
    Progress progress;
    bool has_warned_of_room, has_warned_of_pins, is_waiting;
    json_t *failures_shown; /* Their numbers; or in a group, where their order may change, their URLs. */
    Absences absences;
} Watcher;

static volatile sig_atomic_t interruption;

static void options_clear(Options *options)
{
    free(options->daemon);
    free(options->from_file);
    free(options->cancel);
}

static void watcher_clear(Watcher *watcher)
{
    free(watcher->route);
    json_decref(watcher->failures_shown);
    absences_clear(&watcher->absences);
}

static void describe(Buffer *out)
{
    buffer_append_text(out,
                       "Usage: gcscache warm [FLAG...] gs://BUCKET/PREFIX...\n"
                       "       gcscache warm [FLAG...] --from-file FILE\n\n"
                       "Has the daemon fetch objects onto its disks, in order, behind the reads of running\n"
                       "jobs. What is there already is not fetched again. A URL with * ? [ or { in it is a\n"
                       "glob: quote it. In a group, every member fetches its own part.\n\n"
                       "  --from-file FILE  One gs:// URL on each line, in reading order; - is standard input\n"
                       "  --follow          Stay just ahead of the job that reads the list, which may then be\n"
                       "                    far larger than the cache\n"
                       "  --pin             Keep the data from eviction, and refill it after a restart\n"
                       "  --detach          Print the warm's id and leave it running\n"
                       "  --list            Show the daemon's warms and pins\n"
                       "  --cancel ID       Stop a warm\n"
                       "  --wait DURATION   Wait this long for the daemon to come up, such as 60s\n" DAEMON_FLAG_HELP);
}

static void warn_once_if_too_large(Watcher *watcher, const json_t *job)
{
    double bytes = number_in(job, "bytes"), room = number_in(job, "room_bytes");
    double pin_room = number_in(job, "pin_room_bytes");
    const char *about = json_is_true(json_object_get(job, "counted")) ? "" : "at least ";

    if (!watcher->has_warned_of_room && !streq(text_in(job, "kind"), "follow") &&
        ((room > 0 && bytes > room) || json_is_true(json_object_get(job, "cut_short")))) {
        watcher->has_warned_of_room = true;
        progress_erase(&watcher->progress);
        log_warning("the data is %s%s and the cache has room for %s, so only its beginning is warmed; raise "
                    "cache-size, or warm less",
                    about, figure_bytes(bytes).text, figure_bytes(room).text);
    }
    if (!watcher->has_warned_of_pins && streq(text_in(job, "kind"), "pin") &&
        MAX(bytes, number_in(job, "pinned_bytes")) >= pin_room) {
        watcher->has_warned_of_pins = true;
        progress_erase(&watcher->progress);
        log_warning("all pins together may hold %s, and what is beyond that can be evicted; raise pin-share, or "
                    "release others with gcscache evict",
                    figure_bytes(pin_room).text);
    }
}

static void warn_if_waiting(Watcher *watcher, const json_t *job)
{
    bool is_waiting = json_is_true(json_object_get(job, "waiting"));

    if (is_waiting && !watcher->is_waiting) {
        progress_erase(&watcher->progress);
        log_warning("waiting for GCS, which is unreachable, failing or throttling; the daemon's log has the cause");
    }
    watcher->is_waiting = is_waiting;
}

static void show_new_failures(Watcher *watcher, const json_t *job)
{
    const json_t *failure;
    size_t index;

    json_array_foreach (json_object_get(job, "failures"), index, failure) {
        _cleanup_free_ char *key =
            json_object_get(job, "members") ? xstrdup(text_in(failure, "url")) : xasprintf("%zu", index);

        if (json_object_get(watcher->failures_shown, key))
            continue;
        json_object_set_new(watcher->failures_shown, key, json_true());
        progress_erase(&watcher->progress);
        log_error("%s: %s", text_in(failure, "url"), text_in(failure, "reason"));
    }
}

static int conclude(Watcher *watcher, const json_t *job)
{
    _cleanup_(buffer_clear) Buffer out = {0};
    double seconds = (double)(clock_now() - watcher->progress.started_at) / SECOND;
    double objects = number_in(job, "cached_objects"), fetched = number_in(job, "fetched_bytes");
    double failed = number_in(job, "failed"), unnamed = failed - (double)json_object_size(watcher->failures_shown);
    const char *state = text_in(job, "state");

    absences_tell(&watcher->absences, job, false);
    if (unnamed > 0)
        log_error("and %s more failure%s", figure_count(unnamed).text, plural_of(unnamed));
    if (streq(state, "cancelled"))
        log_error("the warm was cancelled, or the daemon is stopping");
    else if (json_is_true(json_object_get(job, "deserted")))
        log_error("nobody has read on in the list for an hour, so the daemon has stopped following it");
    else if (streq(state, "abandoned"))
        log_error("the daemon gave up on the rest");

    buffer_printf(&out, "%s object%s cached, %s", figure_count(objects).text, plural_of(objects),
                  figure_bytes(number_in(job, "cached_bytes")).text);
    append_members(&out, job);
    buffer_append_text(&out, ": ");
    if (fetched > 0)
        buffer_printf(&out, "fetched %s in %s (%s/s)\n", figure_bytes(fetched).text, figure_seconds(seconds).text,
                      figure_bytes(fetched / seconds).text);
    else
        buffer_append_text(&out, "nothing fetched\n");

    int status = print_buffer(&out);
    return failed > 0 || watcher->absences.is_failure || !streq(state, "done") ? EXIT_FAILURE : status;
}

static int detach(const Watcher *watcher, const json_t *job)
{
    _cleanup_(buffer_clear) Buffer out = {0};

    if (watcher->progress.is_terminal && streq(text_in(job, "state"), "running"))
        log_info("the warm goes on in the daemon, and gcscache top shows it; its id, for --cancel, is:");
    buffer_printf(&out, "%.0f\n", number_in(job, "id"));

    int status = print_buffer(&out);
    return number_in(job, "failed") > 0 || watcher->absences.is_failure ? EXIT_FAILURE : status;
}

static void on_interruption(int number)
{
    interruption = number;
}

/* Ends by the signal, so that a shell's loop stops too. */
static int cancel_and_die(Watcher *watcher)
{
    progress_erase(&watcher->progress);
    json_auto_t *job = ask(watcher->url, "DELETE", watcher->route, NULL);

    if (job)
        log_info("cancelled; what has been fetched stays cached");
    raise(interruption);
    return EXIT_FAILURE;
}

static int watch(Watcher *watcher, bool detaches)
{
    for (;;) {
        nsec_t elapsed = clock_now() - watcher->progress.started_at;

        if (interruption)
            return cancel_and_die(watcher);

        json_auto_t *job = ask(watcher->url, "GET", watcher->route, NULL);
        if (!job)
            return EXIT_FAILURE;
        warn_once_if_too_large(watcher, job);
        warn_if_waiting(watcher, job);
        show_new_failures(watcher, job);
        if (detaches && (json_is_true(json_object_get(job, "counted")) || elapsed > COUNT_WAIT_MAX))
            return detach(watcher, job);
        if (!streq(text_in(job, "state"), "running")) {
            progress_erase(&watcher->progress);
            return conclude(watcher, job);
        }
        if (!detaches)
            progress_show(&watcher->progress, job);

        nsec_t pause = MAX(CLAMP(elapsed / 20, POLL_MIN, POLL_MAX), (nsec_t)members_in(job) * POLL_PER_MEMBER);
        nanosleep(&(struct timespec){(time_t)(pause / SECOND), (long)(pause % SECOND)}, NULL);
    }
}

/* Sends the sources, and then the rest of the file, as the parts of one list. Returns PROCEED and the list's route, or
 * an exit status. The caller frees *route either way. */
static int send_parts(const char *url, bool is_local, ListFile *file, Buffer *sources, char **route)
{
    while (sources->size > 0) {
        _cleanup_free_ char *target = xasprintf("%s%s", *route ?: "list", is_local ? "?local=yes" : "");
        json_auto_t *draft = ask(url, "POST", target, sources);

        if (draft && !*route)
            *route = xasprintf("list/%.0f", number_in(draft, "id"));
        sources->size = 0;
        if (!draft || !list_file_read(file, sources, PART_BYTES)) {
            if (*route)
                json_decref(ask(url, "DELETE", *route, NULL));
            return draft ? EXIT_USAGE : EXIT_FAILURE;
        }
    }
    return PROCEED;
}

static int start(const char *url, const Options *options, ListFile *file, Buffer *sources)
{
    struct sigaction action = {.sa_handler = on_interruption, .sa_flags = SA_RESETHAND};
    const char *kind = options->pin ? "pin" : options->follow ? "follow" : "warm";
    _cleanup_(watcher_clear) Watcher watcher = {.url = url, .failures_shown = json_object()};
    _cleanup_free_ char *draft = NULL;

    int status = file->stream ? send_parts(url, options->follow, file, sources, &draft) : PROCEED;
    if (status != PROCEED)
        return status;

    progress_begin(&watcher.progress);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);

    _cleanup_free_ char *start_route = draft ? xasprintf("%s/%s", draft, kind) : xstrdup(kind);
    json_auto_t *job = ask(url, "POST", start_route, sources);
    if (!job)
        return EXIT_FAILURE;

    absences_tell(&watcher.absences, job, false);
    watcher.route = xasprintf("warm/%.0f", number_in(job, "id"));
    return watch(&watcher, options->detach);
}

static void append_job(Buffer *out, const json_t *job)
{
    bool has_failed = streq(text_in(job, "state"), "done") && number_in(job, "failed") > 0;

    buffer_printf(out, "%-10.0f %-6s %-9s ", number_in(job, "id"), text_in(job, "kind"),
                  has_failed ? "failed" : text_in(job, "state"));
    buffer_append_escaped(out, text_in(job, "first_url"));
    buffer_append_text(out, "  ");
    progress_append_amounts(out, job);
    if (number_in(job, "failed") > 0)
        buffer_printf(out, ", %s failed", figure_count(number_in(job, "failed")).text);
    buffer_append_char(out, '\n');
}

static int list(const char *url)
{
    _cleanup_(buffer_clear) Buffer out = {0};
    json_auto_t *all = ask(url, "GET", "warm", NULL);
    const json_t *jobs = json_object_get(all, "jobs"), *pins = json_object_get(all, "pins");
    double unshown = number_in(all, "pin_count") - (double)json_array_size(pins);

    if (!all)
        return EXIT_FAILURE;
    buffer_append_text(&out, json_array_size(jobs) > 0 ? "ID         KIND   STATE     BEGINS WITH\n" : "No warms.\n");
    for (size_t i = 0; i < json_array_size(jobs); i++)
        append_job(&out, json_array_get(jobs, i));
    buffer_append_text(&out, json_array_size(pins) > 0 ? "\nPINNED\n" : "");
    for (size_t i = 0; i < json_array_size(pins); i++) {
        const char *maker = json_string_value(json_array_get(json_object_get(all, "pin_makers"), i)) ?: "";

        buffer_append_escaped(&out, json_string_value(json_array_get(pins, i)) ?: "");
        buffer_append_text(&out, *maker ? "  by " : "");
        buffer_append_escaped(&out, maker);
        buffer_append_char(&out, '\n');
    }
    if (unshown > 0)
        buffer_printf(&out, "and %s more\n", figure_count(unshown).text);
    return print_buffer(&out);
}

static int cancel(const char *url, const char *id)
{
    _cleanup_free_ char *route = xasprintf("warm/%s", id);
    json_auto_t *job = ask(url, "DELETE", route, NULL);
    _cleanup_(absences_clear) Absences absences = {0};

    absences_tell(&absences, job, false);
    return job && !absences.is_failure ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Of a long file it reads only the first part, except for pins, which the daemon takes all at once. */
static bool gather_sources(const Options *options, const TextList *urls, ListFile *file, Buffer *sources)
{
    for (size_t i = 0; i < urls->count; i++) {
        _cleanup_(source_clear) WarmSource source = {0};
        const char *problem = source_from_argument(urls->items[i], &source);

        if (problem) {
            log_error("\"%.200s\": %s; write gs://BUCKET/PREFIX, or name a list with --from-file", urls->items[i],
                      problem);
            return false;
        }
        source_append_line(sources, &source);
    }
    return !options->from_file || (list_file_open(file, options->from_file) &&
                                   list_file_read(file, sources, options->pin ? SIZE_MAX : PART_BYTES));
}

static const char *find_misuse(const Options *options, const TextList *urls)
{
    bool warms = urls->count > 0 || options->from_file;
    uint64_t id;

    if (options->list + !!options->cancel + (warms || options->pin || options->follow || options->detach) > 1)
        return "--list and --cancel each go alone";
    if (options->cancel && (!parse_u64(options->cancel, &id) || id == 0))
        return "--cancel takes an id from gcscache warm --list";
    if (options->follow && options->pin)
        return "--follow lets go of what has been read and --pin keeps it; give one of them";
    if (options->follow && !options->from_file)
        return "--follow needs the order of reading: name a list with --from-file";
    if (!warms && !options->list && !options->cancel)
        return "what to warm is missing: write gcscache warm gs://BUCKET/PREFIX";
    return NULL;
}

static int run(char **arguments)
{
    _cleanup_(options_clear) Options options = {0};
    _cleanup_(arguments_clear) Arguments parsed = {0};
    _cleanup_(buffer_clear) Buffer sources = {0};
    _cleanup_(list_file_close) ListFile file = {0};
    _cleanup_free_ char *url = NULL;
    const CommandFlag flags[] = {{"--from-file", &kind_text, &options.from_file},
                                 {"--pin", &kind_boolean, &options.pin},
                                 {"--detach", &kind_boolean, &options.detach},
                                 {"--list", &kind_boolean, &options.list},
                                 {"--cancel", &kind_text, &options.cancel},
                                 {"--wait", &kind_wait, &options.wait},
                                 {"--daemon", &kind_text, &options.daemon},
                                 {"--follow", &kind_boolean, &options.follow},
                                 {0}};

    int status = command_parse(&command_warm, flags, arguments, &parsed);
    if (status != PROCEED)
        return status;

    const char *misuse = find_misuse(&options, &parsed.words);
    if (misuse)
        log_error("%s", misuse);
    if (misuse || !gather_sources(&options, &parsed.words, &file, &sources))
        return EXIT_USAGE;

    status = ask_find_daemon(options.daemon, options.wait, &url);
    if (status != PROCEED)
        return status;
    if (options.list)
        return list(url);
    return options.cancel ? cancel(url, options.cancel) : start(url, &options, &file, &sources);
}

const Command command_warm = {"warm", "Fetch objects into the cache, and pin them if asked", describe, run};
