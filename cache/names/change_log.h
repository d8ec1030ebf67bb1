/* The latest names whose trust has ended early, for mounts, which repeat the daemon's answers. Thread-safe.
 *
 * A name is logged only once the cache has stopped giving its old answer. */
#pragma once
#include "base/buffer.h"
#include "base/name_hash.h"

typedef struct ChangeLog ChangeLog;

ChangeLog *change_log_new(void); /* One allocation. */

/* Takes a name_hash(), or ALL_NAMES. */
void change_log_add(ChangeLog *log, uint64_t change);

/* Bytes that were served may have been damaged, and are served no longer. */
void change_log_note_damage(ChangeLog *log);

/* Appends the next cursor, the damage mark and the changes since this cursor, a line each. A cursor that is too old, or
 * is from another run, gets ALL_NAMES. */
void change_log_format(ChangeLog *log, uint64_t cursor, Buffer *out);
