#include "daemon/http/handlers/route.h"

#include "base/metrics.h"
#include "daemon/http/handlers/admin.h"
#include "daemon/http/handlers/forward.h"
#include "daemon/http/handlers/listing.h"
#include "daemon/http/handlers/media.h"
#include "daemon/http/handlers/parallel_upload.h"
#include "daemon/http/handlers/stat.h"
#include "daemon/service/access.h"
#include "daemon/service/policy.h"
#include "daemon/service/service.h"
#include "protocol/framing.h"

static const Refusal *find_refusal(const Exchange *exchange)
{
    static const Refusal no_host = {400, "The request has no Host header."};
    static const Refusal wrong_host = {403, "gcscache does not answer to that host name. Add it to allow-host."};
    static const Refusal web_page = {403, "gcscache does not serve web pages."};
    const Request *request = exchange->request;
    const Refusal *refusal = framing_check(request);

    if (refusal)
        return refusal;
    if (!exchange->host)
        return &no_host;
    if (!access_allows_host(exchange->worker->service->settings, exchange->host))
        return &wrong_host;
    if (access_is_from_web_page(request_header(request, "Origin"), request_header(request, "Sec-Fetch-Site")))
        return &web_page;
    return NULL;
}

static bool has_body(const Request *request)
{
    const char *length = request_header(request, "Content-Length");

    return (length && !streq(length, "0")) || request_header(request, "Transfer-Encoding");
}

static bool may_use_cache(const Request *request)
{
    return request->kind != REQUEST_OTHER && !has_body(request) && policy_may_share(proof_of_request(request));
}

static void pass_on(Exchange *exchange)
{
    if (!parallel_upload_start(exchange))
        forward_start(exchange);
}

void route_request(Exchange *exchange)
{
    const Request *request = exchange->request;

    exchange->host = request_header(request, "Host");
    const Refusal *refusal = find_refusal(exchange);
    if (refusal) {
        metric_count(requests_refused_total);
        exchange_send_error(exchange, refusal->status, refusal->message);
    } else if (request->kind == REQUEST_OWN)
        admin_start(exchange);
    else if (!may_use_cache(request))
        pass_on(exchange);
    else if (request->kind == REQUEST_LISTING)
        listing_start(exchange);
    else if (request->kind == REQUEST_STAT)
        stat_start(exchange);
    else
        media_start(exchange);
}
