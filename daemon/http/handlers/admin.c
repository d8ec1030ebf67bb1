#include "daemon/http/handlers/admin.h"

#include "base/metrics.h"
#include "daemon/http/handlers/checkup.h"
#include "daemon/http/handlers/group.h"
#include "daemon/http/handlers/jobs.h"
#include "daemon/http/handlers/status.h"
#include "daemon/http/handlers/warm.h"
#include "daemon/service/service.h"
#include "daemon/service/usage/exposition.h"
#include "daemon/tls/context.h"
#include "protocol/lease.h"

typedef struct OwnRoute {
    const char *path;
    const char *method;
    void (*answer)(const Service *service, Reply *reply);
    void (*start)(Exchange *exchange); /* Instead, for a route that may have to wait. */
} OwnRoute;

static void answer_health(const Service *service, Reply *reply)
{
    headers_add(&reply->headers, "Content-Type", "text/plain; charset=utf-8");
    buffer_append_text(&reply->body, "ok\n");
}

static void answer_metrics(const Service *service, Reply *reply)
{
    headers_add(&reply->headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    metrics_format(&reply->body);
    usage_format_metrics(service->usage, service->jobs, &reply->body);
}

static void answer_certificate(const Service *service, Reply *reply)
{
    reply->status = service->tls ? 200 : 404;
    headers_add(&reply->headers, "Content-Type", "text/plain; charset=utf-8");
    buffer_append_text(&reply->body, service->tls ? service->tls->certificate : "The setting tls is off.\n");
}

static void answer_expire(const Service *service, Reply *reply)
{
    cache_expire(service->cache);
    reply->status = 204;
}

static void send_changes(Exchange *exchange)
{
    Reply reply = {.status = 200};
    uint64_t cursor = 0;

    parse_u64(request_query(exchange->request, "after"), &cursor);
    cache_format_changes(exchange->worker->service->cache, cursor, &reply.body);
    exchange_send_reply(exchange, &reply);
}

static const OwnRoute routes[] = {
    {"status", "GET", .start = status_start},
    {"healthz", "GET", .answer = answer_health},
    {"metrics", "GET", .answer = answer_metrics},
    {"checkup", "GET", .answer = checkup_answer},
    {"jobs", "POST", .start = jobs_route_start},
    {"expire", "POST", .answer = answer_expire},
    {CHANGES_ROUTE, "GET", .start = send_changes},
    {"group", "GET", .start = group_start},
    {"certificate", "GET", .answer = answer_certificate},
};

static void respond(Exchange *exchange)
{
    const Request *request = exchange->request;
    const OwnRoute *route = routes;
    Reply reply = {.status = 200};

    while (route < routes + ELEMENTSOF(routes) && !streq(route->path, request->own_path))
        route++;
    if (route == routes + ELEMENTSOF(routes))
        reply_error(request, 404, "gcscache has no such route.", &reply);
    else if (!streq(request->is_head ? "GET" : request->method, route->method)) {
        reply_error(request, 405, "This route of gcscache takes another method.", &reply);
        headers_add(&reply.headers, "Allow", route->method);
    } else if (route->start) {
        route->start(exchange);
        return;
    } else
        route->answer(exchange->worker->service, &reply);
    exchange_send_reply(exchange, &reply);
}

void admin_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond};

    if (warm_start(exchange))
        return;
    exchange_hand_over(exchange, &handler, NULL);
}
