/* What `mount` and `run --mount` share. */
#pragma once
#include "mount/mount.h"

/* With the defaults for the rest. */
MountOptions mount_options(const char *daemon, const char *root, const char *directory);

/* From "gs://BUCKET[/PREFIX]" to MountOptions.root, which the caller frees. Returns NULL, or else what is wrong. */
const char *mount_root_parse(const char *url, char **ret);

/* MountOptions.daemon, within the daemon's URL. Logs why it returns NULL. */
const char *mount_daemon_of(const char *url);
