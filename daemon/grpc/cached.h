/* ReadObject, BidiReadObject and GetObject, answered through the read service. */
#pragma once
#include "daemon/grpc/call.h"

/* Returns false for any other method. A call that the cache turns out not to answer is relayed, untouched. */
bool cached_start(RpcCall *call);
