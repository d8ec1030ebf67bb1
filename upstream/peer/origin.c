#include "upstream/peer/origin.h"

#include "base/metrics.h"
#include "upstream/hedge.h"
#include "upstream/peer/asking.h"
#include "upstream/peer/placement.h"
#include "upstream/peer/read.h"
#include "upstream/peer/voucher.h"

#define NEW_OWNER_TIME (60 * MINUTE)
#define FAILED_MEMBERS_MAX 2
#define LOOK_INTERVAL (100 * MILLISECOND)
#define HEDGE_DELAY_MIN (500 * MILLISECOND) /* By then a member that waits for GCS has said so. */
#define SECOND_IN_RANK_DIVISOR 20           /* Of stall-timeout. */
#define HEDGE_AWAITING_GCS_DIVISOR 2        /* Likewise. */
#define STALLS_AWAITING_GCS 3               /* An owner's own tries may take that long. */
#define STREAMS_FACTOR_MAX 4

typedef struct PeerOrigin {
    Origin origin;
    Loop *loop;
    PeerClient *client;
    Origin *gcs;
    PeerOriginOptions options;
    Prover *prover;
    nsec_t started_at;
    Hedging hedging;
} PeerOrigin;

typedef enum Stage {
    STAGE_NONE,
    STAGE_AWAITING_PROOF,
    STAGE_AWAITING_VOUCHER,
    STAGE_AT_PEER,
    STAGE_AT_GCS,
} Stage;

/* A caller's Call, which takes one leg or several. */
typedef struct RoutedCall {
    PeerOrigin *peers;
    Call *call;
    Stage stage;
    Call leg;
    Priority priority;
    bool is_cancelled, is_admitted;
    bool awaits_peer; /* As asking.h has been told. */
    unsigned failed_members;
    Timer timer;

    /* From the first answer on: the object, and the bytes of it that the caller still wants. */
    ObjectInfo info;
    uint64_t offset, length;
    bool is_other_object;

    ProofWaiter proof;
    ProofStamp stamp;
    PeerRead read;
    Inquiry inquiry;
} RoutedCall;

static void route(RoutedCall *routed);

static bool is_about_object(const Call *call)
{
    return (call->kind == CALL_HEAD || call->kind == CALL_BYTES || call->kind == CALL_RESOURCE) && !call->project;
}

static bool is_routed(const Call *call)
{
    return is_about_object(call) || call->probed_key;
}

static bool is_answered(const RoutedCall *routed)
{
    return routed->info.generation != 0;
}

static uint64_t stripe_of(const Call *call)
{
    return call->kind == CALL_BYTES ? stripe_at(call->offset) : 0;
}

static void set_awaits_peer(RoutedCall *routed, bool awaits_peer)
{
    if (awaits_peer != routed->awaits_peer)
        asking_count(routed->call->key, stripe_of(routed->call), awaits_peer ? 1 : -1);
    routed->awaits_peer = awaits_peer;
}

static void end(RoutedCall *routed, ReadError error)
{
    Call *call = routed->call;

    set_awaits_peer(routed, false);
    timer_stop(routed->peers->loop, &routed->timer);
    free(routed);
    call->handle = NULL;
    call->done(call, error);
}

static uint64_t on_leg_answered(Call *leg, const Answer *answer)
{
    RoutedCall *routed = CONTAINER_OF(leg, RoutedCall, leg);
    Call *call = routed->call;

    call->is_from_peer = routed->stage == STAGE_AT_PEER;
    if (!call->is_from_peer && is_about_object(call))
        prover_note(routed->peers->prover, call->key, routed->stamp, true);
    if (is_answered(routed)) {
        routed->is_other_object = answer->info.size != routed->info.size;
        return routed->is_other_object ? 0 : routed->length;
    }

    uint64_t wanted = call->answered(call, answer);
    routed->info = answer->info;
    routed->offset = answer->offset;
    return routed->length = MIN(wanted, answer->length);
}

static void *on_leg_place(Call *leg)
{
    Call *call = CONTAINER_OF(leg, RoutedCall, leg)->call;

    return call->place(call);
}

static void on_leg_received(Call *leg, const void *data, size_t size)
{
    RoutedCall *routed = CONTAINER_OF(leg, RoutedCall, leg);

    routed->offset += size;
    routed->length -= size;
    routed->call->received(routed->call, data, size);
}

