/* A worker's thread: one loop that drives its front ends, its connections to GCS and its disk queue. */
#pragma once

#include "daemon/peer/node.h"
#include "daemon/service/front_end.h"
#include "daemon/service/service.h"

typedef enum Protocol {
    PROTOCOL_HTTP,
    PROTOCOL_GRPC,
    PROTOCOL_TLS, /* After those that it carries, so that it is cut after them. */
    PROTOCOL_COUNT,
} Protocol;

typedef struct WorkerThread {
    Worker worker;
    FrontEnd *front_ends[PROTOCOL_COUNT];

    pthread_t thread;
    Task drain, abandon, stop;
    bool is_stopping;
} WorkerThread;

/* Logs why it fails. */
int worker_prepare(WorkerThread *thread, Service *service, PeerNode *peers, size_t number);
void worker_start(WorkerThread *thread);   /* Once all are prepared. */
void worker_release(WorkerThread *thread); /* Once all are stopped, or none was started. Accepts a zeroed one. */

/* Of all its front ends. From any thread. */
size_t worker_count_connections(const WorkerThread *thread);
size_t worker_count_requests(const WorkerThread *thread);

/* Stopping takes three steps, each for all workers before the next. */
void worker_drain(WorkerThread *thread);   /* Connections close after their present request. */
void worker_abandon(WorkerThread *thread); /* What is still under way fails. */
void worker_stop(WorkerThread *thread);    /* Once the cache is idle. */
