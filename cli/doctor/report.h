/* What `doctor` finds, printed as it is found. */
#pragma once
#include "base/buffer.h"

typedef enum Severity {
    SEVERITY_OK,
    SEVERITY_NOTE,    /* Worth knowing, and may be intended. */
    SEVERITY_WARNING, /* Costs speed or money, or makes only some jobs fail. */
    SEVERITY_PROBLEM, /* Jobs will fail or stall. */
    SEVERITY_COUNT
} Severity;

typedef struct Report {
    unsigned counts[SEVERITY_COUNT];
    bool has_failed; /* The output could not be written. */
} Report;

/* Control characters in the finding are escaped. The remedy is NULL only where all is well. */
void report_add(Report *report, Severity severity, const char *remedy, const char *format, ...) _printf_(4, 5);

#define report_ok(report, ...) report_add(report, SEVERITY_OK, NULL, __VA_ARGS__)

/* Prints the totals, and returns the exit status. */
int report_finish(Report *report);
