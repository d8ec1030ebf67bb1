"""Calls on objects that carry no data. Each is the JSON API's call under another name."""

from google.protobuf import empty_pb2, json_format

from tests.origin.rpc.call import Call, escape
from tests.origin.rpc.messages import BUCKETS, Message, new, object_message, object_properties


def get(call: Call) -> Message:
    return object_message(call.ask_json("GET", call.object_path))


def list_all(call: Call) -> Message:
    page = call.ask_json("GET", f"{call.bucket_path}/o")
    return new(
        "ListObjectsResponse",
        objects=[object_message(item) for item in page.get("items", [])],
        prefixes=page.get("prefixes"),
        next_page_token=page.get("nextPageToken"),
    )


def delete(call: Call) -> Message:
    call.ask_json("DELETE", call.object_path)
    return empty_pb2.Empty()


def update(call: Call) -> Message:
    offered = object_properties(call.first.object_)
    fields = call.first.object_.DESCRIPTOR.fields_by_name
    names = [fields[path.partition(".")[0]].json_name for path in call.first.update_mask.paths]
    return object_message(call.ask_json("PATCH", call.object_path, {name: offered.get(name) for name in names}))


def move(call: Call) -> Message:
    path = f"{call.bucket_path}/o/{escape(call.first.source_object)}/moveTo/o/{escape(call.request.name)}"
    return object_message(call.ask_json("POST", path))


def restore(call: Call) -> Message:
    return object_message(call.ask_json("POST", f"{call.object_path}/restore"))


def compose(call: Call) -> Message:
    body = json_format.MessageToDict(call.first) | {"destination": object_properties(call.first.destination)}
    return object_message(call.ask_json("POST", f"{call.object_path}/compose", body))


def whole_rewrite(message: Message) -> Message:
    """A token holds the progress and the first request, which later ones need not repeat."""
    progress, _, packed = message.rewrite_token.partition(":")
    whole = message.FromString(bytes.fromhex(packed) + message.SerializeToString())
    whole.rewrite_token = progress
    return whole


def rewrite(call: Call) -> Message:
    call.first = whole_rewrite(call.first)
    source = f"/b/{escape(call.first.source_bucket.removeprefix(BUCKETS))}/o/{escape(call.first.source_object)}"
    reply = call.ask_json("POST", f"{source}/rewriteTo{call.object_path}", object_properties(call.first.destination))
    resource = object_message(reply.pop("resource")) if reply["done"] else None
    if not reply["done"]:
        reply["rewriteToken"] += ":" + call.first.SerializeToString().hex()
    return json_format.ParseDict(reply, new("RewriteResponse", resource=resource), ignore_unknown_fields=True)
