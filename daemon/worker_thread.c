#include "daemon/worker_thread.h"

#include "base/log.h"
#include "base/thread.h"
#include "daemon/http/handlers/route.h"
#include "daemon/http/server.h"
#include "upstream/gcs_origin.h"
#include "upstream/upstream.h"

int worker_prepare(WorkerThread *thread, Service *service, PeerNode *peers, size_t number)
{
    const Settings *settings = service->settings;
    Worker *worker = &thread->worker;

    *worker = (Worker){.service = service, .loop = loop_new()};
    worker->accounting =
        (Accounting){settings, service->usage, usage_ledger(service->usage, number), service->access_log, number};
    worker->upstream =
        upstream_new(worker->loop, &(UpstreamOptions){settings->upstream, settings->ca_file, service->credentials,
                                                      settings->stall_timeout, settings->hedge, service->scheduler});
    worker->origin = gcs_origin_new(worker->upstream, &service->buffers);
    peer_node_attach(peers, worker);

    int r = cache_worker_new(service->cache, number, worker->loop, worker->origin, &worker->cache_worker);
    if (r < 0) {
        log_error("io-engine: cannot use io_uring: %s; choose auto or threads", strerror(-r));
        return r;
    }

    thread->http = http_server_new(worker, route_request);
    if (!thread->http) {
        log_error("cannot start an HTTP server: %s", strerror(errno));
        return -EIO;
    }
    return 0;
}

static void *run(void *context)
{
    WorkerThread *thread = context;

    while (!thread->is_stopping)
        loop_run_once(thread->worker.loop, thread->http->methods->run(thread->http));
    return NULL;
}

void worker_start(WorkerThread *thread)
{
    thread->thread = thread_start("worker", run, thread);
}

static void drain(Task *task)
{
    FrontEnd *http = CONTAINER_OF(task, WorkerThread, drain)->http;

    http->methods->drain(http);
}

void worker_drain(WorkerThread *thread)
{
    loop_post(thread->worker.loop, &thread->drain, drain);
}

static void abandon(Task *task)
{
    WorkerThread *thread = CONTAINER_OF(task, WorkerThread, abandon);

    upstream_cancel(thread->worker.upstream);
    thread->http->methods->cut(thread->http);
}

void worker_abandon(WorkerThread *thread)
{
    loop_post(thread->worker.loop, &thread->abandon, abandon);
}

static void stop(Task *task)
{
    CONTAINER_OF(task, WorkerThread, stop)->is_stopping = true;
}

void worker_stop(WorkerThread *thread)
{
    loop_post(thread->worker.loop, &thread->stop, stop);
    pthread_join(thread->thread, NULL);
}

void worker_release(WorkerThread *thread)
{
    Worker *worker = &thread->worker;

    if (!worker->loop)
        return;
    if (thread->http)
        thread->http->methods->free(thread->http);
    upstream_free(worker->upstream);
    gcs_origin_free(worker->origin);
    cache_worker_free(worker->cache_worker);
    loop_free(worker->loop);
}
