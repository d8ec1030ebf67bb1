/* What the files of this directory share, and nobody else needs. */
#pragma once
#include <curl/curl.h>

#include "upstream/hedge.h"
#include "upstream/transfer.h"

typedef TAILQ_HEAD(TransferList, Transfer) TransferList;

struct Upstream {
    Loop *loop;
    UpstreamOptions options;
    const char *path_prefix; /* Of the URL; mostly empty. */
    bool is_cancelled;

    CURLM *multi;
    CURLSH *tls_sessions;
    Timer curl_timer;
    size_t running_count;
    size_t descriptor_limit;     /* Of the process. */
    LIST_HEAD(, Socket) sockets; /* Those that libcurl waits for. */
    int hangups; /* An epoll of every socket, which is ready while GCS has closed one that libcurl still has. */

    TransferList transfers;
    Task token_waiter; /* One for all the transfers, since it cannot be withdrawn. */
    bool awaits_token;

    LIST_HEAD(, Dial) dials;
    Hedging hedging;
};

/* A handle that can reach the upstream and nothing else. */
CURL *upstream_make_handle(Upstream *upstream);

/* Neither may be called from within libcurl. */
void upstream_add_handle(Upstream *upstream, CURL *easy);
void upstream_remove_handle(Upstream *upstream, CURL *easy);

/* While paused, nothing is read from the handle's socket. May be called from within libcurl. */
void upstream_set_paused(Upstream *upstream, const CURL *easy, bool is_paused);

/* Then a request that cannot be repeated needs a new one. */
bool upstream_may_reuse_closed_connection(Upstream *upstream);

void dial_conclude(Upstream *upstream, const CURL *easy, CURLcode result);

bool transfer_is_paused(const Transfer *transfer);
void transfer_conclude(Transfer *transfer, CURLcode result);
void transfers_cancel(Upstream *upstream);
void transfers_free(Upstream *upstream);
