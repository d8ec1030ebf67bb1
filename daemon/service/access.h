/* Who may connect to the daemon, and by which name. Thread-safe: nothing here keeps state. */
#pragma once
#include "daemon/settings/settings.h"

/* Applies allow-from and allow-user to an accepted TCP socket; a local peer whose user cannot be found is refused.
 * On refusal, *ret_reason is one line for the log that names the peer and the fix, which the caller frees.
 * May ask the kernel through a netlink socket, which takes a descriptor but does not wait. */
bool access_allows_connection(const Settings *settings, bool personal_credentials, int fd, char **ret_reason);

/* Whether a Host header names the daemon. One that passes can follow "http://" in a URL, JSON or XML as it is.
 * NULL does not pass. */
bool access_allows_host(const Settings *settings, const char *host);

/* Whether a web page made the request, given its Origin and Sec-Fetch-Site headers (NULL if absent).
 * Sec-Fetch-Mode says nothing, since Node's fetch sends it too. */
bool access_is_from_web_page(const char *origin, const char *fetch_site);
