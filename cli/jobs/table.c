#include "cli/jobs/table.h"

#include <stdio.h>

#include "cli/format.h"
#include "cli/jobs/activity.h"
#include "daemon/service/usage/usage.h"

#define NAME_WIDTH 18
#define USER_WIDTH 10
#define BAR_WIDTH 10
#define GPUS_IN_A_LINE 8
#define RED "\033[1;31m"
#define PLAIN "\033[m"

typedef struct Table {
    const json_t *gpus; /* Or NULL. */
    bool is_rate, has_colour;
    Buffer *out;
} Table;

static double waiting_share(const Activity *activity)
{
    return activity->seconds > 0 ? activity->waited / activity->seconds : 0;
}

static int most_waiting_first(const void *a, const void *b)
{
    const Activity *first = a, *second = b;

    /* In steps, or the rows of `top` would keep changing places. */
    int more = (int)(4 * waiting_share(second) + 0.6) - (int)(4 * waiting_share(first) + 0.6);
    return more ?: strcmp(first->name, second->name) ?: strcmp(first->user, second->user);
}

/* Whoever asks for the status has a connection too, and usually no job. */
static bool is_at_work(const Activity *activity)
{
    return activity->totals.requests + served(&activity->totals) + activity->totals.uploaded + activity->waited > 0 ||
           json_object_get(activity->job, "gpus") ||
           (json_is_true(json_object_get(activity->job, "running")) && !streq(activity->name, LABEL_NONE));
}

/* Pads by characters, which most scripts show one to a column. */
static void append_cell(Buffer *out, const char *text, size_t width)
{
    size_t start = out->size, characters = 0;

    buffer_append_escaped(out, text);
    for (size_t i = start; i < out->size; i++)
        characters += ((unsigned char)out->data[i] & 0xc0) != 0x80;
    buffer_printf(out, "%*s", (int)(width - MIN(characters, width) + 1), "");
}

/* The mean of its GPUs. */
static Figure gpu_use(const Table *table, const Activity *activity)
{
    const json_t *number;
    double sum = 0, count = 0;
    size_t index;
    Figure figure = {"-"};

    json_array_foreach (json_object_get(activity->job, "gpus"), index, number) {
        const json_t *gpu = json_array_get(table->gpus, (size_t)json_integer_value(number));

        sum += number_in(gpu, "percent");
        count += json_object_get(gpu, "percent") != NULL;
    }
    if (count > 0)
        snprintf(figure.text, sizeof(figure.text), "%.0f%%", sum / count);
    return figure;
}

static void format_head(const Table *table)
{
    buffer_printf(table->out, "\n%-*s %-*s %8s %6s %8s ", NAME_WIDTH, "JOB", USER_WIDTH, "USER",
                  table->is_rate ? "READ/s" : "READ", "CACHED", table->is_rate ? "UPLOAD/s" : "UPLOADED");
    if (table->gpus)
        buffer_append_text(table->out, " GPU ");
    buffer_append_text(table->out, table->is_rate ? " WAITING\n" : "    TIME   WAITED\n");
}

static void format_job(const Table *table, const Activity *activity)
{
    const Totals *totals = &activity->totals;
    double seconds = table->is_rate ? activity->seconds : 1, share = waiting_share(activity);
    bool is_waiting = share >= WAITING_SHARE_MIN;
    const char *begin = is_waiting && table->has_colour ? RED : "", *end = *begin ? PLAIN : "";
    Buffer *out = table->out;

    if (strlen(activity->name) > NAME_WIDTH) {
        buffer_append_escaped(out, activity->name);
        buffer_append_char(out, '\n');
    }
    append_cell(out, strlen(activity->name) > NAME_WIDTH ? "" : activity->name, NAME_WIDTH);
    append_cell(out, activity->user, USER_WIDTH);
    buffer_printf(out, "%8s %6s %8s ", figure_bytes(served(totals) / seconds).text,
                  figure_percent(served(totals) - totals->gcs, served(totals)).text,
                  figure_bytes(totals->uploaded / seconds).text);
    if (table->gpus)
        buffer_printf(out, "%4s ", gpu_use(table, activity).text);
    if (table->is_rate)
        buffer_printf(out, "%s%4.0f%% [%-*.*s]%s\n", begin, 100 * share, BAR_WIDTH, (int)(BAR_WIDTH * share + 0.5),
                      "||||||||||", end);
    else
        buffer_printf(out, "%8s %8s\n", figure_seconds(activity->seconds).text, figure_seconds(activity->waited).text);

    if (is_waiting) {
        buffer_printf(out, "  %s%s ", begin, table->is_rate ? "waits" : "waited");
        activity_append_cause(activity, out);
        buffer_printf(out, "%s\n", end);
    }
}

static void format_gpus(const Table *table)
{
    const json_t *gpu;
    size_t index, count = json_array_size(table->gpus);

    json_array_foreach (table->gpus, index, gpu) {
        if (index % GPUS_IN_A_LINE == 0)
            buffer_printf(table->out, "%-10s", index == 0 ? "GPUs" : "");
        if (json_object_get(gpu, "percent"))
            buffer_printf(table->out, "%3zu:%3.0f%%", index, number_in(gpu, "percent"));
        else
            buffer_printf(table->out, "%3zu:%4s", index, "-");
        if (index + 1 == count || (index + 1) % GPUS_IN_A_LINE == 0)
            buffer_append_char(table->out, '\n');
    }
}

void job_table_format(const json_t *status, const json_t *earlier, double seconds, const Layout *layout, Buffer *out)
{
    const json_t *jobs = json_object_get(status, "jobs"), *gpus = json_object_get(status, "gpus"), *job;
    Table table = {json_array_size(gpus) > 0 ? gpus : NULL, earlier, layout->has_colour, out};
    _cleanup_free_ Activity *activities = xcalloc(json_array_size(jobs) + 1, sizeof(Activity));
    size_t index, count = 0;

    json_array_foreach (jobs, index, job) {
        activities[count] = activity_of(job, earlier, seconds);
        count += is_at_work(&activities[count]);
    }
    qsort(activities, count, sizeof(Activity), most_waiting_first);

    format_gpus(&table);
    if (count == 0)
        return;
    format_head(&table);
    for (size_t i = 0; i < MIN(count, layout->most_jobs); i++)
        format_job(&table, &activities[i]);
    if (count > layout->most_jobs)
        buffer_printf(out, "and %zu more\n", count - layout->most_jobs);
}
