/* One worker's HTTP/2 connections to GCS, at the host and port of the upstream setting. None is made until needed. */
#pragma once
#include "daemon/grpc/http2.h"
#include "daemon/service/service.h"

typedef struct Channels Channels;

Channels *channels_new(Worker *worker, Http2 *http2);
void channels_close(Channels *channels);
/* Once closed. If a token is still awaited, runs the loop until the credentials, which must be stopped, let go. */
void channels_free(Channels *channels);

/* Adds the pseudo-headers of a call. */
void channels_begin_headers(const Channels *channels, const char *path, Headers *headers);

/* A link that takes another stream, although it may not be connected yet. */
Http2Link *channels_choose(Channels *channels);

/* A wait for the daemon's token that, unlike the credentials' own, can be withdrawn. A zeroed one is not waiting. */
typedef struct TokenWaiter {
    Stream *stream; /* To wake. */
    LIST_ENTRY(TokenWaiter) entry;
} TokenWaiter;

/* Returns as credentials_get() does. */
int channels_get_token(Channels *channels, TokenWaiter *waiter, Stream *stream, char **ret);
void token_waiter_withdraw(TokenWaiter *waiter);
