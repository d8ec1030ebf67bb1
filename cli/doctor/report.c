#include "cli/doctor/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/format.h"

#define LABEL_WIDTH 9
#define LINE_WIDTH 100

/* With the space before it. A `command` counts as one word, so that it can be copied. */
static size_t word_length(const char *text)
{
    const char *closing = startswith(text, " `") ? strchr(text + 2, '`') : NULL;
    size_t length = closing ? (size_t)(closing - text) : 1;

    return length + strcspn(text + length, " ");
}

static void append_wrapped(Buffer *out, const char *label, const char *text)
{
    size_t column = LABEL_WIDTH, width = MIN(terminal_columns(STDOUT_FILENO, LINE_WIDTH), LINE_WIDTH);

    buffer_printf(out, "%-*s", LABEL_WIDTH, label);
    while (*text) {
        size_t length = word_length(text);

        if (*text == ' ' && column + length > width) {
            buffer_printf(out, "\n%*s", LABEL_WIDTH, "");
            column = LABEL_WIDTH;
            text++;
            length--;
        }
        buffer_append(out, text, length);
        column += length;
        text += length;
    }
    buffer_append_char(out, '\n');
}

static void print(Report *report, const Buffer *text)
{
    report->has_failed = report->has_failed || print_buffer(text) != EXIT_SUCCESS;
}

void report_add(Report *report, Severity severity, const char *remedy, const char *format, ...)
{
    static const char *const labels[SEVERITY_COUNT] = {"ok", "note", "warning", "PROBLEM"};
    _cleanup_(buffer_clear) Buffer escaped = {0}, out = {0};
    char finding[4096];
    va_list arguments;

    assert((severity == SEVERITY_OK) == !remedy);
    va_start(arguments, format);
    vsnprintf(finding, sizeof(finding), format, arguments);
    va_end(arguments);

    buffer_append_escaped(&escaped, finding);
    append_wrapped(&out, labels[severity], escaped.data);
    if (remedy)
        append_wrapped(&out, "      ->", remedy);
    report->counts[severity]++;
    print(report, &out);
}

int report_finish(Report *report)
{
    unsigned problems = report->counts[SEVERITY_PROBLEM], warnings = report->counts[SEVERITY_WARNING];
    _cleanup_(buffer_clear) Buffer out = {0};

    buffer_printf(&out, "\n%u problem%s, %u warning%s.\n", problems, problems == 1 ? "" : "s", warnings,
                  warnings == 1 ? "" : "s");
    print(report, &out);
    return problems > 0 || report->has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
