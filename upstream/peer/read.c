#include "upstream/peer/read.h"

#include "base/checksum.h"
#include "base/metrics.h"

#define SLOW_ANSWER (10 * MILLISECOND)

static void note_progress(PeerRead *read)
{
    nsec_t now = clock_now();

    read->longest_step = MAX(read->longest_step, now - read->progressed_at);
    read->progressed_at = now;
    read->waits_for_gcs = false;
}

/* Returns as a request's receive() does. */
static int end_if_complete(PeerRead *read)
{
    if (read->offset < read->wanted_end)
        return 0;
    read->outcome = PEER_COMPLETE;
    return read->offset == read->end ? 1 : -ECANCELED;
}

static int take_answer(PeerRead *read, Slice head)
{
    Call *call = read->call;
    Answer answer;

    if (read->is_answered || !answer_decode(head, &answer) ||
        (call->generation != 0 && answer.info.generation != call->generation))
        return -EBADMSG;
    if (call->kind == CALL_BYTES) {
        answer.offset = call->offset;
        answer.length = MIN(call->length, answer.info.size - MIN(call->offset, answer.info.size));
    }
    metric_count(peer_answers_total);
    metric_add(peer_answers_slow_total, clock_now() - read->progressed_at > SLOW_ANSWER);
    note_progress(read);

    uint64_t wanted = call->answered(call, &answer);
    read->is_answered = true;
    read->offset = answer.offset;
    read->end = answer.offset + answer.length;
    read->wanted_end = answer.offset + MIN(wanted, answer.length);
    return end_if_complete(read);
}

static int take_data_head(PeerRead *read, Slice head)
{
    if (!read->is_answered || !data_head_decode(head, &read->data))
        return -EBADMSG;
    read->arrived = read->checked = 0;
    return read->data.size <= MIN(read->wanted_end - read->offset, BLOCK_BYTES - read->offset % BLOCK_BYTES) ? 0
                                                                                                             : -EBADMSG;
}

static int take_frame(PeerRead *read, const Frame *frame)
{
    uint8_t detail = head_first_byte(frame->head);

    switch (frame->kind) {
    case FRAME_ANSWER:
        return take_answer(read, frame->head);
    case FRAME_DATA:
        return take_data_head(read, frame->head);
    case FRAME_WAITING:
        read->waits_for_gcs = detail;
        return 0;
    case FRAME_REFUSAL:
        read->outcome = detail == REFUSAL_BUSY ? PEER_BUSY : detail == REFUSAL_HOT ? PEER_HOT : PEER_DECLINED;
        return 1;
    default:
        return -EBADMSG;
    }
}

/* Passes on the whole chunks that have arrived at that place, up to the first that is damaged. */
static int check_chunks(PeerRead *read, const uint8_t *place)
{
    const uint32_t *crcs = read->data.chunk_crcs;
    uint32_t good = 0;
    bool is_damaged = false;

    while (!is_damaged) {
        uint32_t start = read->checked + good, size = MIN(CHUNK_BYTES, read->data.size - start);
        size_t chunk = start / CHUNK_BYTES;

        if (size == 0 || start + size > read->arrived)
            break;
        is_damaged = crc32c(chunk > 0 ? crcs[chunk - 1] : 0, place + good, size) != crcs[chunk];
        good += is_damaged ? 0 : size;
    }

    read->checked += good;
    read->offset += good;
    metric_add(peer_received_bytes_total, good);
    if (good > 0)
        read->call->received(read->call, place, good);
    return is_damaged ? -EBADMSG : 0;
}

static int take_bytes(PeerRead *read, Link *link)
{
    while (read->checked < read->data.size) {
        uint8_t *place = read->call->place(read->call);

        ssize_t count = link_take_bytes(link, place + read->arrived - read->checked, read->data.size - read->arrived);
        if (count <= 0)
            return (int)count;
        read->arrived += count;

        int r = check_chunks(read, place);
        if (r < 0)
            return r;
    }

    /* The loop's other sockets get a turn after each block. */
    link->may_receive = false;
    note_progress(read);
    return end_if_complete(read);
}

static bool awaits_bytes(const PeerRead *read)
{
    return read->checked < read->data.size;
}

static int receive(PeerRequest *request, Link *link)
{
    PeerRead *read = CONTAINER_OF(request, PeerRead, request);
    Frame frame;

    for (;;) {
        int r = awaits_bytes(read) ? take_bytes(read, link) : 0;
        if (r != 0 || awaits_bytes(read))
            return r;
        r = link_take_frame(link, &frame);
        if (r <= 0)
            return r;
        r = take_frame(read, &frame);
        if (r != 0)
            return r;
    }
}

static void on_done(PeerRequest *request, int error)
{
    PeerRead *read = CONTAINER_OF(request, PeerRead, request);

    if (error == -EBADMSG || error == -EACCES)
        read->outcome = PEER_DAMAGED;
    else if (error < 0 && error != -ECANCELED && error != -EMFILE)
        read->outcome = PEER_DOWN;
    buffer_clear(&request->head);
    read->done(read, read->outcome);
}

static void encode_question(PeerRead *read)
{
    const Call *call = read->call;
    PeerQuestion question = {call->kind,
                             read->role,
                             call->priority,
                             call->is_stat,
                             call->full_projection,
                             call->needs_no_check,
                             call->key,
                             call->generation,
                             .lead_bytes = call->lead_bytes,
                             .age_limit = call->age_limit};

    if (call->kind == CALL_BYTES) {
        question.offset = call->offset;
        question.length = call->length;
    }
    buffer_clear(&read->request.head);
    question_encode(&question, &read->request.head);
}

void peer_read_start(PeerRead *read, PeerClient *client, const Member *member, ReadRole role, Call *call,
                     void (*done)(PeerRead *read, PeerOutcome outcome))
{
    *read = (PeerRead){.role = role,
                       .progressed_at = clock_now(),
                       .request = {*member, FRAME_READ, .receive = receive, .done = on_done},
                       .call = call,
                       .done = done,
                       .outcome = PEER_STOPPED};
    encode_question(read);
    metric_count(peer_requests_total);
    peer_request_start(&read->request, client);
}

void peer_read_promote(PeerRead *read)
{
    /* It may not have been sent yet. */
    read->call->priority = PRIORITY_DEMAND;
    encode_question(read);
    peer_request_promote(&read->request);
}

void peer_read_abandon(PeerRead *read)
{
    peer_request_abandon(&read->request);
    buffer_clear(&read->request.head);
}
