/* `run --warm`: a warm that starts with a job, and can neither hold it up nor fail it. */
#pragma once
#include "base/buffer.h"
#include "daemon/settings/kinds.h"

/* A prefix or glob, which is added to a Buffer of sources. */
extern const Kind kind_warm_url;

/* Has the daemon warm the sources, if there are any. Logs a warning if it does not. */
void warm_with_job(const char *url, const Buffer *sources);
