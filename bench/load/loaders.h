/* Readers that may be slow, hang up or fail, as a job's loaders do. They are polled, so their latencies are coarse. */
#pragma once
#include "bench/load/reader.h"

/* Each reader consumes at most `pace` bytes per second; 0 is no limit. Returns the time that the workload took. */
nsec_t loaders_run(Workload *workload, uint16_t port, SSL_CTX *tls_context, uint64_t pace, nsec_t time_limit);
