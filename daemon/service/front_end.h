/* A front end: one worker's server for one protocol. It owns its clients' sockets, and answers them by calling the
 * service. daemon/http/ is one. Another gets a folder beside it, and a place in WorkerThread. The acceptor, which peeks
 * at each connection's first bytes, chooses between them. What the cache cannot answer, each relays in its own
 * protocol. */
#pragma once

#include "base/clock.h"
#include "daemon/service/usage/account.h"

typedef struct FrontEnd FrontEnd;

typedef struct FrontEndMethods {
    /* Takes over a socket, and the requester's reference. From any thread. */
    void (*adopt)(FrontEnd *front_end, int fd, const Requester *requester);
    /* Called after every turn of the loop. Returns how long the next one may sleep. */
    nsec_t (*run)(FrontEnd *front_end);
    /* From now on, connections close after their present request. */
    void (*drain)(FrontEnd *front_end);
    /* Breaks every connection off. */
    void (*cut)(FrontEnd *front_end);
    /* Once every connection is closed. */
    void (*free)(FrontEnd *front_end);
} FrontEndMethods;

/* Embedded in the server. Any thread may read its load. */
struct FrontEnd {
    const FrontEndMethods *methods;
    _Atomic size_t connections; /* Open, or on their way here. */
    _Atomic size_t requests;
};
