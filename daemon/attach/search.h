/* Finds the daemons of `run --serve` by their attach sockets, for a command in another terminal. */
#pragma once
#include "base/buffer.h"

/* Appends the addresses of this user's, separated by commas, and returns how many there are. */
size_t attach_find_daemons(Buffer *addresses);
