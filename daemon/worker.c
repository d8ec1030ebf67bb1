#include "daemon/worker.h"

#include "base/log.h"
#include "base/thread.h"
#include "upstream/gcs_origin.h"
#include "daemon/http/handlers/route.h"
#include "daemon/http/server.h"
#include "upstream/upstream.h"

int worker_prepare(Worker *worker, Service *service, size_t number)
{
    const Settings *settings = service->settings;

    *worker = (Worker){
        .service = service, .number = number, .ledger = usage_ledger(service->usage, number), .loop = loop_new()};
    worker->upstream =
        upstream_new(worker->loop, &(UpstreamOptions){settings->upstream, settings->ca_file, service->credentials,
                                                      settings->stall_timeout, settings->hedge});
    worker->origin = gcs_origin_new(worker->upstream, &service->buffers);

    int r = lane_new(service->cache, number, worker->loop, worker->origin, &worker->lane);
    if (r < 0) {
        log_error("io-engine: cannot use io_uring: %s; choose auto or threads", strerror(-r));
        return r;
    }

    worker->server = server_new(worker, route_request);
    if (!worker->server) {
        log_error("cannot start an HTTP server: %s", strerror(errno));
        return -EIO;
    }
    return 0;
}

static void *run(void *context)
{
    Worker *worker = context;

    while (!worker->is_stopping)
        loop_run_once(worker->loop, server_run(worker->server));
    return NULL;
}

void worker_start(Worker *worker)
{
    worker->thread = thread_start("worker", run, worker);
}

static void drain(Task *task)
{
    server_drain(CONTAINER_OF(task, Worker, drain)->server);
}

void worker_drain(Worker *worker)
{
    loop_post(worker->loop, &worker->drain, drain);
}

static void abandon(Task *task)
{
    Worker *worker = CONTAINER_OF(task, Worker, abandon);

    upstream_cancel(worker->upstream);
    server_cut_connections(worker->server);
}

void worker_abandon(Worker *worker)
{
    loop_post(worker->loop, &worker->abandon, abandon);
}

static void stop(Task *task)
{
    CONTAINER_OF(task, Worker, stop)->is_stopping = true;
}

void worker_stop(Worker *worker)
{
    loop_post(worker->loop, &worker->stop, stop);
    pthread_join(worker->thread, NULL);
}

void worker_release(Worker *worker)
{
    if (!worker->loop)
        return;
    server_free(worker->server);
    upstream_free(worker->upstream);
    gcs_origin_free(worker->origin);
    lane_free(worker->lane);
    loop_free(worker->loop);
}
