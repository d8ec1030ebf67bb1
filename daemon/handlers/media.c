#include "daemon/handlers/media.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cache/read/reader.h"
#include "daemon/handlers/cached.h"
#include "daemon/handlers/forward.h"
#include "protocol/media.h"

#define MOST_RESTARTS 3

typedef struct Media {
    Cached cached;
    MediaObject object;
    MediaAnswer answer;
    Reader reader;
    unsigned restarts;
} Media;

static void send_head(Media *media, const char *cache_status)
{
    Exchange *exchange = media->cached.exchange;

    media_emit_headers(exchange->request, &media->object, &media->answer, exchange_add_header, exchange);
    exchange_add_header(exchange, "Cache-Status", cache_status);
    exchange_send(exchange, media->answer.status);
}

static void send_without_bytes(Media *media)
{
    Exchange *exchange = media->cached.exchange;
    _cleanup_(buffer_clear) Buffer body = {0};

    media_append_error_body(exchange->request, &media->object, &media->answer, &body);
    if (media->answer.length > 0)
        exchange_body_stream(exchange, media->answer.length);
    else
        exchange_body_copy(exchange, body.data, body.size);
    send_head(media, cached_status(&media->cached));
}

/* Returns true with a reader begun, and false if respond() must return at once. */
static bool decide(Media *media)
{
    Exchange *exchange = media->cached.exchange;

    do {
        const Version *version = cached_resolve(&media->cached);
        if (!version)
            return false;

        const ObjectInfo *info = &version->info;
        media->object =
            (MediaObject){info->generation, info->metageneration, info->size, version->media.data, version->media.size};
        media->answer = media_decide(exchange->request, &media->object);
    } while (cached_needs_check(&media->cached, media->answer.status) && cached_check_again(&media->cached));

    if (media->answer.status == MEDIA_FORWARD) {
        forward_start(exchange);
        return false;
    }
    if (media->answer.length == 0 || exchange->request->is_head) {
        send_without_bytes(media);
        return false;
    }
    reader_begin(&media->reader, &media->cached.resolve, media->answer.offset, media->answer.length);
    return true;
}

static void release_shelf(void *shelf)
{
    shelf_unref(shelf);
}

static bool set_body(Media *media, const Plan *plan)
{
    Exchange *exchange = media->cached.exchange;

    switch (plan->kind) {
    case PLAN_COPY:
        exchange_body_copy(exchange, plan->pieces[0].iov_base, plan->pieces[0].iov_len);
        reader_end(&media->reader);
        break;
    case PLAN_PIECES:
        exchange_body_pieces(exchange, plan->pieces, plan->piece_count);
        break;
    case PLAN_STREAM:
        exchange_body_stream(exchange, media->answer.length);
        break;
    case PLAN_FILE:
        if (exchange_body_file(exchange, plan->file.fd, plan->file.file_offset, media->answer.length, release_shelf,
                               plan->file.shelf))
            break;
        shelf_unref(plan->file.shelf);
        media->reader.served[SOURCE_RAM] = 0;
        return false;
    }
    return true;
}

static void account_for_bytes(Media *media)
{
    static const Tier tiers[] = {[SOURCE_RAM] = TIER_RAM, [SOURCE_DISK] = TIER_DISK, [SOURCE_UPSTREAM] = TIER_UPSTREAM};
    uint64_t *served = media->reader.served;

    for (Source source = 0; source < ELEMENTSOF(tiers); source++)
        if (served[source] > 0) {
            exchange_note_served(media->cached.exchange, tiers[source], served[source]);
            served[source] = 0;
        }
}

static void send_bytes(Media *media, Source source)
{
    if (source == SOURCE_UPSTREAM) {
        metric_count(read_misses_total);
        send_head(media, STATUS_MISS);
    } else {
        metric_count(read_hits_total);
        send_head(media, media->cached.resolve.has_asked ? STATUS_CHECKED : STATUS_HIT);
    }
    account_for_bytes(media);
}

/* No headers have gone out, so a version that has vanished, or came damaged, can still be replaced.
 * An object of one block has been fetched again already. */
static bool may_restart(Media *media, int error)
{
    return (error == -ESTALE || (error == -EBADMSG && media->object.size > BLOCK_BYTES)) &&
           media->restarts++ < MOST_RESTARTS;
}

static void respond(Exchange *exchange)
{
    Media *media = exchange->state;
    Plan plan;

    while (media->reader.version || decide(media)) {
        int r = reader_plan(&media->reader, &media->cached.waiter, &plan);
        if (r == 0) {
            if (media->reader.awaits_disk)
                exchange_linger(exchange);
            return;
        }
        if (r > 0 && set_body(media, &plan)) {
            send_bytes(media, plan.source);
            return;
        }
        if (r > 0)
            continue;

        reader_end(&media->reader);
        if (!may_restart(media, r)) {
            cached_fail(&media->cached, r);
            return;
        }
        resolve_again(&media->cached.resolve);
    }
}

static ssize_t read_body(Exchange *exchange, char *buffer, size_t size)
{
    Media *media = exchange->state;

    ssize_t count = reader_read(&media->reader, buffer, size, &media->cached.waiter);
    account_for_bytes(media);
    if (count >= 0)
        return count;

    metric_count(reads_cut_total);
    log_warning_limited("cut a download of gs://%s: %s", exchange->request->key,
                        count == -ESTALE ? "the object was replaced or deleted" : strerror((int)-count));
    return BODY_CUT;
}

static void discard(Task *waiter)
{
    Media *media = CONTAINER_OF(waiter, Media, cached.waiter);

    reader_end(&media->reader);
    resolve_end(&media->cached.resolve);
    free(media);
}

static void finish(Exchange *exchange)
{
    Task *waiter = &((Media *)exchange->state)->cached.waiter;

    /* A wait cannot be cancelled, so its end cleans up after a client that has left. */
    if (exchange_is_waiting(exchange))
        waiter->run = discard;
    else
        discard(waiter);
}

static void describe_range(const Range *range, Query *query)
{
    query->is_suffix = range->kind == RANGE_SUFFIX;
    query->length = query->is_suffix ? range->suffix_length : UINT64_MAX;
    if (range->kind == RANGE_SPAN) {
        query->offset = range->first;
        query->length = MIN(range->last - range->first, UINT64_MAX - 1) + 1;
    }
}

void media_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .read = read_body, .finish = finish};
    const Request *request = exchange->request;
    const Policy *policy = cached_policy(exchange, request->key);

    if (!policy || request->range.kind == RANGE_SEVERAL) {
        forward_start(exchange);
        return;
    }

    Media *media = xmalloc(sizeof(Media));
    Query query = cached_query(request, policy, request->is_head ? WANT_HEAD : WANT_BYTES);
    describe_range(&request->range, &query);
    media->reader.version = NULL;
    media->restarts = 0;
    cached_begin(&media->cached, exchange, &query);
    exchange_hand_over(exchange, &handler, media);
}
