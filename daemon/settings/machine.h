/* What the defaults depend on. */
#pragma once
#include "base/util.h"

#define DEBIAN_CA_FILE "/etc/ssl/certs/ca-certificates.crt"

/* RAM, or the cgroup's limit if that is lower. */
uint64_t machine_memory(void);

/* The CPUs that this process may run on. */
unsigned machine_cpus(void);

/* Whether this process can see a Local SSD of Compute Engine. */
bool machine_has_local_ssd(void);

/* Red Hat's bundle of certificate authorities, on a machine that has it and not Debian's; otherwise NULL. The archive's
 * libcurl knows only Debian's. The caller frees it. */
char *machine_ca_file(void);

/* The user's home directory, or NULL. The caller frees it. */
char *machine_home(void);

/* Ours, by the XDG base directory rules, or NULL for a user without a home. The caller frees it. */
char *machine_user_directory(const char *variable, const char *under_home);