static void on_gcs_done(Call *leg, ReadError error)
{
    RoutedCall *routed = CONTAINER_OF(leg, RoutedCall, leg);

    if (error == ERROR_DENIED && is_about_object(leg))
        prover_note(routed->peers->prover, leg->key, routed->stamp, false);
    end(routed, routed->is_other_object ? ERROR_NOT_FOUND : error);
}

static Call *begin_leg(RoutedCall *routed, Stage stage)
{
    Call *leg = &routed->leg;

    set_awaits_peer(routed, stage == STAGE_AT_PEER);
    routed->stage = stage;
    routed->is_other_object = false;
    *leg = *routed->call;
    leg->priority = routed->priority;
    leg->answered = on_leg_answered;
    leg->place = on_leg_place;
    leg->received = on_leg_received;
    leg->done = on_gcs_done;
    if (is_answered(routed)) {
        leg->generation = routed->info.generation;
        leg->offset = routed->offset;
        leg->length = routed->length;
        leg->needs_no_check = true;
    }
    return leg;
}

static void ask_gcs(RoutedCall *routed)
{
    PeerOrigin *peers = routed->peers;

    timer_stop(peers->loop, &routed->timer);
    routed->stamp = prover_stamp(peers->prover);
    peers->gcs->start(peers->gcs, begin_leg(routed, STAGE_AT_GCS));
}

static bool hedges(RoutedCall *routed, nsec_t waited, nsec_t delay_min)
{
    PeerOrigin *peers = routed->peers;

    return peers->options.hedge && routed->priority == PRIORITY_DEMAND &&
           waited >= MAX(peers->hedging.delay, MAX(delay_min, HEDGE_DELAY_MIN)) && hedging_spend(&peers->hedging);
}

/* Returns whether to leave a member that is alive, but has brought nothing for too long. */
static bool is_too_slow(RoutedCall *routed)
{
    PeerOrigin *peers = routed->peers;
    const PeerRead *read = &routed->read;
    nsec_t waited = clock_now() - read->progressed_at, stall_timeout = peers->options.stall_timeout;

    if (routed->read.role == ROLE_CACHED_ONLY)
        return waited >= MAX(stall_timeout / SECOND_IN_RANK_DIVISOR, HEDGE_DELAY_MIN);
    /* The member's own hedges come first, or one stall of GCS would send all its askers there. */
    if (read->waits_for_gcs)
        return waited / STALLS_AWAITING_GCS >= stall_timeout ||
               hedges(routed, waited, stall_timeout / HEDGE_AWAITING_GCS_DIVISOR);
    if (waited >= stall_timeout) {
        members_note_down(peers->options.members, read->request.member.address, "it sends too slowly");
        return true;
    }
    return hedges(routed, waited, 0);
}

static void on_look(Timer *timer)
{
    RoutedCall *routed = CONTAINER_OF(timer, RoutedCall, timer);

    if (!is_too_slow(routed)) {
        set_awaits_peer(routed, !routed->read.waits_for_gcs);
        timer_start(routed->peers->loop, timer, LOOK_INTERVAL, on_look);
        return;
    }
    metric_count(peer_fallbacks_slow_total);
    members_note_doubt(routed->peers->options.members, routed->read.request.member.address);
    peer_read_abandon(&routed->read);
    ask_gcs(routed);
}

static void on_peer_done(PeerRead *read, PeerOutcome outcome);

static void ask_member(RoutedCall *routed, const Member *member, ReadRole role)
{
    PeerOrigin *peers = routed->peers;

    hedging_earn(&peers->hedging);
    timer_start(peers->loop, &routed->timer, LOOK_INTERVAL, on_look);
    peer_read_start(&routed->read, peers->client, member, role, begin_leg(routed, STAGE_AT_PEER), on_peer_done);
}

static void ask_about_hot_stripe(RoutedCall *routed)
{
    Member owner = routed->read.request.member, relay;
    const Call *call = routed->call;

    if (members_find_relay(routed->peers->options.members, call->key, stripe_of(call), &relay)) {
        metric_count(peer_relayed_total);
        ask_member(routed, &relay, ROLE_RELAY);
    } else
        ask_member(routed, &owner, ROLE_HOT_OWNER);
}

