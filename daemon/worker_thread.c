#include "daemon/worker_thread.h"

#include "base/log.h"
#include "base/thread.h"
#include "daemon/grpc/server.h"
#include "daemon/http/handlers/route.h"
#include "daemon/http/server.h"
#include "daemon/tls/server.h"
#include "upstream/gcs_origin.h"
#include "upstream/upstream.h"

int worker_prepare(WorkerThread *thread, Service *service, PeerNode *peers, size_t number)
{
    const Settings *settings = service->settings;
    Worker *worker = &thread->worker;

    *worker = (Worker){.service = service, .loop = loop_new()};
    worker->accounting = (Accounting){.settings = settings,
                                      .usage = service->usage,
                                      .ledger = usage_ledger(service->usage, number),
                                      .sampler = service->wait_sampler,
                                      .mount_readers = mount_readers_new(worker->loop, service->jobs),
                                      .log = service->access_log,
                                      .worker_number = number};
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

    thread->front_ends[PROTOCOL_GRPC] = grpc_server_new(worker);
    thread->front_ends[PROTOCOL_HTTP] = http_server_new(worker, route_request);
    if (!thread->front_ends[PROTOCOL_HTTP]) {
        log_error("cannot start an HTTP server: %s", strerror(errno));
        return -EIO;
    }
    thread->front_ends[PROTOCOL_TLS] = tls_server_new(worker->loop, service->tls, thread->front_ends[PROTOCOL_HTTP],
                                                      thread->front_ends[PROTOCOL_GRPC]);
    return 0;
}

size_t worker_count_connections(const WorkerThread *thread)
{
    size_t count = 0;

    for (Protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        count += thread->front_ends[protocol]->connections;
    return count;
}

size_t worker_count_requests(const WorkerThread *thread)
{
    size_t count = 0;

    for (Protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        count += thread->front_ends[protocol]->requests;
    return count;
}

static void *run(void *context)
{
    WorkerThread *thread = context;

    while (!thread->is_stopping) {
        nsec_t longest_wait = FOREVER;

        for (Protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
            nsec_t wait = thread->front_ends[protocol]->methods->run(thread->front_ends[protocol]);

            longest_wait = MIN(longest_wait, wait);
        }
        loop_run_once(thread->worker.loop, longest_wait);
    }
    return NULL;
}

void worker_start(WorkerThread *thread)
{
    thread->thread = thread_start("worker", run, thread);
}

static void drain(Task *task)
{
    WorkerThread *thread = CONTAINER_OF(task, WorkerThread, drain);

    for (Protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        thread->front_ends[protocol]->methods->drain(thread->front_ends[protocol]);
}

void worker_drain(WorkerThread *thread)
{
    loop_post(thread->worker.loop, &thread->drain, drain);
}

static void abandon(Task *task)
{
    WorkerThread *thread = CONTAINER_OF(task, WorkerThread, abandon);

    upstream_cancel(thread->worker.upstream);
    for (Protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        thread->front_ends[protocol]->methods->cut(thread->front_ends[protocol]);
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
    for (Protocol protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
        if (thread->front_ends[protocol])
            thread->front_ends[protocol]->methods->free(thread->front_ends[protocol]);
    mount_readers_free(worker->accounting.mount_readers);
    upstream_free(worker->upstream);
    gcs_origin_free(worker->origin);
    cache_worker_free(worker->cache_worker);
    loop_free(worker->loop);
}
