/* POST /_gcscache/jobs, by which `gcscache run` names its job. The reply has the name that the job's requests will
 * count under, and the port to send them to, or 0 for the present one. Without a name, it only asks. */
#pragma once
#include "daemon/http/exchange.h"

void jobs_route_start(Exchange *exchange);
