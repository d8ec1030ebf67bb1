/* The jobs, and the GPUs if the status has them, as `status` and `top` show them. */
#pragma once
#include "cli/report.h"

/* Totals of all jobs; or, given an earlier status, the rates of those at work in the seconds since. Those that wait
 * most come first. Appends nothing if there is nothing to show. */
void job_table_format(const json_t *status, const json_t *earlier, double seconds, const Layout *layout, Buffer *out);
