#include "daemon/peer/served_read.h"

#include "base/metrics.h"
#include "daemon/service/dataset/prefetcher.h"
#include "daemon/service/policy.h"

struct ServedRead {
    HotStripes *hot_stripes;
    Prefetcher *prefetcher; /* Until it has been told of this read; NULL if it is not to be. */
    PeerQuestion question;  /* With the key below. */
    bool is_allowed, is_answered;
    uint64_t unsent;          /* Of the answer's bytes. */
    uint32_t unsent_of_frame; /* Of those that the last FRAME_DATA has announced. */
    PeerReader reader;
    char key[];
};

static Query describe(const PeerQuestion *question, const Policy *policy)
{
    static const CallRoute routes[] = {[ROLE_OWNER] = CALL_ROUTE_AS_OWNER,
                                       [ROLE_HOT_OWNER] = CALL_ROUTE_AS_OWNER,
                                       [ROLE_RELAY] = CALL_ROUTE_ANY,
                                       [ROLE_CACHED_ONLY] = CALL_ROUTE_GCS};
    bool is_head = question->kind == CALL_HEAD && question->is_stat;

    return (Query){.want = question->kind == CALL_RESOURCE ? WANT_RESOURCE
                           : is_head                       ? WANT_HEAD
                                                           : WANT_BYTES,
                   .key = question->key,
                   .generation = question->generation,
                   .freshness.ttl = policy->metadata_ttl,
                   .priority = question->priority,
                   .offset = question->offset,
                   .length = question->length,
                   .is_also_stat = question->is_stat,
                   .full_projection = question->full_projection,
                   .route = routes[question->role],
                   .needs_no_check = question->needs_no_check};
}

ServedRead *served_read_new(Worker *worker, HotStripes *hot_stripes, const PeerQuestion *question)
{
    const Settings *settings = worker->service->settings;
    const Policy *policy = settings_policy(settings, question->key);
    _cleanup_free_ char *bucket = xstrndup(question->key, strcspn(question->key, "/"));
    size_t key_size = strlen(question->key) + 1;
    ServedRead *read = xcalloc(1, sizeof(ServedRead) + key_size);

    read->hot_stripes = hot_stripes;
    read->question = *question;
    read->question.key = memcpy(read->key, question->key, key_size);
    read->is_allowed = policy->cache && !policy_check(settings, bucket, INTENT_READ);
    if (policy_prefetches_datasets(policy) && question->role != ROLE_CACHED_ONLY &&
        question->priority != PRIORITY_BACKGROUND)
        read->prefetcher = worker->service->prefetcher;

    Query query = describe(&read->question, policy);
    peer_reader_begin(&read->reader, worker->cache_worker, &query,
                      &(PeerTerms){question->age_limit, question->lead_bytes, question->role == ROLE_CACHED_ONLY});
    metric_count(peer_served_requests_total);
    return read;
}

ServedRead *served_read_free(ServedRead *read)
{
    if (read)
        peer_reader_end(&read->reader);
    free(read);
    return NULL;
}

void served_read_promote(ServedRead *read)
{
    peer_reader_promote(&read->reader);
}

bool served_read_is_between_frames(const ServedRead *read)
{
    return read->unsent_of_frame == 0;
}

bool served_read_awaits_origin(const ServedRead *read)
{
    return peer_reader_awaits_origin(&read->reader);
}

static ServeResult refuse(ServedRead *read, Link *link, PeerRefusal refusal)
{
    if (!served_read_is_between_frames(read))
        return SERVE_BROKEN;
    link_put_frame(link, FRAME_REFUSAL, (Slice){&(uint8_t){refusal}, 1});
    return SERVE_ENDED;
}

/* For a step of the reader that has not returned 1. */
static ServeResult wait_or_refuse(ServedRead *read, Link *link, int r)
{
    return r == 0 ? SERVE_AWAITS_CACHE : refuse(read, link, r == ERROR_NO_MEMORY ? REFUSAL_BUSY : REFUSAL_DECLINED);
}

static bool is_too_hot(ServedRead *read, const Answer *answer)
{
    return read->question.role == ROLE_OWNER && answer->length > 0 &&
           !hot_stripes_promise(read->hot_stripes, read->key, answer->info.size, answer->offset, answer->length);
}

static void put_answer(ServedRead *read, Link *link, const Answer *answer)
{
    _cleanup_(buffer_clear) Buffer head = {0};

    answer_encode(answer, &head);
    link_put_frame(link, FRAME_ANSWER, (Slice){head.data, head.size});
    read->is_answered = true;
    read->unsent = answer->length;
}

static ServeResult send_piece(ServedRead *read, Link *link, Slice bytes)
{
    if (read->prefetcher)
        prefetcher_note_read(TAKE_PTR(read->prefetcher), read->reader.resolve.version, read->unsent,
                             peer_reader_is_miss(&read->reader));
    if (served_read_is_between_frames(read)) {
        _cleanup_(buffer_clear) Buffer head = {0};
        DataHead data = {.size = read->unsent_of_frame = bytes.size};

        peer_reader_checksums(&read->reader, data.chunk_crcs);
        data_head_encode(&data, &head);
        link_put_frame(link, FRAME_DATA, (Slice){head.data, head.size});
    }

    ssize_t count = link_send(link, bytes);
    if (count < 0)
        return SERVE_BROKEN;
    metric_add(peer_sent_bytes_total, count);
    peer_reader_advance(&read->reader, (size_t)count);
    read->unsent_of_frame -= count;
    read->unsent -= count;
    return read->unsent == 0 ? SERVE_ENDED : read->unsent_of_frame > 0 ? SERVE_AWAITS_LINK : SERVE_HAS_MORE;
}

ServeResult served_read_step(ServedRead *read, Link *link, Task *waiter)
{
    if (!read->is_allowed)
        return refuse(read, link, REFUSAL_DECLINED);
    if (!read->is_answered) {
        Answer answer;

        int r = peer_reader_resolve(&read->reader, waiter, &answer);
        if (r <= 0)
            return wait_or_refuse(read, link, r);
        if (is_too_hot(read, &answer))
            return refuse(read, link, REFUSAL_HOT);
        put_answer(read, link, &answer);
    }
    if (read->unsent == 0)
        return SERVE_ENDED;

    Slice bytes;
    int r = peer_reader_next(&read->reader, waiter, &bytes);
    return r <= 0 ? wait_or_refuse(read, link, r) : send_piece(read, link, bytes);
}
