/* Greets each address that is due: a new one, one that is in doubt, and again and again one that is down. */
#pragma once
#include "upstream/peer/client.h"

typedef struct Greeter Greeter;

/* Runs on the client's loop. The callback runs there once the members are known, and whenever the owners have changed.
 */
Greeter *greeter_new(Loop *loop, PeerClient *client, Members *members, void (*on_owners)(void *context), void *context);
void greeter_free(Greeter *greeter); /* After the client. Accepts NULL. */
