"""Every call by which a client can change an object.

Each function takes the steps that come before the decisive request, and returns that request unsent."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import quote
from xml.sax.saxutils import escape

from tests.support.client import Client, Reply, target

JSON = {"Content-Type": "application/json"}


@dataclass
class Call:
    method: str
    target: str
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    def send(self, client: Client) -> Reply:
        return client.request(self.method, self.target, self.body, self.headers)


@dataclass
class Job:
    """The object to change, and what a call may need for that: another name in the bucket, or bytes."""

    client: Client
    bucket: str
    name: str
    other: str
    data: bytes

    @property
    def xml(self) -> str:
        return target(f"{self.bucket}/{self.name}")

    @property
    def api(self) -> str:
        return f"/storage/v1/b/{self.bucket}"

    @property
    def this(self) -> str:
        return f"o/{quote(self.name, safe='')}"

    @property
    def that(self) -> str:
        return f"o/{quote(self.other, safe='')}"


Write = Callable[[Job], Call]
WRITES: dict[str, Write] = {}


def _write(function: Write) -> Write:
    WRITES[function.__name__] = function
    return function


def json_call(method: str, target: str, value: object, headers: dict[str, str] | None = None) -> Call:
    return Call(method, target, json.dumps(value).encode(), JSON | (headers or {}))


def batch(client: Client, *calls: Call) -> Call:
    """As the Python client frames one: with bare LFs and absolute URLs."""
    body = b""
    for call in calls:
        lines = [
            "--==part==",
            "Content-Type: application/http",
            "",
            f"{call.method} {client.url}{call.target} HTTP/1.1",
        ]
        lines += [f"{name}: {value}" for name, value in call.headers.items()]
        body += "\n".join(lines).encode() + b"\n\n" + call.body + b"\n"
    headers = {"Content-Type": 'multipart/mixed; boundary="==part=="'}
    return Call("POST", "/batch/storage/v1", body + b"--==part==--\n", headers)


@_write
def media_upload(job: Job) -> Call:
    return Call("POST", f"/upload{job.api}/o?uploadType=media&name={quote(job.name)}&fields=size", job.data)


@_write
def multipart_upload(job: Job) -> Call:
    """As gcloud frames one, and with the name only in the body."""
    head = f"--==part==\nContent-Type: application/json\n\n{json.dumps({'name': job.name})}\n--==part==\n\n"
    headers = {"Content-Type": "multipart/related; boundary='==part=='"}
    return Call(
        "POST", f"/upload{job.api}/o?uploadType=multipart", head.encode() + job.data + b"\n--==part==--", headers
    )


def _open_session(job: Job, route: str) -> str:
    opened = job.client.send_json("POST", f"{route}{job.api}/o?uploadType=resumable", {"name": job.name})
    return opened.headers["location"]


@_write
def resumable_upload(job: Job) -> Call:
    return Call("PUT", _open_session(job, "/upload"), job.data, {"Content-Range": "bytes 0-*/*"})


@_write
def resumable_upload_ended_by_a_query(job: Job) -> Call:
    session, size = _open_session(job, "/resumable/upload"), 256 * 1024
    headers = {"Content-Range": f"bytes 0-{size - 1}/*", "X-GUploader-No-308": "yes"}
    unfinished = job.client.request("POST", session, job.data[:size].ljust(size), headers)
    assert (unfinished.status, unfinished.headers["x-http-status-code-override"]) == (200, "308")
    return Call("POST", session, b"", {"Content-Range": f"bytes */{size}"})


@_write
def compose(job: Job) -> Call:
    return json_call("POST", f"{job.api}/{job.this}/compose", {"sourceObjects": [{"name": job.other}]})


@_write
def compose_that_deletes_it(job: Job) -> Call:
    body = {"sourceObjects": [{"name": job.name}], "deleteSourceObjects": True}
    return json_call("POST", f"{job.api}/{job.that}/compose", body)


@_write
def copy(job: Job) -> Call:
    return json_call("POST", f"{job.api}/{job.that}/copyTo/b/{job.bucket}/{job.this}", {})


@_write
def rewrite(job: Job) -> Call:
    return json_call("POST", f"{job.api}/{job.that}/rewriteTo/b/{job.bucket}/{job.this}?fields=done", {})


@_write
def move_onto_it(job: Job) -> Call:
    return Call("POST", f"{job.api}/{job.that}/moveTo/{job.this}")


@_write
def move_away(job: Job) -> Call:
    return Call("POST", f"{job.api}/{job.this}/moveTo/{job.that}")


@_write
def patch(job: Job) -> Call:
    return json_call("PATCH", f"{job.api}/{job.this}", {"metadata": {"size": str(len(job.data))}})


@_write
def patch_by_post(job: Job) -> Call:
    return json_call("POST", f"{job.api}/{job.this}", {"contentLanguage": "fi"}, {"X-HTTP-Method-Override": "PATCH"})


@_write
def update(job: Job) -> Call:
    return json_call("PUT", f"{job.api}/{job.this}", {"contentType": "text/csv", "cacheControl": "no-cache"})


@_write
def set_acl(job: Job) -> Call:
    return json_call("PUT", f"{job.api}/{job.this}/acl/allUsers", {"role": "READER"})


@_write
def set_policy(job: Job) -> Call:
    return json_call("PUT", f"{job.api}/{job.this}/iam", {"bindings": []})


@_write
def delete(job: Job) -> Call:
    return Call("DELETE", f"{job.api}/{job.this}")


@_write
def restore(job: Job) -> Call:
    deleted = job.client.list(job.bucket, prefix=job.name, softDeleted="true").json().get("items", [])
    generation = deleted[0]["generation"] if deleted else 1
    return Call("POST", f"{job.api}/{job.this}/restore?generation={generation}")


@_write
def bulk_restore(job: Job) -> Call:
    return json_call("POST", f"{job.api}/o/bulkRestore", {"allowOverwrite": True})


def _folder(name: str) -> str:
    return "folders/" + quote(name.partition("/")[0] + "/", safe="")


@_write
def rename_its_folder(job: Job) -> Call:
    return Call("POST", f"{job.api}/{_folder(job.name)}/renameTo/{_folder('renamed')}")


@_write
def delete_its_folder(job: Job) -> Call:
    return Call("POST", f"{job.api}/{_folder(job.name)}/deleteRecursive")


@_write
def batched_delete(job: Job) -> Call:
    return batch(job.client, Call("GET", f"{job.api}/{job.that}"), delete(job))


@_write
def batched_patch(job: Job) -> Call:
    return batch(job.client, patch(job))


@_write
def batched_copy(job: Job) -> Call:
    return batch(job.client, copy(job))


@_write
def xml_upload(job: Job) -> Call:
    return Call("PUT", job.xml, job.data, {"x-goog-meta-by": "xml", "Content-Type": "image/png"})


@_write
def xml_copy(job: Job) -> Call:
    return Call("PUT", job.xml, b"", {"x-goog-copy-source": target(f"{job.bucket}/{job.other}")})


@_write
def xml_compose(job: Job) -> Call:
    body = f"<ComposeRequest><Component><Name>{escape(job.other)}</Name></Component></ComposeRequest>"
    return Call("PUT", f"{job.xml}?compose", body.encode())


@_write
def xml_set_acl(job: Job) -> Call:
    return Call("PUT", f"{job.xml}?acl", b"<AccessControlList/>")


@_write
def xml_form_upload(job: Job) -> Call:
    start = '--==part==\r\nContent-Disposition: form-data; name="{}"\r\n\r\n'
    fields = {"key": job.name, "policy": "e30=", "x-goog-signature": "5167a7e0"}
    head = "".join(f"{start.format(name)}{value}\r\n" for name, value in fields.items()) + start.format("file")
    headers = {"Content-Type": 'multipart/form-data; boundary="==part=="'}
    return Call("POST", f"/{job.bucket}", head.encode() + job.data + b"\r\n--==part==--\r\n", headers)


@_write
def xml_resumable_upload(job: Job) -> Call:
    opened = job.client.request("POST", job.xml, b"", {"x-goog-resumable": "start"})
    return Call("PUT", opened.headers["location"], job.data)


@_write
def xml_multipart_upload(job: Job) -> Call:
    [upload_id] = re.findall(
        "<UploadId>(.*)</UploadId>", job.client.request("POST", f"{job.xml}?uploads=").body.decode()
    )
    etag = job.client.request("PUT", f"{job.xml}?partNumber=1&uploadId={upload_id}", job.data).headers["etag"]
    part = f"<Part><PartNumber>1</PartNumber><ETag>{etag}</ETag></Part>"
    body = f"<CompleteMultipartUpload>{part}</CompleteMultipartUpload>"
    return Call("POST", f"{job.xml}?uploadId={upload_id}", body.encode())


@_write
def xml_delete(job: Job) -> Call:
    return Call("DELETE", job.xml)


@_write
def xml_multi_delete(job: Job) -> Call:
    body = f"<Delete><Object><Key>{escape(job.name)}</Key></Object></Delete>"
    return Call("POST", f"/{job.bucket}?delete", body.encode())
