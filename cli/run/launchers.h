/* Launchers: commands whose workers run on other nodes, or are not their children, and so miss what `run` sets up. */
#pragma once
#include "base/util.h"

/* Whether the command, which ends in NULL, may hand the job's variables to workers on other nodes. */
bool launcher_spans_nodes(char *const *command);

/* Logs what to write instead, if the command's workers would not reach the daemon. serves is for --serve. */
void launcher_warn(char *const *command, bool serves);
