#include "daemon/grpc/inspection.h"

#include "daemon/grpc/upload.h"
#include "daemon/service/mentions.h"
#include "daemon/service/policy.h"
#include "protocol/grpc/objects.h"
#include "protocol/grpc/skim.h"

static const RpcStatus accepted = {RPC_OK, NULL};

struct Inspection {
    RpcCall *call;
    Skimmer request, response;
    bool has_subject; /* The first message is whole, and allowed. */
    bool has_content;
    bool upload_awaits_answer;
    RpcSubject subject;
    WriteBracket bracket;
    RpcUpload upload;
};

Inspection *inspection_new(RpcCall *call)
{
    Inspection *inspection = xnew(Inspection);
    RpcKind kind = call->method->kind;

    inspection->call = call;
    inspection->request.data_field = kind == RPC_UPLOAD ? UPLOAD_DATA_FIELD : 0;
    inspection->response.data_field = kind == RPC_READ        ? READ_DATA_FIELD
                                      : kind == RPC_BIDI_READ ? BIDI_READ_DATA_FIELD
                                                              : 0;
    inspection->response.is_list = kind == RPC_LIST;
    rpc_upload_init(&inspection->upload, call->worker);
    return inspection;
}

void inspection_free(Inspection *inspection)
{
    assert(!write_bracket_is_open(&inspection->bracket));
    rpc_upload_clear(&inspection->upload);
    rpc_subject_clear(&inspection->subject);
    buffer_clear(&inspection->request.outline);
    buffer_clear(&inspection->response.outline);
    free(inspection);
}

size_t inspection_size(const Inspection *inspection)
{
    return inspection->request.outline.size + inspection->response.outline.size;
}

static RpcStatus apply_policy(const Inspection *inspection, const Changes *changes)
{
    const Refusal *refusal = policy_check_changes(inspection->call->worker->service->settings, changes);

    return refusal ? (RpcStatus){RPC_PERMISSION_DENIED, refusal->message} : accepted;
}

static RpcStatus take_first_outline(Inspection *inspection, Slice outline)
{
    RpcCall *call = inspection->call;
    RpcSubject *subject = &inspection->subject;
    const Changes *changes = &subject->changes;

    rpc_subject_find(call->method, outline, subject);
    rpc_upload_identify(&inspection->upload, subject);
    if (subject->key || changes->bucket_count > 0)
        call_set_subject(call, subject->key ?: changes->buckets[0], subject->key);

    RpcStatus verdict = apply_policy(inspection, changes);
    if (verdict.code != RPC_OK)
        return verdict;

    if (changes->bucket_count == 0 && (call->method->kind == RPC_UPLOAD || !call->method->names))
        rpc_subject_guess_bucket(subject, request_header(call->request, "x-goog-request-params"));
    write_bracket_open(&inspection->bracket, call->worker->service->cache, changes->items, changes->count);
    rpc_upload_begin(&inspection->upload, call->method->kind, subject, proof_of_request(call->request));
    inspection->has_subject = true;
    return accepted;
}

static RpcStatus take_outline(Inspection *inspection, Slice outline)
{
    _cleanup_(rpc_subject_clear) RpcSubject later = {0};

    inspection->upload_awaits_answer |= wire_find_number(outline, (FieldPath){UPLOAD_ASKS_FIELD}) != 0 ||
                                        wire_find_number(outline, (FieldPath){BIDI_UPLOAD_FINISH_FIELD}) != 0;
    if (!inspection->has_subject)
        return take_first_outline(inspection, outline);

    rpc_upload_end_message(&inspection->upload);
    rpc_subject_find(inspection->call->method, outline, &later);
    if (rpc_subject_covers(&inspection->subject, &later))
        return accepted;
    return (RpcStatus){RPC_INVALID_ARGUMENT, "A later message of a call may name only what its first has named."};
}

/* If the first message has named its bucket before its data, a refusal need not wait for the rest. */
static RpcStatus take_content(Inspection *inspection, Slice content)
{
    Slice outline = slice_of_buffer(&inspection->request.outline);
    _cleanup_(rpc_subject_clear) RpcSubject so_far = {0};

    if (!inspection->has_subject && !inspection->has_content)
        rpc_subject_find(inspection->call->method, outline, &so_far);
    inspection->has_content = true;
    rpc_upload_add(&inspection->upload, outline, content);
    return so_far.changes.bucket_count > 0 ? apply_policy(inspection, &so_far.changes) : accepted;
}

