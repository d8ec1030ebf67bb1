/* A worker: one thread whose loop drives its own HTTP server, upstream connections and disk queue. */
#pragma once
#include "base/budget.h"
#include "cache/cache.h"
#include "daemon/settings/settings.h"
#include "upstream/credentials.h"

/* What all workers share. */
typedef struct Service {
    const Settings *settings;
    Credentials *credentials;
    Cache *cache;
    struct Uploader *uploader;
    struct Warmer *warmer;
    Budget buffers; /* For every buffer whose size or number clients decide. */
    struct UploadSessions *upload_sessions;
    struct Usage *usage;
    struct AccessLog *access_log; /* Or NULL. */
    nsec_t started_at;
} Service;

typedef struct Worker {
    Service *service;
    size_t number;
    struct Ledger *ledger;
    Loop *loop;
    struct Upstream *upstream;
    Origin *origin;
    Lane *lane;
    struct Server *server;
    pthread_t thread;
    Task drain, abandon, stop;
    bool is_stopping;
} Worker;

/* Logs why it fails. */
int worker_prepare(Worker *worker, Service *service, size_t number);
void worker_start(Worker *worker);   /* Once all are prepared. */
void worker_release(Worker *worker); /* Once all are stopped, or none was started. Accepts a zeroed one. */

/* Stopping takes three steps, each for all workers before the next. */
void worker_drain(Worker *worker);   /* Connections close after their present request. */
void worker_abandon(Worker *worker); /* What is still under way fails. */
void worker_stop(Worker *worker);    /* Once the cache is idle. */
