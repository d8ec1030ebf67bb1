/* One peer's read, from its question to its last frame: policy, hot stripes, and the bytes onto the link. */
#pragma once
#include "cache/read/peer_reader.h"
#include "daemon/peer/hot_stripes.h"
#include "daemon/service/service.h"
#include "upstream/peer/link.h"

typedef struct ServedRead ServedRead;

typedef enum ServeResult {
    SERVE_ENDED,        /* Its last frame is sent or queued. */
    SERVE_AWAITS_CACHE, /* The waiter will be posted. */
    SERVE_AWAITS_LINK,
    SERVE_HAS_MORE, /* It has let the loop's other work have a turn. */
    SERVE_BROKEN,   /* The connection must be closed. */
} ServeResult;

ServedRead *served_read_new(Worker *worker, HotStripes *hot_stripes, const PeerQuestion *question);
ServedRead *served_read_free(ServedRead *read); /* Not while it awaits the cache. Accepts NULL; returns NULL. */

ServeResult served_read_step(ServedRead *read, Link *link, Task *waiter);
void served_read_promote(ServedRead *read);

/* Whether another frame may go onto the link, and whether the wait is for GCS. */
bool served_read_is_between_frames(const ServedRead *read);
bool served_read_awaits_origin(const ServedRead *read);
