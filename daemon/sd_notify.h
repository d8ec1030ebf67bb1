/* What the daemon owes to systemd. Without it, all of this does nothing. For the main thread only. */
#pragma once
#include "daemon/worker_thread.h"

typedef struct SystemdNotifier SystemdNotifier;

/* Reports that the daemon is ready, and feeds the watchdog for as long as every worker's loop turns. */
SystemdNotifier *notifier_start(Loop *loop, WorkerThread *workers, size_t worker_count);

/* Reports that the daemon is stopping. */
void notifier_stop(SystemdNotifier *notifier);

/* Once the workers have stopped. */
void notifier_free(SystemdNotifier *notifier);
