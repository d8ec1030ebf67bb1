/* Counters and gauges. Each thread counts on its own, and reading sums the threads. */
#pragma once
#include "base/buffer.h"

/* name, type, help: yields the enum, /_gcscache/metrics and docs/metrics.md. */
#define METRICS(X)                                                                                                    \
    X(requests_total, COUNTER, "Requests received from clients")                                                      \
    X(grpc_requests_total, COUNTER, "gRPC calls, which the other counters of requests include")                       \
    X(requests_active, GAUGE, "Requests being served")                                                                \
    X(requests_forwarded_total, COUNTER, "Requests passed to GCS without using the cache")                            \
    X(requests_refused_total, COUNTER, "Requests refused by a limit or an access setting")                            \
    X(requests_failed_total, COUNTER, "Responses with a 5xx status, the daemon's own or GCS's")                       \
    X(access_log_dropped_total, COUNTER, "Lines left out of the access log because it could not be written in time")  \
    X(connections_open, GAUGE, "Client connections")                                                                  \
    X(connections_refused_total, COUNTER, "Connections closed by allow-from or allow-user")                           \
    X(connections_tls_total, COUNTER, "Connections that spoke TLS while `tls` was off")                               \
    X(tls_handshakes_failed_total, COUNTER, "Handshakes that clients of `tls` broke off or got wrong")                \
    X(read_hits_total, COUNTER, "Object reads whose first bytes were cached")                                         \
    X(read_peer_hits_total, COUNTER, "Object reads whose first bytes came through a peer")                            \
    X(read_misses_total, COUNTER, "Object reads whose first bytes came from GCS")                                     \
    X(reads_coalesced_total, COUNTER, "Times that a request joined a look-up or fetch already under way")             \
    X(reads_cut_total, COUNTER, "Responses cut short because their bytes could not be had")                           \
    X(served_ram_bytes_total, COUNTER, "Bytes served that were in RAM")                                               \
    X(served_disk_bytes_total, COUNTER, "Bytes served that were read from disk")                                      \
    X(served_peer_bytes_total, COUNTER, "Bytes served that came through a peer")                                      \
    X(served_upstream_bytes_total, COUNTER, "Bytes served that were fetched from GCS")                                \
    X(served_zero_copy_bytes_total, COUNTER, "Bytes of served_ram_bytes_total that were sent without copying")        \
    X(lookups_total, COUNTER, "Times that GCS was asked about a name")                                                \
    X(lookups_discarded_total, COUNTER, "Look-ups not trusted because a write overtook them")                         \
    X(revalidation_listings_total, COUNTER, "Listing pages fetched to revalidate many names at once")                 \
    X(revalidation_vouchers_total, COUNTER, "Checks that the listing of a folder's owner answered")                   \
    X(sparse_fetches_total, COUNTER, "Small ranges fetched alone, without the rest of their block")                   \
    X(read_ahead_bytes_total, COUNTER, "Bytes fetched from GCS or a peer ahead of their readers")                     \
    X(read_ahead_unused_bytes_total, COUNTER, "Bytes fetched ahead that left RAM before any client read them")        \
    X(read_ahead_cancelled_total, COUNTER, "Fetches cancelled because their reader had left")                         \
    X(read_ahead_objects_total, COUNTER, "Objects fetched because their names came next in a series")                 \
    X(prefetch_objects_total, COUNTER, "Objects asked of GCS because a job was reading through their dataset")        \
    X(prefetch_bytes_total, COUNTER, "Bytes of those objects")                                                        \
    X(prefetch_used_objects_total, COUNTER, "Prefetched objects that a client then read")                             \
    X(prefetch_used_bytes_total, COUNTER, "Bytes of the prefetched objects that a client then read")                  \
    X(prefetch_listings_total, COUNTER, "Listing pages fetched to find and follow datasets")                          \
    X(prefetch_work_active, GAUGE, "Above 0 while datasets are being judged, listed or fetched")                      \
    X(answered_gets_total, COUNTER, "Reads and stats answered through the cache, hit or miss")                        \
    X(answered_listings_total, COUNTER, "Listing pages answered through the cache, hit or miss")                      \
    X(fetched_gets_total, COUNTER, "Reads and stats that the cache asked of GCS, without retries and hedges")         \
    X(fetched_listings_total, COUNTER, "Listing pages that the cache asked of GCS, without retries")                  \
    X(fetched_bytes_total, COUNTER, "Bytes of objects that the cache took from GCS")                                  \
    X(warm_jobs_active, GAUGE, "Warms under way, refills of pins and rules included")                                 \
    X(warm_fetched_bytes_total, COUNTER, "Bytes that warms asked of GCS")                                             \
    X(upstream_requests_total, COUNTER, "Requests sent to GCS, retries and hedges included")                          \
    X(upstream_requests_active, GAUGE, "Requests to GCS under way")                                                   \
    X(upstream_requests_queued, GAUGE, "Requests to GCS that wait for room on the link, or for a throttled bucket")   \
    X(upstream_stream_limit, GAUGE, "Streams that may fetch at once for nobody who is waiting")                       \
    X(upstream_throttled_total, COUNTER, "Reads of the cache that GCS answered with 429 or 503")                      \
    X(upstream_retries_total, COUNTER, "Requests to GCS repeated after a failure")                                    \
    X(upstream_hedges_total, COUNTER, "Second requests sent because the first was slow to answer")                    \
    X(upstream_received_bytes_total, COUNTER, "Body bytes received from GCS")                                         \
    X(upstream_checksum_errors_total, COUNTER, "Downloads that did not match the object's CRC32C")                    \
    X(peer_members, GAUGE, "Addresses in the list of peers")                                                          \
    X(peer_members_up, GAUGE, "Members that can be asked, this node included")                                        \
    X(peer_members_down, GAUGE, "Addresses that do not answer")                                                       \
    X(peer_members_refused, GAUGE, "Addresses with another identity, upstream or version, or this node's name")       \
    X(peer_list_hash, GAUGE, "A hash of the owners' names, on which all members should agree")                        \
    X(peer_requests_total, COUNTER, "Reads and stats asked of peers")                                                 \
    X(peer_requests_active, GAUGE, "Reads, stats and messages to peers under way")                                    \
    X(peer_answers_total, COUNTER, "Reads and stats that peers have answered")                                        \
    X(peer_answers_slow_total, COUNTER, "Those answers that took over 10 ms, as when the peer asked GCS")             \
    X(peer_received_bytes_total, COUNTER, "Bytes of objects received from peers")                                     \
    X(peer_relayed_total, COUNTER, "Reads that went to a relay because their stripe was hot")                         \
    X(peer_fallbacks_down_total, COUNTER, "Requests that went elsewhere because a peer was dead or silent")           \
    X(peer_fallbacks_slow_total, COUNTER, "Requests that went to GCS because a peer was slow")                        \
    X(peer_fallbacks_busy_total, COUNTER, "Requests that went to GCS because a peer had no memory free")              \
    X(peer_fallbacks_damaged_total, COUNTER, "Requests that went elsewhere because a peer's reply was damaged")       \
    X(peer_fallbacks_declined_total, COUNTER, "Requests that went to GCS because a peer could not or may not answer") \
    X(peer_notices_total, COUNTER, "Notices to peers that a name was written or an object is damaged")                \
    X(peer_served_requests_total, COUNTER, "Reads and stats that peers asked of this node")                           \
    X(peer_sent_bytes_total, COUNTER, "Bytes of objects sent to peers")                                               \
    X(peer_connections_refused_total, COUNTER, "Connections to the peer port that did not come from a member")        \
    X(uploads_parallel_total, COUNTER, "Uploads begun as parallel parts")                                             \
    X(upload_parts_total, COUNTER, "Parts of parallel uploads that GCS has taken")                                    \
    X(token_refreshes_total, COUNTER, "Access tokens obtained")                                                       \
    X(token_failures_total, COUNTER, "Failed attempts to obtain an access token")                                     \
    X(pool_bytes, GAUGE, "RAM held by blocks")                                                                        \
    X(zero_copy_bytes, GAUGE, "RAM held by hot data that is sent without copying")                                    \
    X(memory_waits_total, COUNTER, "Times that a read had to wait for RAM")                                           \
    X(disk_bytes, GAUGE, "Disk space in segments that hold data")                                                     \
    X(disk_pinned_bytes, GAUGE, "Disk space in pinned segments")                                                      \
    X(disk_unread_bytes, GAUGE, "Disk space in segments of uploads that nobody has read")                             \
    X(disk_prefetched_bytes, GAUGE, "Disk space in segments with prefetched objects that nobody has read")            \
    X(disk_copies_bytes, GAUGE, "Disk space in segments with copies of what other members own")                       \
    X(disk_read_bytes_total, COUNTER, "Bytes read from the cache disks")                                              \
    X(uploads_kept_total, COUNTER, "Forwarded uploads whose bytes were kept for later reads")                         \
    X(disk_written_bytes_total, COUNTER, "Bytes written to the cache disks")                                          \
    X(disk_write_queue_bytes, GAUGE, "Bytes waiting to be written")                                                   \
    X(disk_skipped_bytes_total, COUNTER, "Bytes not written because the disks were behind or failing")                \
    X(disk_evictions_total, COUNTER, "Segments evicted")                                                              \
    X(disk_errors_total, COUNTER, "Disk operations that failed or missed their deadline")                             \
    X(disk_checksum_errors_total, COUNTER, "Disk reads that returned damaged data")                                   \
    X(disks_degraded, GAUGE, "Cache disks that are out of service")                                                   \
    X(index_bytes, GAUGE, "Size of the index file")                                                                   \
    X(index_pending_changes, GAUGE, "Changes to the index that are not committed yet")                                \
    X(index_errors_total, COUNTER, "Damaged index records, and times that the index had to be discarded")

typedef enum Metric {
#define X(name, type, help) METRIC_##name,
    METRICS(X)
#undef X
    METRIC_COUNT
} Metric;

void metric_add_to(Metric metric, int64_t amount);
int64_t metric_read(Metric metric);

#define metric_add(name, amount) metric_add_to(METRIC_##name, (int64_t)(amount))
#define metric_subtract(name, amount) metric_add_to(METRIC_##name, -(int64_t)(amount))
#define metric_count(name) metric_add(name, 1)

/* In Prometheus's text format. */
void metrics_format(Buffer *out);

/* The table of the reference page, in Markdown. */
void metrics_format_reference(Buffer *out);
