/* `evict`: undoes `warm`. */
#include "base/log.h"
#include "cli/command.h"
#include "cli/format.h"
#include "cli/warm/absent.h"
#include "cli/warm/ask.h"
#include "daemon/service/warm/pin_list.h"

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache evict [FLAG...] gs://BUCKET/PREFIX...\n\n"
                            "Drops the cached data, the metadata and the pins of all that begins with the\n"
                            "prefix, on every member of a group. Nothing in GCS is changed.\n\n" DAEMON_FLAG_HELP);
}

/* Logs why it fails. A prefix may hold any character but the one that is surely meant as a wildcard. */
static bool parse_prefix(const char *url, WarmSource *ret)
{
    const char *problem = strchr(url, '*') ? "evict takes no wildcards" : source_from_argument(url, ret);

    if (problem)
        log_error("\"%.200s\": %s; write gs://BUCKET/PREFIX", url, problem);
    ret->kind = SOURCE_PREFIX;
    return !problem;
}

static int evict(const char *url, const WarmSource *prefix, Absences *absences)
{
    _cleanup_(buffer_clear) Buffer body = {0}, out = {0};

    source_append_line(&body, prefix);

    json_auto_t *result = ask(url, "POST", "evict", &body);
    if (!result)
        return EXIT_FAILURE;

    double objects = number_in(result, "objects"), pins = number_in(result, "pins");
    buffer_append_text(&out, "gs://");
    buffer_append_escaped(&out, prefix->text);
    buffer_printf(&out, ": evicted %s object%s, %s", figure_count(objects).text, plural_of(objects),
                  figure_bytes(number_in(result, "bytes")).text);
    append_members(&out, result);
    if (pins > 0)
        buffer_printf(&out, ", and released %s pin%s", figure_count(pins).text, plural_of(pins));
    pin_makers_append(json_object_get(result, "pin_makers"), &out);
    buffer_append_char(&out, '\n');
    if (*text_in(result, "wider_pin"))
        log_warning("%s is still pinned, and will bring this back when the daemon restarts; evict that to release it",
                    text_in(result, "wider_pin"));
    absences_tell(absences, result, true);
    return print_buffer(&out);
}

/* Without a daemon, only checks them. */
static int evict_all(const char *url, const TextList *words)
{
    _cleanup_(absences_clear) Absences absences = {0};
    int status = EXIT_SUCCESS;

    for (size_t i = 0; i < words->count && status == EXIT_SUCCESS; i++) {
        _cleanup_(source_clear) WarmSource prefix = {0};

        status = !parse_prefix(words->items[i], &prefix) ? EXIT_USAGE
                 : url                                   ? evict(url, &prefix, &absences)
                                                         : EXIT_SUCCESS;
    }
    return absences.is_failure ? EXIT_FAILURE : status;
}

static int run(char **arguments)
{
    _cleanup_(arguments_clear) Arguments parsed = {0};
    _cleanup_free_ char *daemon = NULL;
    _cleanup_free_ char *url = NULL;

    int status =
        command_parse(&command_evict, (CommandFlag[]){{"--daemon", &kind_text, &daemon}, {0}}, arguments, &parsed);
    if (status != PROCEED)
        return status;
    if (parsed.words.count == 0)
        log_error("what to evict is missing: write gcscache evict gs://BUCKET/PREFIX");
    if (parsed.words.count == 0 || evict_all(NULL, &parsed.words) != EXIT_SUCCESS)
        return EXIT_USAGE;

    status = ask_find_daemon(daemon, 0, &url);
    return status == PROCEED ? evict_all(url, &parsed.words) : status;
}

const Command command_evict = {"evict", "Drop cached data and pins under a prefix", describe, run};
