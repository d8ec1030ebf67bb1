#include "daemon/handlers/admin.h"

#include <jansson.h>

#include "base/metrics.h"
#include "daemon/handlers/checkup.h"
#include "daemon/worker.h"

typedef struct OwnRoute {
    const char *path;
    const char *method;
    void (*answer)(const Service *service, Reply *reply);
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
}

static json_t *describe_disks(const Service *service)
{
    json_t *disks = json_array();

    for (size_t i = 0; i < service->settings->cache_dir.count; i++) {
        DiskStatus disk = cache_disk_status(service->cache, i);

        /* A path that is not UTF-8 is shown as null. */
        json_array_append_new(disks, json_pack("{s:o?, s:I, s:b}", "path", json_string(disk.path), "capacity_bytes",
                                               (json_int_t)disk.capacity, "degraded", disk.is_degraded));
    }
    return disks;
}

static void answer_status(const Service *service, Reply *reply)
{
    json_auto_t *status = json_object();

    json_object_set_new(status, "version", json_string(GCSCACHE_VERSION));
    json_object_set_new(status, "uptime_seconds",
                        json_integer((json_int_t)((clock_now() - service->started_at) / SECOND)));
    json_object_set_new(status, "workers", json_integer(service->settings->workers));
    json_object_set_new(status, "memory_bytes", json_integer((json_int_t)service->settings->memory));
    json_object_set_new(status, "disks", describe_disks(service));

    _cleanup_free_ char *text = json_dumps(status, JSON_INDENT(2));
    headers_add(&reply->headers, "Content-Type", "application/json");
    buffer_printf(&reply->body, "%s\n", text);
}

static void answer_expire(const Service *service, Reply *reply)
{
    cache_expire(service->cache);
    reply->status = 204;
}

static const OwnRoute routes[] = {
    {"healthz", "GET", answer_health},  {"metrics", "GET", answer_metrics}, {"status", "GET", answer_status},
    {"checkup", "GET", checkup_answer}, {"expire", "POST", answer_expire},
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
    } else
        route->answer(exchange->worker->service, &reply);
    exchange_send_reply(exchange, &reply, NULL);
}

void admin_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond};

    exchange_hand_over(exchange, &handler, NULL);
}
