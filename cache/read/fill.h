/* Fetches a run of a known version from the origin.
 *
 * Blocks that cannot be had fail with -ESTALE if the version is gone, -EBADMSG if it is damaged, -EINTR if a guess gave
 * up early, or the origin's own error. */
#pragma once
#include "cache/read/run.h"

typedef enum FillKind {
    FILL_DEMANDED, /* A reader waits. Runs on its lane. */
    FILL_AHEAD,    /* A reader has asked for it, and will get there. Lanes take turns. */
    FILL_GUESSED,  /* Nobody has asked yet. Lanes take turns. */
    FILL_WARM,     /* The same, but it was ordered, and so is not read-ahead. */
} FillKind;

/* Takes the run over, and leaves the caller's empty. */
void fill_start(Lane *lane, Run *run, FillKind kind);
