/* The access log: one JSON object a line for each request. It has no query and no header, so it holds no secret.
 *
 * Workers queue their lines, and a thread of its own writes them. If that falls behind, lines are dropped and counted.
 */
#pragma once
#include "daemon/service/usage/account.h"

typedef struct AccessLog AccessLog;

/* The path, which must outlive the log, is "-" for standard output. Logs why it fails. */
int access_log_open(const char *path, size_t worker_count, AccessLog **ret);

/* Writes what is queued first. Accepts NULL. */
void access_log_close(AccessLog *log);

/* For a file that has been renamed. Accepts NULL. */
void access_log_reopen(AccessLog *log);

void access_log_add(AccessLog *log, size_t worker_number, const Account *account, bool is_complete);
