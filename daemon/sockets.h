/* The listening sockets: those that systemd passes, which outlive a restart, and the rest of the `listen` setting. */
#pragma once
#include "daemon/settings/settings.h"

typedef ARRAY_OF(int) SocketList;

/* Logs why it fails. The sockets do not block, and the caller owns them and the array. */
int sockets_open(const Settings *settings, SocketList *ret);
int sockets_open_for_peers(const Settings *settings, SocketList *ret); /* The same for `peer-listen`. */
