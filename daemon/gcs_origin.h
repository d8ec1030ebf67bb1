/* The cache's origin, over HTTP: bytes by the XML API, stats and listings by the JSON API. */
#pragma once
#include "cache/origin.h"
#include "daemon/worker.h"
#include "upstream/upstream.h"

/* Replies that are held whole are charged to the service's buffers. */
Origin *gcs_origin_new(Upstream *upstream, Service *service);

/* Once every call is done. Accepts NULL. */
void gcs_origin_free(Origin *origin);
