#include "daemon/grpc/upload.h"

#include "daemon/service/upload/session.h"

void rpc_upload_init(RpcUpload *upload, Worker *worker)
{
    *upload = (RpcUpload){worker, .first_data.budget = &worker->service->buffers};
}

void rpc_upload_clear(RpcUpload *upload)
{
    charged_buffer_clear(&upload->first_data);
    session_leave(TAKE_PTR(upload->session));
}

void rpc_upload_identify(RpcUpload *upload, RpcSubject *subject)
{
    if (subject->upload_id)
        upload->session = session_find(upload->worker->service->upload_sessions, NULL, subject->upload_id);
    if (upload->session)
        rpc_subject_set_written(subject, upload->session->key);
}

static void keep(RpcUpload *upload, uint64_t offset, Slice data)
{
    if (upload->session && upload->may_keep && data.size > 0)
        session_add_relayed(upload->session, upload->worker->cache_worker, offset, data.data, data.size);
}

void rpc_upload_begin(RpcUpload *upload, RpcKind kind, const RpcSubject *subject, ClientProof proof)
{
    const Service *service = upload->worker->service;

    proof.has_encryption_key |= subject->has_encryption_key;
    upload->has_begun = true;
    upload->may_keep = subject->key && policy_may_share(proof) && !upload->has_lost_first_data &&
                       settings_policy(service->settings, subject->key)->cache;
    if (kind == RPC_UPLOAD && upload->may_keep && !subject->upload_id)
        upload->session = session_open(service->upload_sessions, subject->key, NULL, true);
    keep(upload, subject->write_offset, (Slice){upload->first_data.data, upload->first_data.size});
    charged_buffer_clear(&upload->first_data);
}

/* Keeping is only for speed, which may use half of the budget. */
static void hold_first_data(RpcUpload *upload, Slice data)
{
    ChargedBuffer *held = &upload->first_data;
    bool has_room = held->size + data.size <= UNCHARGED_BYTES || budget_left(held->budget) > held->budget->limit / 2;

    if (upload->has_lost_first_data || (has_room && charged_buffer_append(held, data.data, data.size)))
        return;
    upload->has_lost_first_data = true;
    charged_buffer_clear(held);
}

void rpc_upload_add(RpcUpload *upload, Slice outline, Slice data)
{
    if (!upload->has_begun) {
        hold_first_data(upload, data);
        return;
    }
    if (!upload->has_offset)
        upload->offset = wire_find_number(outline, (FieldPath){UPLOAD_OFFSET_FIELD});
    upload->has_offset = true;
    keep(upload, upload->offset, data);
    upload->offset += data.size;
}

void rpc_upload_end_message(RpcUpload *upload)
{
    upload->has_offset = false;
}

/* Even a session that keeps no bytes is listed, since later calls name their object only by the id. */
void rpc_upload_note_id(RpcUpload *upload, const RpcSubject *subject, Slice response)
{
    _cleanup_free_ char *id = wire_find_text(response, (FieldPath){UPLOAD_ID_FIELD});

    if (id && subject->key && !upload->session)
        upload->session = session_open(upload->worker->service->upload_sessions, subject->key, id, upload->may_keep);
}

void rpc_upload_end(RpcUpload *upload, const ObjectFacts *committed)
{
    if (upload->session)
        session_close_relayed(upload->session, upload->worker->cache_worker, committed);
}
