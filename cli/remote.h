/* The daemon, as a command sees it. */
#pragma once
#include "base/clock.h"
#include "base/util.h"

/* Follows the reason why no daemon answers. */
#define REMOTE_ADVICE "; start one with systemctl start gcscache or gcscache serve, or name another with --daemon"

typedef enum RemoteState {
    REMOTE_UP,
    REMOTE_DOWN,    /* Or unwilling to serve this user. */
    REMOTE_FOREIGN, /* Something else answers at that address, such as an emulator. */
} RemoteState;

/* Turns "host:port" or a URL into "scheme://host:port", with no character that needs quoting. Returns NULL if it is
 * neither. The caller frees it. */
char *remote_url_parse(const char *text);

/* From --daemon (NULL if absent), else STORAGE_EMULATOR_HOST, else the default. Logs why it returns NULL. */
char *remote_configured(const char *flag);

/* The same, but if nothing names an address and the default is not in use, the daemon of this user's `run --serve`
 * jobs. That one ends with those jobs, so it must not be given to another. */
char *remote_find(const char *flag);

/* Whether a URL from remote_url_parse() names this machine by a loopback address. */
bool remote_is_local(const char *url);

/* Tries until the daemon is up or the time has passed, and at least once. With expire, up also means that it has
 * ended all earlier trust. Unless it is up, *ret_reason is a sentence for the log, which the caller frees. */
RemoteState remote_wait(const char *url, nsec_t patience, bool expire, char **ret_reason);
