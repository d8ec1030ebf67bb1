/* The service: all that the daemon does for its clients, whichever protocol they speak. A front end calls it through
 * read.h, policy.h, mentions.h, write_bracket.h, upload/ and warm/, with the Worker on whose loop it runs. */
#pragma once

#include "base/budget.h"
#include "cache/cache.h"
#include "daemon/service/usage/account.h"
#include "daemon/settings/settings.h"
#include "upstream/credentials.h"

/* What all workers share. */
typedef struct Service {
    const Settings *settings;
    Credentials *credentials;
    struct Scheduler *scheduler;
    Cache *cache;
    struct Uploader *uploader;
    struct Warmer *warmer;
    struct Prefetcher *prefetcher;
    Budget buffers; /* For every buffer whose size or number clients decide. */
    struct UploadSessions *upload_sessions;
    struct Usage *usage;
    Jobs *jobs;
    struct JobPorts *job_ports;
    WaitSampler *wait_sampler;
    struct AccessLog *access_log; /* Or NULL. */
    struct TlsContext *tls;       /* Or NULL. */
    struct Members *members;      /* These three are NULL without peers. */
    struct Lister *lister;
    struct Notices *notices;
    nsec_t started_at;
} Service;

/* What one thread has to itself. Everything here runs on its loop. */
typedef struct Worker {
    Service *service;
    Loop *loop;
    struct Upstream *upstream;
    struct PeerClient *peer_client; /* NULL without peers. */
    Origin *origin;
    CacheWorker *cache_worker;
    Accounting accounting;
} Worker;
