/* Passes a call on to GCS, byte for byte, and GCS's messages and status back. Each direction goes on only as the other
 * side takes its bytes, so a call holds a window or two however large its messages are. */
#pragma once
#include "daemon/grpc/call.h"

/* All that the client has sent must still be in the stream. */
void relay_start(RpcCall *call);
