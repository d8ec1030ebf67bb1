/* The kernel's first request, in which it and the mount agree on what they can do. */
#pragma once
#include "mount/parts.h"

void on_init(void *mount, struct fuse_conn_info *connection);

/* Receives and answers it, before any other thread uses the session. */
int handshake(struct fuse_session *session);
