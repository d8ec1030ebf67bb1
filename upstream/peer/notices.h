/* Notices: tells other members that what they have of a name is no longer good. One that is lost is not repeated.
 * They are sent from one loop, and may be asked for from any thread. */
#pragma once
#include "upstream/peer/client.h"

/* The body of both is the key. */
#define TOPIC_EXPIRE "expire"
#define TOPIC_DROP "drop"

typedef struct Notices Notices;
typedef struct NoticeWait NoticeWait;

Notices *notices_new(Loop *loop, PeerClient *client, Members *members);
/* Once the client is cancelled, and no other thread is left to ask. Runs the loop until all have ended. */
void notices_free(Notices *notices);

/* The name has been written. Goes to its owner and to the member that would stand in. */
void notices_send_expiry(Notices *notices, const char *key);

/* The object has failed its checksum. Goes to all, since any may have the damaged block. */
void notices_send_drop(Notices *notices, const char *key);

/* Calls back on that loop once the notices asked for so far have been taken, or are 100 ms old. Until then the wait
 * can be withdrawn, on that loop; which accepts NULL, and returns NULL. */
NoticeWait *notices_await(Notices *notices, Loop *loop, void (*done)(void *context), void *context);
NoticeWait *notices_withdraw(NoticeWait *wait);

bool notices_are_idle(const Notices *notices);
