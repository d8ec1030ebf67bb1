/* A broadcast: one message to every other member of the group that is up, each of which replies with a JSON object.
 * Runs on one worker. */
#pragma once
#include <jansson.h>

#include "daemon/service/service.h"
#include "upstream/peer/members.h"

/* The caller zeroes it, fills in the first part, and keeps it and the body until done(). */
typedef struct Broadcast {
    Worker *worker;
    const char *topic;
    Slice body;

    /* Once for each other address. Without a reply, there is a fault. Both last for the call. */
    void (*replied)(struct Broadcast *broadcast, const Member *member, json_t *reply, const char *fault);
    void (*done)(struct Broadcast *broadcast); /* May free it. */

    Member *members;
    size_t count, next, under_way;
    bool is_stopping;
} Broadcast;

/* The callbacks may run inside this call. */
void broadcast_start(Broadcast *broadcast);
