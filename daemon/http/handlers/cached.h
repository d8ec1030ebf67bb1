/* What the handlers that call the read service have in common. */
#pragma once

#include "daemon/http/exchange.h"
#include "daemon/service/read.h"

/* For a request that names an object. */
ReadRequest cached_request(Exchange *exchange, ReadKind kind);

/* A ReadClient's wake(), whose owner is the exchange. */
void cached_wake(void *exchange);

/* The ReadStatus for an HTTP status that a version has led to. */
ReadStatus cached_judgement(int http_status);

/* Returns true with a version. Otherwise respond() must return at once: the read waits, or the exchange has been
 * answered or handed over. */
bool cached_poll(Exchange *exchange, Read *read, ReadStatus *ret_status, ReadHead *ret_head);

/* Among the headers of a reply that has a version, if a mount has asked for it. */
void cached_add_lease(Exchange *exchange, const Read *read);
