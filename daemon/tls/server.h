/* The TLS front end. It answers nothing itself: after the handshake it gives one end of a socket pair to the worker's
 * HTTP or gRPC front end, and decrypts and encrypts what passes through the other. */
#pragma once
#include "base/loop.h"
#include "daemon/service/front_end.h"
#include "daemon/tls/context.h"

/* context may be NULL, if it is never given a connection. */
FrontEnd *tls_server_new(Loop *loop, const TlsContext *context, FrontEnd *http, FrontEnd *grpc);
