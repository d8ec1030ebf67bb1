#include "daemon/service/upload/tap.h"

#include "daemon/service/policy.h"
#include "daemon/service/upload/session.h"
#include "protocol/upload.h"

/* Of the body that opens a session. With a larger one, the session stays relayed. */
#define OPENING_MAX (64 * KIB)

struct Tap {
    Worker *worker;
    const Request *request;
    const char *key;
    Upload upload;
    Payload payload;
    UploadSession *session; /* NULL for a request that only opens an upload. */
    UploadCapture *part;
    Buffer opening;
};

static void on_payload(void *context, uint64_t offset, const void *data, size_t size)
{
    Tap *tap = context;

    if (tap->part)
        capture_append(tap->part, tap->worker->cache_worker, data, size);
    else
        session_add_relayed(tap->session, tap->worker->cache_worker, offset, data, size);
}

static bool has_payload(UploadKind kind)
{
    return kind == UPLOAD_WHOLE || kind == UPLOAD_MULTIPART || kind == UPLOAD_CHUNK || kind == UPLOAD_PART;
}

/* Later requests of an upload need not repeat a key or a signature. They find nothing, since it was never listed. */
Tap *tap_new(Worker *worker, const Request *request, const Changes *changes)
{
    Upload upload = upload_describe(request);
    UploadSessions *table = worker->service->upload_sessions;

    if (upload.kind == UPLOAD_NONE || changes->count != 1 || changes->items[0].is_prefix ||
        !policy_may_share(proof_of_request(request)))
        return NULL;

    const char *key = changes->items[0].key;
    const Policy *policy = settings_policy(worker->service->settings, key);
    bool may_be_composed = policy->parallel_upload && (upload.kind == UPLOAD_OPEN_SESSION ||
                                                       upload.kind == UPLOAD_CHUNK || upload.kind == UPLOAD_CANCEL);
    if (!policy->cache && !may_be_composed)
        return NULL;

    _cleanup_(session_leavep) UploadSession *session =
        upload.id ? session_find(table, request->bucket, upload.id) : NULL;
    if (upload.id && (!session || !streq(session->key, key)))
        return NULL;
    if (!upload.id && has_payload(upload.kind))
        session = session_open(table, key, NULL, true);

    Tap *tap = xnew(Tap);
    *tap = (Tap){.worker = worker, .request = request, .key = key, .upload = upload, .session = TAKE_PTR(session)};
    if (upload.kind == UPLOAD_PART)
        tap->part = capture_new_part(worker->cache_worker, key);
    payload_begin(&tap->payload, request, &upload, on_payload, tap);
    return tap;
}

Tap *tap_free(Tap *tap)
{
    if (!tap)
        return NULL;
    payload_clear(&tap->payload);
    buffer_clear(&tap->opening);
    capture_free(tap->part);
    session_leave(tap->session);
    free(tap);
    return NULL;
}

void tap_add(Tap *tap, const char *data, size_t size)
{
    if (tap && has_payload(tap->upload.kind))
        payload_add(&tap->payload, data, size);
    else if (tap && tap->upload.kind == UPLOAD_OPEN_SESSION && size > 0)
        buffer_append(&tap->opening, data, MIN(size, OPENING_MAX - tap->opening.size));
}

static void settle_opening(Tap *tap, const Headers *headers, const char *body, size_t size)
{
    _cleanup_free_ char *id = upload_id_from_reply(tap->upload.kind, headers, body, size);
    const Policy *policy = settings_policy(tap->worker->service->settings, tap->key);

    if (!id)
        return;
    tap->session = session_open(tap->worker->service->upload_sessions, tap->key, id, policy->cache);
    if (tap->upload.kind != UPLOAD_OPEN_SESSION || !policy->parallel_upload || tap->opening.size == OPENING_MAX)
        return;

    LOCK_SCOPE(&tap->session->lock);
    UploadPlan *plan = &tap->session->plan;
    if (!plan_make_resumable(tap->request, &tap->opening, plan) || !streq(plan->key, tap->key))
        plan_clear(plan);
}

void tap_settle(Tap *tap, int status, const Headers *headers, const char *body, size_t size)
{
    if (!tap)
        return;

    ObjectFacts committed = {0};
    UploadKind kind = tap->upload.kind;
    bool is_gone = kind == UPLOAD_CANCEL || status == 404 || status == 410 || status == 412 || status == 499;
    if (is_gone && tap->session)
        session_close_relayed(tap->session, tap->worker->cache_worker, &committed);

    /* Go asks for a 200 in place of the 308 that means "go on". */
    if (is_gone || status >= 300 || headers_get(headers, "X-Http-Status-Code-Override"))
        return;

    if (kind == UPLOAD_OPEN_SESSION || kind == UPLOAD_OPEN_PARTS) {
        settle_opening(tap, headers, body, size);
    } else if (kind == UPLOAD_PART) {
        capture_end_part(tap->part, tap->worker->cache_worker);
        LOCK_SCOPE(&tap->session->lock);
        session_set_part(tap->session, tap->upload.part_number, TAKE_PTR(tap->part));
    } else {
        if (payload_end(&tap->payload))
            upload_read_commit(tap->request->api, status, headers, body, size, &committed);
        session_close_relayed(tap->session, tap->worker->cache_worker, &committed);
    }
}
