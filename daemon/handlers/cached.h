/* What the handlers that use the cache have in common: resolving a name, and answering when that fails. */
#pragma once
#include "cache/read/resolve.h"
#include "daemon/http/exchange.h"
#include "daemon/settings/settings.h"

/* Values of Cache-Status (RFC 9211). */
#define STATUS_HIT "gcscache; hit"
#define STATUS_CHECKED "gcscache; fwd=stale"
#define STATUS_MISS "gcscache; fwd=uri-miss"

typedef struct Cached {
    Exchange *exchange;
    Resolve resolve;
    Task waiter; /* Wakes the exchange. */
} Cached;

/* NULL if a rule keeps the key out of the cache. */
const Policy *cached_policy(const Exchange *exchange, const char *key);

/* For a request that names an object. */
Query cached_query(const Request *request, const Policy *policy, Want want);

void cached_begin(Cached *cached, Exchange *exchange, const Query *query);

/* Returns NULL if the handler must return at once: it has to wait, or the exchange is answered or handed over. */
const Version *cached_resolve(Cached *cached);

/* A condition is never failed on trust alone. Returns whether there is a fresher answer to resolve. */
bool cached_check_again(Cached *cached);

/* Whether the status is that of a failed condition, which a client such as TensorStore takes as current. */
bool cached_needs_check(const Cached *cached, int status);

const char *cached_status(const Cached *cached);

/* Answers or hands over, so the handler must return at once. */
void cached_fail(Cached *cached, int error);
