/* Copies the data of a relayed write into an upload session, so that the object can be read back locally. It never
 * delays or alters the call, and does nothing for calls that are not about an upload. */
#pragma once
#include "base/charged_buffer.h"
#include "daemon/service/policy.h"
#include "daemon/service/service.h"
#include "protocol/grpc/methods.h"
#include "protocol/object.h"

typedef struct RpcUpload {
    Worker *worker;
    struct UploadSession *session; /* Or NULL. */
    bool has_begun, may_keep;

    /* The first message's data waits for its end, since a name or an encryption key may follow the data. */
    ChargedBuffer first_data;
    bool has_lost_first_data;

    bool has_offset; /* Of the present message's next byte. */
    uint64_t offset;
} RpcUpload;

void rpc_upload_init(RpcUpload *upload, Worker *worker);
void rpc_upload_clear(RpcUpload *upload);

/* Both for the first message. The first adds the object of a known upload id; the second follows the policy. */
void rpc_upload_identify(RpcUpload *upload, RpcSubject *subject);
void rpc_upload_begin(RpcUpload *upload, RpcKind kind, const RpcSubject *subject, ClientProof proof);

/* The outline has the fields that precede the data. */
void rpc_upload_add(RpcUpload *upload, Slice outline, Slice data);
void rpc_upload_end_message(RpcUpload *upload);

/* Takes the response to StartResumableWrite. */
void rpc_upload_note_id(RpcUpload *upload, const RpcSubject *subject, Slice response);

/* Within the write bracket. The facts have no generation if the upload was cancelled. */
void rpc_upload_end(RpcUpload *upload, const ObjectFacts *committed);
