#pragma once
#include "daemon/settings/settings.h"

/* Serves until SIGTERM or SIGINT. Returns the exit status. */
int daemon_serve(const Settings *settings);
