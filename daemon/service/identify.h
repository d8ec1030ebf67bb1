/* Finds out whose a connection is, once, when it has been accepted. For the main thread.
 *
 * The user is the owner of the other socket. The job is the one that has the port or the mark (job_ports.h), or else
 * is named after that socket's cgroup, or after its address if it is in another network namespace. */
#pragma once
#include "daemon/service/job_ports.h"
#include "daemon/service/usage/account.h"

typedef struct Identifier Identifier;

Identifier *identifier_new(Jobs *jobs, JobPorts *ports);
void identifier_free(Identifier *identifier); /* Accepts NULL. */

Requester identify(Identifier *identifier, int fd, const SocketAddress *peer);

/* What tells the requester's container from others: its address if it is in another network namespace, or else its
 * cgroup. Empty if there is neither. */
void container_mark(const Requester *requester, char ret[CONTAINER_MARK_SIZE]);
