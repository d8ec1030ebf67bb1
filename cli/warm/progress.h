/* Shows how far a warm has got, on standard error: a bar on a terminal, and otherwise a line now and then. */
#pragma once
#include <jansson.h>

#include "base/buffer.h"
#include "base/clock.h"

typedef struct Progress {
    bool is_terminal, has_bar;
    nsec_t started_at, sampled_at, shown_at;
    double sampled_bytes;
    double rate; /* Bytes a second, lately. */
} Progress;

void progress_begin(Progress *progress);
void progress_show(Progress *progress, const json_t *job);

/* Before anything else is printed. */
void progress_erase(Progress *progress);

/* "1.50 GiB of 20.0 GiB, 120 of 1,600 objects" */
void progress_append_amounts(Buffer *out, const json_t *job);
