#include "daemon/service/roll_call.h"

#include "base/metrics.h"
#include "cache/disk/scan.h"
#include "daemon/service/broadcast.h"
#include "daemon/service/policy.h"

typedef struct Measuring {
    CacheScan scan;
    json_t *answer;
    RollHandler handler;
    void *context;
    char prefix[];
} Measuring;

typedef struct RollCall {
    Broadcast broadcast;
    json_t *members;
    unsigned awaited; /* Of two: this node's answer, and the others'. */
    RollHandler handler;
    void *context;
    char prefix[];
} RollCall;

/* What a peer has sent need not be UTF-8, and is then null. */
static json_t *describe_member(const Member *member)
{
    static const char *const states[] = {[MEMBER_UNKNOWN] = "unknown",
                                         [MEMBER_SELF] = "self",
                                         [MEMBER_UP] = "up",
                                         [MEMBER_DOWN] = "down",
                                         [MEMBER_REFUSED] = "refused"};

    return json_pack("{s:o?, s:s, s:o?, s:s, s:s?}", "name", json_string(member->name), "address", member->address,
                     "zone", json_string(member->zone), "state", states[member->state], "fault", member->fault);
}

json_t *roll_describe(const Service *service)
{
    size_t count;

    if (!service->members)
        return NULL;

    _cleanup_free_ Member *members = members_list(service->members, &count);
    json_t *described = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(described, describe_member(&members[i]));
    return json_pack("{s:s, s:o}", "node_name", service->settings->node_name, "members", described);
}

static json_t *describe_self(const Service *service)
{
    uint64_t capacity = 0;

    for (size_t i = 0; i < service->settings->cache_dir.count; i++)
        capacity += cache_disk_status(service->cache, i).capacity;
    return json_pack("{s:s, s:I, s:I, s:I}", "version", GCSCACHE_VERSION, "list_hash",
                     (json_int_t)metric_read(METRIC_peer_list_hash), "members_up",
                     (json_int_t)members_count_up(service->members), "capacity_bytes", (json_int_t)capacity);
}

static void on_measured(CacheScan *scan)
{
    _cleanup_free_ Measuring *measuring = CONTAINER_OF(scan, Measuring, scan);
    json_auto_t *answer = measuring->answer;

    json_object_set_new(answer, "owned_bytes", json_integer((json_int_t)scan->owned_bytes));
    json_object_set_new(answer, "pinned_bytes", json_integer((json_int_t)scan->pinned_bytes));
    measuring->handler(measuring->context, answer);
}

static bool may_measure(const Settings *settings, const char *prefix)
{
    _cleanup_free_ char *bucket = xstrndup(prefix, strcspn(prefix, "/"));

    return strchr(prefix, '/') && !policy_check(settings, bucket, INTENT_READ);
}

void roll_call_answer(Worker *worker, const char *prefix, RollHandler handler, void *context)
{
    json_auto_t *answer = describe_self(worker->service);

    if (!may_measure(worker->service->settings, prefix)) {
        handler(context, answer);
        return;
    }

    Measuring *measuring = xcalloc(1, sizeof(Measuring) + strlen(prefix) + 1);
    *measuring =
        (Measuring){{.selection = {measuring->prefix, true}, .done = on_measured}, TAKE_PTR(answer), handler, context};
    memcpy(measuring->prefix, prefix, strlen(prefix) + 1);
    cache_measure(worker->cache_worker, &measuring->scan);
}

static void note_arrival(RollCall *call)
{
    if (--call->awaited > 0)
        return;
    call->handler(call->context, call->members);
    json_decref(call->members);
    free(call);
}

static void on_own_answer(void *context, const json_t *answer)
{
    RollCall *call = context;

    json_object_set_new(json_array_get(call->members, 0), "answer", json_deep_copy(answer));
    note_arrival(call);
}

static bool has_answered(const RollCall *call, const json_t *name)
{
    for (size_t i = 0; i < json_array_size(call->members); i++) {
        const json_t *member = json_array_get(call->members, i);

        if (json_equal(json_object_get(member, "name"), name) && json_object_get(member, "answer"))
            return true;
    }
    return false;
}

/* A member that has several addresses answers once. */
static void on_replied(Broadcast *broadcast, const Member *member, json_t *reply, const char *fault)
{
    RollCall *call = CONTAINER_OF(broadcast, RollCall, broadcast);
    json_auto_t *described = describe_member(member);

    if (reply && has_answered(call, json_object_get(described, "name")))
        return;
    json_object_set(described, "answer", reply);
    json_object_set_new(described, "fault", json_string(fault));
    json_array_append(call->members, described);
}

static void on_all_replied(Broadcast *broadcast)
{
    note_arrival(CONTAINER_OF(broadcast, RollCall, broadcast));
}

void roll_call_start(Worker *worker, const char *prefix, RollHandler handler, void *context)
{
    RollCall *call = xcalloc(1, sizeof(RollCall) + strlen(prefix) + 1);

    *call = (RollCall){{worker, TOPIC_ROLL_CALL, {call->prefix, strlen(prefix)}, on_replied, .done = on_all_replied},
                       json_pack("[{s:s, s:s}]", "name", worker->service->settings->node_name, "state", "self"),
                       2,
                       handler,
                       context};
    memcpy(call->prefix, prefix, strlen(prefix) + 1);
    roll_call_answer(worker, prefix, on_own_answer, call);
    broadcast_start(&call->broadcast);
}
