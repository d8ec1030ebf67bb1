#include "daemon/http/handlers/jobs.h"

#include <jansson.h>
#include <stdio.h>

#include "daemon/service/identify.h"
#include "daemon/service/service.h"
#include "daemon/service/warm/offload.h"

#define NODES_MAX 1000000

typedef struct Naming {
    Exchange *exchange; /* NULL once the client has left. */
    JobPorts *ports;
    JobRegistration registration;
    Offload offload;
    int port;
    bool is_done;
} Naming;

static void respond(Exchange *exchange)
{
    const Naming *naming = exchange->state;
    Reply reply = {.status = 200};

    if (naming && !naming->is_done)
        return;

    const Requester *requester = &exchange_account(exchange)->requester;
    bool is_named = naming && naming->port >= 0;
    json_auto_t *answer =
        json_pack("{s:s, s:s, s:i}", "name", is_named ? naming->registration.run.name : requester->job->name, "user",
                  requester->job->user_name, "port", is_named ? naming->port : 0);
    _cleanup_free_ char *text = json_dumps(answer, JSON_ENSURE_ASCII);

    headers_add(&reply.headers, "Content-Type", "application/json");
    buffer_printf(&reply.body, "%s\n", text);
    exchange_send_reply(exchange, &reply);
}

static void register_job(Offload *offload)
{
    Naming *naming = CONTAINER_OF(offload, Naming, offload);

    naming->port = job_ports_register(naming->ports, &naming->registration);
}

static void on_registered(Offload *offload)
{
    Naming *naming = CONTAINER_OF(offload, Naming, offload);

    naming->is_done = true;
    if (naming->exchange)
        exchange_wake(naming->exchange);
    else
        free(naming);
}

static void finish(Exchange *exchange)
{
    Naming *naming = exchange->state;

    if (naming && !naming->is_done)
        naming->exchange = NULL;
    else
        free(naming);
}

/* 0 unless it is a number up to that. */
static uint64_t query_number(const Request *request, const char *name, uint64_t most)
{
    uint64_t number;

    return parse_u64(request_query(request, name), &number) && number <= most ? number : 0;
}

/* Returns false for a job in another container that nothing tells from the rest. Also for one that has called at an
 * address other than loopback: it may hand that to containers or nodes, which could not reach a port of its own. */
static bool read_registration(const Request *request, const Requester *requester, JobRegistration *ret)
{
    bool is_beside = address_is_loopback(&requester->peer) || requester->user != USER_UNKNOWN;

    *ret = (JobRegistration){.run = {.user = requester->user}, .is_unique = request_query(request, "unique")};
    snprintf(ret->run.name, sizeof(ret->run.name), "%s", request_query(request, "name"));
    ret->run.nodes = (unsigned)query_number(request, "nodes", NODES_MAX);
    if (is_beside && query_number(request, "pid_namespace", UINT64_MAX) == pid_namespace()) {
        ret->run.pid = (pid_t)query_number(request, "pid", INT32_MAX);
        return address_is_loopback(&requester->peer);
    }
    container_mark(requester, ret->mark);
    return *ret->mark;
}

void jobs_route_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .finish = finish};
    const char *name = request_query(exchange->request, "name");
    JobRegistration registration;

    if (name && !job_name_is_valid(name)) {
        exchange_send_error(exchange, 400, "A job's name must be " JOB_NAME_RULE ".");
    } else if (name && read_registration(exchange->request, &exchange_account(exchange)->requester, &registration)) {
        Naming *naming = xnew(Naming);

        *naming = (Naming){exchange, exchange->worker->service->job_ports, .registration = registration};
        offload_start(&naming->offload, exchange->worker->loop, register_job, on_registered);
        exchange_hand_over(exchange, &handler, naming);
    } else {
        exchange_hand_over(exchange, &handler, NULL);
    }
}