static void count_fallback(PeerOutcome outcome)
{
    static const Metric reasons[] = {
        [PEER_COMPLETE] = METRIC_peer_fallbacks_damaged_total, [PEER_DECLINED] = METRIC_peer_fallbacks_declined_total,
        [PEER_BUSY] = METRIC_peer_fallbacks_busy_total,        [PEER_HOT] = METRIC_peer_fallbacks_busy_total,
        [PEER_DOWN] = METRIC_peer_fallbacks_down_total,        [PEER_DAMAGED] = METRIC_peer_fallbacks_damaged_total};

    if (outcome != PEER_STOPPED)
        metric_add_to(reasons[outcome], 1);
}

static void on_peer_done(PeerRead *read, PeerOutcome outcome)
{
    RoutedCall *routed = CONTAINER_OF(read, RoutedCall, read);
    bool has_failed = outcome == PEER_DOWN || outcome == PEER_DAMAGED;

    timer_stop(routed->peers->loop, &routed->timer);
    if (is_answered(routed) && routed->length == 0) {
        hedging_record(&routed->peers->hedging, read->longest_step);
        end(routed, ERROR_NONE);
        return;
    }
    if (outcome == PEER_HOT && routed->read.role == ROLE_OWNER) {
        ask_about_hot_stripe(routed);
        return;
    }

    if (routed->read.role != ROLE_CACHED_ONLY || has_failed)
        count_fallback(outcome);
    if (has_failed && routed->read.role != ROLE_CACHED_ONLY && ++routed->failed_members < FAILED_MEMBERS_MAX)
        route(routed);
    else
        ask_gcs(routed);
}

static void on_proof(ProofWaiter *waiter, bool is_proven)
{
    RoutedCall *routed = CONTAINER_OF(waiter, RoutedCall, proof);

    routed->is_admitted = is_proven;
    if (routed->is_cancelled)
        end(routed, ERROR_CANCELLED);
    else if (is_proven)
        route(routed);
    else
        ask_gcs(routed);
}

static void on_voucher(Inquiry *inquiry, nsec_t age)
{
    RoutedCall *routed = CONTAINER_OF(inquiry, RoutedCall, inquiry);
    Call *call = routed->call;
    Answer answer = *call->expected;

    if (routed->is_cancelled) {
        end(routed, ERROR_CANCELLED);
    } else if (age < inquiry->max_age) {
        metric_count(revalidation_vouchers_total);
        answer.age = age;
        call->is_from_peer = true;
        call->answered(call, &answer);
        end(routed, ERROR_NONE);
    } else
        ask_gcs(routed);
}

static void seek_voucher(RoutedCall *routed, const char *key)
{
    PeerOrigin *peers = routed->peers;
    const AgeLimit *limit = &routed->call->age_limit;

    routed->stage = STAGE_AWAITING_VOUCHER;
    routed->inquiry = (Inquiry){.lister = peers->options.lister,
                                .loop = peers->loop,
                                .origin = &peers->origin,
                                .key = key,
                                .generation = limit->known_generation,
                                .metageneration = limit->known_metageneration,
                                .max_age = limit->known_max_age,
                                .done = on_voucher};
    voucher_seek(&routed->inquiry, peers->options.members, peers->client);
}

/* For a call that this node has to answer itself. */
static void ask_as_owner(RoutedCall *routed)
{
    const Call *call = routed->call;

    if (!call->expected || call->age_limit.known_max_age == 0)
        ask_gcs(routed);
    else if (routed->is_admitted || prover_admits(routed->peers->prover, call, &routed->proof))
        seek_voucher(routed, call->key);
}

/* It starts no proof, since the stat that comes with a probe does. */
static void route_probe(RoutedCall *routed)
{
    PeerOrigin *peers = routed->peers;
    const Call *call = routed->call;

    if (call->age_limit.known_max_age > 0 && peer_key_is_valid(call->probed_key) &&
        prover_has_proof(peers->prover, call->probed_key))
        seek_voucher(routed, call->probed_key);
    else
        ask_gcs(routed);
}

static bool may_go_to_peers(const PeerOrigin *peers, const Call *call)
{
    if (call->route == CALL_ROUTE_GCS || !peer_key_is_valid(call->key) ||
        eligibility_is_damaged(peers->options.proofs.eligibility, call->key))
        return false;
    return call->kind != CALL_BYTES ||
           (call->place && !call->is_suffix && call->length <= STRIPE_BYTES - call->offset % STRIPE_BYTES);
}

