/* Fetches a run of a known version from the origin. */
#pragma once
#include "cache/fetch/run.h"

/* Takes the run over, and leaves the caller's empty. A demand is fetched on this lane, and lanes take turns at the
 * rest. */
void fill_start(Lane *lane, Run *run, Priority priority);
