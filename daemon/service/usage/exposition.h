/* The usage counters, and those of jobs, as Prometheus metrics. */
#pragma once
#include "base/buffer.h"
#include "daemon/service/usage/jobs.h"

void usage_format_metrics(const Usage *usage, Jobs *jobs, Buffer *out);

/* More rows for the table of metrics_format_reference(). */
void usage_format_reference(Buffer *out);
