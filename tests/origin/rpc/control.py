"""Storage control: a bucket's layout, folders, and the operations that rename and delete them."""

import threading
from collections.abc import Callable

from google.protobuf import empty_pb2, json_format

from tests.origin.errors import GcsError
from tests.origin.http.messages import Hangup
from tests.origin.rpc.call import Call, RpcError, escape
from tests.origin.rpc.messages import BUCKETS, Message, new


def get_bucket(call: Call) -> Message:
    resource = call.ask_json("GET", call.bucket_path)
    shown = ("location", "locationType", "storageClass", "hierarchicalNamespace", "metageneration")
    bucket = new("Bucket", name=BUCKETS + resource["name"], bucket_id=resource["name"])
    return json_format.ParseDict({key: resource[key] for key in shown if key in resource}, bucket)


def get_layout(call: Call) -> Message:
    layout = call.ask_json("GET", f"{call.bucket_path}/storageLayout")
    return json_format.ParseDict(layout, new("StorageLayout", name=call.first.name), ignore_unknown_fields=True)


def get_folder(call: Call) -> Message:
    return _folder(call.ask_json("GET", _folder_path(call)))


def list_folders(call: Call) -> Message:
    items = call.ask_json("GET", f"{call.bucket_path}/folders").get("items", [])
    if call.first.delimiter:
        items = [item for item in items if "/" not in item["name"].removeprefix(call.first.prefix)[:-1]]
    return new("ListFoldersResponse", folders=[_folder(item) for item in items])


def create_folder(call: Call) -> Message:
    return _folder(call.ask_json("POST", f"{call.bucket_path}/folders", {"name": call.request.name}))


def delete_folder(call: Call) -> Message:
    call.ask_json("DELETE", _folder_path(call))
    return empty_pb2.Empty()


def rename_folder(call: Call) -> Message:
    path = f"{_folder_path(call)}/renameTo/folders/{escape(call.first.destination_folder_id)}"
    return _start_operation(call, lambda: _folder(call.ask_json("POST", path)["response"]))


def delete_folder_recursively(call: Call) -> Message:
    def delete() -> Message:
        call.ask_json("POST", f"{_folder_path(call)}/deleteRecursive")
        return empty_pb2.Empty()

    return _start_operation(call, delete)


def get_operation(call: Call) -> Message:
    call.gcs.authorize(call.request, "list")
    if call.first.name not in call.gcs.rpc_operations:
        raise RpcError(404, "The operation does not exist.")
    return call.gcs.rpc_operations[call.first.name]


def _start_operation(call: Call, work: Callable[[], Message]) -> Message:
    """The work is done after the call has ended, as a request of the method `operation`."""
    call.gcs.authorize(call.request, "write")
    get_folder(call)
    name = f"{BUCKETS}{call.request.bucket}/operations/{call.gcs.new_id()}"
    pending = call.gcs.rpc_operations[name] = new("Operation", name=name)

    def run() -> None:
        done = new("Operation", name=name, done=True)
        try:
            done.response.Pack(call.step("operation", work))
        except (GcsError, Hangup) as error:
            failure = error if isinstance(error, RpcError) else RpcError(500, str(error))
            done.error.code, done.error.message = failure.rpc_code.value[0], failure.message
        call.gcs.rpc_operations[name] = done

    threading.Thread(target=run, daemon=True).start()
    return pending


def _folder_path(call: Call) -> str:
    return f"{call.bucket_path}/folders/{escape(call.request.name)}"


def _folder(resource: dict[str, str]) -> Message:
    folder = new("Folder", name=f"{BUCKETS}{resource['bucket']}/folders/{resource['name']}")
    return json_format.ParseDict({key: resource[key] for key in ("metageneration", "createTime", "updateTime")}, folder)