/* Whoever owned the stripe before this node came is now second in rank. */
static bool may_ask_second_in_rank(PeerOrigin *peers, const Call *call)
{
    return call->kind == CALL_BYTES && clock_now() - peers->started_at < NEW_OWNER_TIME &&
           prover_has_proof(peers->prover, call->key);
}

static void route(RoutedCall *routed)
{
    PeerOrigin *peers = routed->peers;
    const Call *call = routed->call;
    Member best[2];
    size_t count =
        may_go_to_peers(peers, call) ? members_rank(peers->options.members, call->key, stripe_of(call), best, 2) : 0;
    bool is_owner = count > 0 && best[0].state == MEMBER_SELF;

    routed->stage = STAGE_AWAITING_PROOF;
    if (count == 2 && is_owner && routed->failed_members == 0 && may_ask_second_in_rank(peers, call))
        ask_member(routed, &best[1], ROLE_CACHED_ONLY);
    else if (count < 2)
        ask_gcs(routed);
    else if (is_owner || call->route == CALL_ROUTE_AS_OWNER)
        ask_as_owner(routed);
    else if (routed->is_admitted || prover_admits(peers->prover, call, &routed->proof))
        ask_member(routed, &best[0], ROLE_OWNER);
}

static void start(Origin *origin, Call *call)
{
    PeerOrigin *peers = CONTAINER_OF(origin, PeerOrigin, origin);

    if (!is_routed(call)) {
        peers->gcs->start(peers->gcs, call);
        return;
    }

    RoutedCall *routed = call->handle = xnew(RoutedCall);
    routed->peers = peers;
    routed->call = call;
    routed->priority = call->priority;
    routed->proof.done = on_proof;
    (call->probed_key ? route_probe : route)(routed);
}

static void promote_at_peer(RoutedCall *routed)
{
    Member member = routed->read.request.member;

    /* A member's look-up is promoted by a demand that joins it. */
    if (is_answered(routed) || priority_is_awaited(routed->leg.priority)) {
        peer_read_promote(&routed->read);
    } else {
        peer_read_abandon(&routed->read);
        ask_member(routed, &member, routed->read.role);
    }
}

static void promote(Origin *origin, Call *call)
{
    Origin *gcs = CONTAINER_OF(origin, PeerOrigin, origin)->gcs;
    RoutedCall *routed = call->handle;

    if (!is_routed(call)) {
        gcs->promote(gcs, call);
        return;
    }

    routed->priority = PRIORITY_DEMAND;
    if (routed->stage == STAGE_AT_GCS)
        gcs->promote(gcs, &routed->leg);
    else if (routed->stage == STAGE_AT_PEER)
        promote_at_peer(routed);
}

static void on_cancelled(Timer *timer)
{
    end(CONTAINER_OF(timer, RoutedCall, timer), ERROR_CANCELLED);
}

static void cancel(Origin *origin, Call *call)
{
    PeerOrigin *peers = CONTAINER_OF(origin, PeerOrigin, origin);
    RoutedCall *routed = call->handle;

    if (!is_routed(call)) {
        peers->gcs->cancel(peers->gcs, call);
        return;
    }

    routed->is_cancelled = true;
    if (routed->stage == STAGE_AT_GCS) {
        peers->gcs->cancel(peers->gcs, &routed->leg);
    } else if (routed->stage == STAGE_AT_PEER) {
        routed->stage = STAGE_NONE;
        peer_read_abandon(&routed->read);
        timer_start(peers->loop, &routed->timer, 0, on_cancelled);
    }
}

/* Every member has its own link to GCS. */
static RunAdvice advise(Origin *origin)
{
    PeerOrigin *peers = CONTAINER_OF(origin, PeerOrigin, origin);
    RunAdvice advice = peers->gcs->advise(peers->gcs);

    advice.streams *= MIN(members_count_up(peers->options.members), STREAMS_FACTOR_MAX);
    return advice;
}

Origin *peer_origin_new(Loop *loop, PeerClient *client, Origin *gcs, const PeerOriginOptions *options)
{
    PeerOrigin *peers = xnew(PeerOrigin);

    *peers =
        (PeerOrigin){{start, promote, cancel, advise}, loop, client, gcs, *options, prover_new(gcs, &options->proofs),
                     .started_at = clock_now()};
    return &peers->origin;
}

void peer_origin_free(Origin *origin)
{
    if (origin) {
        PeerOrigin *peers = CONTAINER_OF(origin, PeerOrigin, origin);

        prover_free(peers->prover);
        free(peers);
    }
}
