/* What the daemon makes of a relayed call as its bytes pass: it applies the policy, brackets a write, keeps an upload,
 * and reports the objects that GCS describes. It alters nothing.
 *
 * GCS acts on a message only once it has all of it. So a large one may begin to leave before its names are known, but
 * its last byte never leaves before they have been judged. */
#pragma once
#include "daemon/grpc/call.h"
#include "daemon/service/write_bracket.h"

typedef struct Inspection Inspection;

Inspection *inspection_new(RpcCall *call);
void inspection_free(Inspection *inspection); /* After inspection_end(). */

/* Takes each byte once, before it leaves. Unless the status is OK, the call is refused and nothing more may leave. */
RpcStatus inspect_request(Inspection *inspection, Slice bytes, bool are_last);
bool inspection_lets_request_leave(const Inspection *inspection);

/* Whether the writer has asked for the upload's state or its end, and has had no answer since. */
bool inspection_upload_awaits_answer(const Inspection *inspection);

/* Both before the client gets it. The first returns false if the messages cannot be read. */
bool inspect_response(Inspection *inspection, Slice bytes);
void inspect_status(Inspection *inspection, RpcCode code);

/* For a call without a status from GCS. Does nothing after one, or a second time. */
void inspection_end(Inspection *inspection, WriteResult result);
bool inspection_has_ended_write(const Inspection *inspection);

/* The memory that it holds and has not charged. */
size_t inspection_size(const Inspection *inspection);