RpcStatus inspect_request(Inspection *inspection, Slice bytes, bool are_last)
{
    static const RpcStatus failures[] = {
        [SKIM_COMPRESSED] = {RPC_UNIMPLEMENTED, "gcscache does not take compressed messages."},
        [SKIM_TOO_LARGE] = {RPC_INVALID_ARGUMENT, "A message may hold at most 256 KiB besides an object's data."},
        [SKIM_MALFORMED] = {RPC_INVALID_ARGUMENT, "A message is malformed or cut short."},
    };
    Skimmer *skimmer = &inspection->request;
    RpcStatus verdict = accepted;
    Slice content;

    for (SkimEvent event; verdict.code == RPC_OK && (event = skim_next(skimmer, &bytes, &content)) != SKIM_MORE;)
        verdict = event == SKIM_CONTENT   ? take_content(inspection, content)
                  : event == SKIM_OUTLINE ? take_outline(inspection, slice_of_buffer(&skimmer->outline))
                                          : failures[event];
    if (verdict.code != RPC_OK || !are_last)
        return verdict;
    if (!skimmer_is_between_messages(skimmer))
        return failures[SKIM_MALFORMED];
    return inspection->has_subject ? accepted : take_first_outline(inspection, (Slice){0});
}

bool inspection_lets_request_leave(const Inspection *inspection)
{
    return inspection->has_subject || inspection->has_content;
}

bool inspection_upload_awaits_answer(const Inspection *inspection)
{
    return inspection->upload_awaits_answer;
}

/* A request may name what it writes only by a token or an id. */
static void bracket_late(Inspection *inspection, const char *key)
{
    const Changes *changes = &inspection->subject.changes;

    write_bracket_close(&inspection->bracket, WRITE_UNSEEN);
    rpc_subject_set_written(&inspection->subject, key);
    write_bracket_open(&inspection->bracket, inspection->call->worker->service->cache, changes->items, changes->count);
}

static void on_object(void *context, const RpcObject *object)
{
    Inspection *inspection = context;
    const RpcSubject *subject = &inspection->subject;
    const RpcCall *call = inspection->call;
    const ObjectFacts *facts = &object->facts;

    /* A read mask may leave out the bucket or the name. */
    _cleanup_free_ char *bucket = xasprintf("projects/_/buckets/%s", call->bucket ?: "");
    _cleanup_free_ char *named = rpc_make_key(object->bucket_resource ?: bucket, object->name);
    const char *key = named ?: subject->key;

    if (write_bracket_is_open(&inspection->bracket) && !call->method->only_reads &&
        (object->is_finalized || !subject->is_append)) {
        if (named && subject->changes.count == 0)
            bracket_late(inspection, named);
        /* A client may go on as soon as it has the new object, without waiting for the status. */
        rpc_upload_end(&inspection->upload, facts);
        inspection_end(inspection, WRITE_DONE);
    }
    if (key && (call->method->only_reads || !subject->key))
        note_mention(call->worker->service, &(Mention){key, facts->generation, facts->metageneration,
                                                       facts->size ?: MENTION_SIZE_UNKNOWN, facts->generation == 0});
}

bool inspect_response(Inspection *inspection, Slice bytes)
{
    RpcKind kind = inspection->call->method->kind;
    Skimmer *skimmer = &inspection->response;
    Slice content;

    inspection->upload_awaits_answer = false;
    if (kind == RPC_OTHER || kind == RPC_OPERATION)
        return true;
    for (SkimEvent event; (event = skim_next(skimmer, &bytes, &content)) != SKIM_MORE;) {
        Slice outline = slice_of_buffer(&skimmer->outline);

        if (event == SKIM_CONTENT)
            continue;
        if (event != SKIM_OUTLINE || !rpc_objects_visit(kind, outline, on_object, inspection))
            return false;
        if (kind == RPC_START_UPLOAD)
            rpc_upload_note_id(&inspection->upload, &inspection->subject, outline);
    }
    return true;
}

void inspect_status(Inspection *inspection, RpcCode code)
{
    const RpcCall *call = inspection->call;
    const char *key = inspection->subject.key;

    if (code == RPC_NOT_FOUND && key && call->method->only_reads)
        note_mention(call->worker->service, &(Mention){key, .size = MENTION_SIZE_UNKNOWN, .is_vague = true});
    if (code == RPC_OK && call->method->kind == RPC_CANCEL_UPLOAD)
        rpc_upload_end(&inspection->upload, &(ObjectFacts){0});
    inspection_end(inspection, code == RPC_OK                ? WRITE_DONE
                               : rpc_code_leaves_doubt(code) ? WRITE_IN_DOUBT
                                                             : WRITE_REFUSED);
}

void inspection_end(Inspection *inspection, WriteResult result)
{
    if (write_bracket_is_open(&inspection->bracket))
        write_bracket_close(&inspection->bracket, result);
}

bool inspection_has_ended_write(const Inspection *inspection)
{
    return inspection->has_subject && inspection->subject.changes.count > 0 &&
           !write_bracket_is_open(&inspection->bracket);
}
