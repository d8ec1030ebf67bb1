#include "daemon/http/handlers/cached.h"

#include "daemon/http/handlers/forward.h"
#include "protocol/lease.h"
#include "protocol/limits.h"
#include "protocol/text.h"

ReadRequest cached_request(Exchange *exchange, ReadKind kind)
{
    const Request *request = exchange->request;

    return (ReadRequest){.kind = kind,
                         .account = exchange_account(exchange),
                         .bucket = request->bucket,
                         .key = request->key,
                         .project = request->billing_project,
                         .generation = request->generation,
                         .wants_lease = request_header(request, LEASE_HEADER),
                         .expects_all = request_header(request, READS_ALL_HEADER),
                         .range = request->range,
                         .full_projection = kind == READ_STAT && request->full_projection};
}

void cached_add_lease(Exchange *exchange, const Read *read)
{
    char milliseconds[DECIMAL_SIZE];

    if (!request_header(exchange->request, LEASE_HEADER))
        return;
    format_number(milliseconds, read_lease(read) / MILLISECOND);
    exchange_add_header(exchange, LEASE_HEADER, milliseconds);
}

void cached_wake(void *exchange)
{
    exchange_wake(exchange);
}

ReadStatus cached_judgement(int http_status)
{
    switch (http_status) {
    case 200:
    case 206:
        return READ_READY;
    case 304:
        return READ_NOT_MODIFIED;
    case 412:
        return READ_CONDITION_FAILED;
    case 416:
        return READ_BAD_RANGE;
    default:
        return READ_NOT_CACHEABLE;
    }
}

static void answer_failure(Exchange *exchange, ReadStatus status, Outcome outcome)
{
    static const Refusal failures[] = {
        [READ_NO_MEMORY] = {503, "gcscache has no memory free for this read."},
        [READ_UNAVAILABLE] = {503, "gcscache cannot get an answer from GCS. Its log has the cause."},
        [READ_STOPPING] = {503, "gcscache is stopping."},
        [READ_CORRUPT] = {502, "The bytes that GCS sent do not match the object's CRC32C."},
        [READ_QUARANTINED] = {409,
                              "A download of this object has just failed its CRC32C. Read it again from the start."},
    };
    Reply reply = {0};

    if (status == READ_NOT_FOUND)
        reply_not_found(exchange->request, &reply);
    else
        reply_error(exchange->request, failures[status].status, failures[status].message, &reply);
    exchange_set_outcome(exchange, outcome);
    exchange_send_reply(exchange, &reply);
}

bool cached_poll(Exchange *exchange, Read *read, ReadStatus *ret_status, ReadHead *ret_head)
{
    ReadStatus status = *ret_status = read_poll(read, ret_head);

    if (read_status_has_version(status))
        return true;

    /* A stat or a listing that is too large to hold can still be streamed. */
    bool can_be_streamed = status == READ_NO_MEMORY && exchange->request->kind != REQUEST_MEDIA;
    if (status == READ_DENIED || status == READ_NOT_CACHEABLE || can_be_streamed)
        forward_start(exchange);
    else if (status != READ_WAIT)
        answer_failure(exchange, status, ret_head->outcome);
    else if (ret_head->wait_is_short)
        exchange_linger(exchange);
    return false;
}
