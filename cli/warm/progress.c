#include "cli/warm/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/format.h"
#include "cli/warm/ask.h"

#define BAR_INTERVAL (100 * MILLISECOND)
#define LINE_INTERVAL (10 * SECOND)
#define RATE_MEMORY (5 * SECOND)
#define BAR_COLUMNS 30
#define USUAL_COLUMNS 80
#define ERASE_LINE "\r\033[K"

void progress_begin(Progress *progress)
{
    nsec_t now = clock_now();

    *progress = (Progress){.is_terminal = isatty(STDERR_FILENO) && !streq(getenv("TERM") ?: "", "dumb"),
                           .started_at = now,
                           .sampled_at = now,
                           .shown_at = now};
}

void progress_erase(Progress *progress)
{
    if (progress->has_bar)
        fputs(ERASE_LINE, stderr);
    progress->has_bar = false;
}

static void sample(Progress *progress, double bytes, nsec_t now)
{
    double step = (double)(now - progress->sampled_at);
    double memory = (double)MIN(progress->sampled_at - progress->started_at, RATE_MEMORY);

    progress->rate = (progress->rate * memory + (bytes - progress->sampled_bytes) * SECOND) / (memory + step + 1);
    progress->sampled_at = now;
    progress->sampled_bytes = bytes;
}

static double goal_of(const json_t *job)
{
    double bytes = number_in(job, "bytes");

    return streq(text_in(job, "kind"), "follow") ? bytes : MIN(bytes, number_in(job, "room_bytes"));
}

static bool is_counted(const json_t *job)
{
    return json_is_true(json_object_get(job, "counted"));
}

/* How much is done, from 0 to 1. For a warm that follows, that is where its readers are in the list. */
static double share_of(const json_t *job)
{
    const json_t *follow = json_object_get(job, "follow");

    return follow ? number_in(follow, "position") : MIN(number_in(job, "cached_bytes") / MAX(goal_of(job), 1), 1);
}

void progress_append_amounts(Buffer *out, const json_t *job)
{
    const char *more = is_counted(job) ? "" : "+";
    const json_t *follow = json_object_get(job, "follow");

    if (json_is_true(json_object_get(job, "waiting")))
        buffer_append_text(out, "waiting for GCS, ");
    if (follow) {
        buffer_printf(out, "%s ahead of the readers, at %d%% of %s%s objects",
                      figure_bytes(number_in(follow, "ahead_bytes")).text, (int)(100 * share_of(job)),
                      figure_count(number_in(job, "objects")).text, more);
        return;
    }
    buffer_printf(out, "%s of %s%s, %s of %s%s objects", figure_bytes(number_in(job, "cached_bytes")).text,
                  figure_bytes(goal_of(job)).text, more, figure_count(number_in(job, "cached_objects")).text,
                  figure_count(number_in(job, "objects")).text, more);
}

static void append_pace(Buffer *out, const Progress *progress, const json_t *job)
{
    double left = goal_of(job) - number_in(job, "cached_bytes");

    if (json_is_true(json_object_get(job, "waiting")))
        return;
    buffer_printf(out, ", %s/s", figure_bytes(MAX(progress->rate, 0)).text);
    if (is_counted(job) && !json_object_get(job, "follow") && left > 0 && progress->rate >= 1)
        buffer_printf(out, ", %s left", figure_seconds(MAX(left / progress->rate, 1)).text);
}

static void draw_bar(Progress *progress, const json_t *job)
{
    _cleanup_(buffer_clear) Buffer line = {0};
    double share = share_of(job);
    size_t columns = terminal_columns(STDERR_FILENO, USUAL_COLUMNS), bar = MIN(columns / 4, BAR_COLUMNS);

    buffer_append_char(&line, '[');
    for (size_t i = 0; i < bar; i++)
        buffer_append_char(&line, (double)i + 0.5 < share * (double)bar ? '#' : '-');
    buffer_printf(&line, "] %3d%%", (int)(100 * share));
    append_pace(&line, progress, job);
    buffer_append_text(&line, ", ");
    progress_append_amounts(&line, job);

    /* A line that wraps cannot be erased, so it loses its last parts. */
    while (line.size >= columns)
        do
            line.size--;
        while (line.size > 0 && !startswith(line.data + line.size, ", "));
    fprintf(stderr, ERASE_LINE "%.*s", (int)line.size, line.data);
    progress->has_bar = true;
}

void progress_show(Progress *progress, const json_t *job)
{
    _cleanup_(buffer_clear) Buffer line = {0};
    nsec_t now = clock_now();

    sample(progress, number_in(job, "cached_bytes"), now);
    if (now - progress->shown_at < (progress->is_terminal ? BAR_INTERVAL : LINE_INTERVAL))
        return;
    progress->shown_at = now;
    if (progress->is_terminal) {
        draw_bar(progress, job);
        return;
    }
    progress_append_amounts(&line, job);
    append_pace(&line, progress, job);
    fprintf(stderr, "%s\n", line.data);
}
