/* The gRPC front end: GCS's gRPC API over HTTP/2, without TLS. Reads and stats go to the read service, and all that the
 * cache cannot answer is relayed. */
#pragma once
#include "daemon/service/front_end.h"
#include "daemon/service/service.h"

FrontEnd *grpc_server_new(Worker *worker);
