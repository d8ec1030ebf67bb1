/* Accepts connections, applies allow-from and allow-user, finds out whose each is, and hands it to the worker that
 * has fewest. SO_REUSEPORT would leave a third of eight workers idle with eight connections. */
#pragma once
#include "daemon/worker_thread.h"

typedef struct Acceptor Acceptor;

/* Binds the addresses, opens the service's job ports, and logs why it fails. Clients queue until acceptor_start(). */
int acceptor_open(Loop *loop, Service *service, Acceptor **ret);
void acceptor_start(Acceptor *acceptor, WorkerThread *workers, size_t worker_count);

/* Stops listening. Connections that have been accepted go to the workers. Accepts NULL. */
void acceptor_close(Acceptor *acceptor);
