/* The cache's origin, over HTTP: bytes by the XML API, stats and listings by the JSON API. */
#pragma once
#include "base/budget.h"
#include "cache/origin.h"
#include "upstream/upstream.h"

/* Replies that are held whole are charged to the budget. */
Origin *gcs_origin_new(Upstream *upstream, Budget *buffers);

/* Once every call is done. Accepts NULL. */
void gcs_origin_free(Origin *origin);
