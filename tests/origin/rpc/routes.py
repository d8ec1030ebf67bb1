"""The methods, and the bucket and name that the log shows for each. For a move or a copy that is the destination."""

from collections.abc import Callable
from typing import Any

from tests.origin.api.backend import Backend
from tests.origin.rpc import control, objects, reads, writes
from tests.origin.rpc.call import Call, RpcError
from tests.origin.rpc.messages import BUCKETS, Message

# The operation's name in the log, and a handler that returns a reply or an iterator of them.
METHODS: dict[str, tuple[str, Callable[[Call], Any]]] = {
    "ReadObject": ("read", reads.read),
    "BidiReadObject": ("read", reads.read_ranges),
    "WriteObject": ("upload", writes.write),
    "BidiWriteObject": ("upload", writes.write_bidi),
    "StartResumableWrite": ("upload-start", writes.start_resumable),
    "QueryWriteStatus": ("upload-chunk", writes.query_status),
    "CancelResumableWrite": ("upload-cancel", writes.cancel_resumable),
    "GetObject": ("stat", objects.get),
    "ListObjects": ("list", objects.list_all),
    "DeleteObject": ("delete", objects.delete),
    "UpdateObject": ("patch", objects.update),
    "MoveObject": ("move", objects.move),
    "RestoreObject": ("restore", objects.restore),
    "ComposeObject": ("compose", objects.compose),
    "RewriteObject": ("rewrite", objects.rewrite),
    "GetBucket": ("bucket", control.get_bucket),
    "GetStorageLayout": ("bucket", control.get_layout),
    "GetOperation": ("bucket", control.get_operation),
    "GetFolder": ("folder", control.get_folder),
    "ListFolders": ("folder", control.list_folders),
    "CreateFolder": ("folder", control.create_folder),
    "DeleteFolder": ("folder", control.delete_folder),
    "RenameFolder": ("folder", control.rename_folder),
    "DeleteFolderRecursive": ("folder", control.delete_folder_recursively),
}

# Fields that hold the message which has the names, then those that hold the bucket and the name. The first set wins.
_INNER = ("read_object_spec", "append_object_spec", "write_object_spec", "resource", "destination", "object_")
_BUCKET = ("destination_bucket", "bucket", "parent")
_NAME = ("destination_name", "destination_object", "object_", "folder_id", "name")


def find_subject(gcs: Backend, message: Message) -> tuple[str, str]:
    if hasattr(message, "rewrite_token"):
        message = objects.whole_rewrite(message)
    fields = {field.name: value for field, value in message.ListFields()}
    if "upload_id" in fields:
        if message.upload_id not in gcs.resumable_uploads:
            raise RpcError(404, "No such upload.")
        draft = gcs.resumable_uploads[message.upload_id].draft
        return draft.bucket.name, draft.name

    bucket, name = (next((fields[key] for key in keys if key in fields), "") for keys in (_BUCKET, _NAME))
    if not bucket and (inner := next((fields[key] for key in _INNER if key in fields), None)):
        return find_subject(gcs, inner) if not isinstance(inner, str) else ("", inner)
    if not bucket and name.startswith(BUCKETS):
        bucket, _, rest = name.removeprefix(BUCKETS).partition("/")
        return bucket, rest.removeprefix("folders/") if rest.startswith("folders/") else ""
    if not bucket.startswith(BUCKETS):
        raise RpcError(400, f"The bucket's name must begin with {BUCKETS}")
    return bucket.removeprefix(BUCKETS), name
