"""A parallel upload must leave the object that a direct upload leaves, but for its MD5, and nothing staged."""

import contextlib
import random
from typing import Any

from tests.conformance.bucket import list_uploads
from tests.conformance.cost import LISTING, Cost, comparison, upload
from tests.conformance.daemon import metric
from tests.conformance.findings import NotRun
from tests.conformance.relay import relay
from tests.conformance.service import demand, explain
from tests.conformance.trial import Check, Trial
from tests.support import MIB, Client, Reply, wait_until
from tests.support.parallel import PART, Session

_SIZE = 16 * MIB + 5  # just enough to go in parts
_CHUNK = 8 * MIB
_PROPERTIES: dict[str, Any] = {"contentType": "model/weights", "metadata": {"step": "1"}}
_SAME_FIELDS = ("size", "crc32c", "contentType", "metadata", "storageClass", "kmsKeyName", "metageneration")


def _resumable(client: Client, path: str, data: bytes) -> Reply:
    session = Session(client, path, **_PROPERTIES)
    reply = session.opening
    for start in range(0, len(data), _CHUNK) if reply.status == 200 else ():
        reply = session.chunk(data, start, start + _CHUNK if start + _CHUNK < len(data) else None)
        if reply.status != 308:
            break
    return reply


def _run(trial: Trial) -> None:
    if trial.site.bucket.is_zonal:
        raise NotRun("A zonal bucket takes no multipart upload or compose. Run this check on another bucket.")
    data, ours, theirs = random.randbytes(_SIZE), trial.path("cached"), trial.path("direct")
    wanted = demand(_resumable(trial.direct, theirs, data), "upload directly").json()

    with relay(trial.site.folder, trial.direct) as url:
        try:
            trial.restart({"upstream": url, "ca-file": "", "parallel-upload": "yes"})
            _upload_and_refuse(trial, data, ours, theirs, wanted)
            uploads, parts = metric(trial.cache, "uploads_parallel_total"), metric(trial.cache, "upload_parts_total")
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: not trial.daemon.has_open_uploads)
        finally:
            trial.stop_daemon()

    # Without the relay, which changes the framing of replies. What was uploaded is still cached.
    trial.restart()
    trial.expect_bytes("a direct read of the upload", trial.direct.get(ours, api="json").body, data)
    trial.same(Client.get, ours, api="json")
    trial.same(Client.get, ours, (PART - 5, PART + 5))
    trial.same(Client.stat, ours)
    if not uploads:
        raise NotRun("The daemon uploaded in one stream. Run this check on a service with XML multipart uploads.")
    trial.findings.note(f"{uploads} uploads went in {parts} parts.")

    folder = trial.site.folder
    staged = demand(trial.direct.list(folder.bucket, prefix=f"{folder.name}.", versions="true"), "list").json()
    left = len(staged.get("items", [])) + list_uploads(trial.direct, folder).body.count(b".gcscache-upload-")
    trial.findings.expect("number of staged objects and uploads", "a listing afterwards", left, 0)


def _upload_and_refuse(trial: Trial, data: bytes, ours: str, theirs: str, wanted: dict[str, Any]) -> None:
    request = "a resumable upload"
    reply = trial.through_daemon(_resumable, ours, data)
    trial.findings.expect("status", request, explain(reply), "200")
    for name in _SAME_FIELDS if reply.status == 200 else ():
        trial.findings.expect(f"field {name}", request, reply.json().get(name), wanted.get(name))

    # Other bytes, so that the reads afterwards show whether the refused upload left its mark.
    options: dict[str, Any] = {"api": "json", "ifGenerationMatch": 0}
    refusals = (
        trial.through_daemon(Client.put, ours, data[::-1], **options),
        trial.direct.put(theirs, data[::-1], **options),
    )
    trial.findings.expect("status", "an upload whose precondition fails", *(reply.status for reply in refusals))


# Besides its parts, an upload is opened, completed and composed, and looked at twice. Both the staged object and the
# final one are stored.
_IN_PARTS = Cost(objects=2, class_a=_SIZE // PART + 1 + 3, class_b=3, written=2 * _SIZE)
_COST = (upload(_SIZE) + _IN_PARTS) * 2 + comparison(_SIZE) + comparison(MIB) * 3 + LISTING * 2
CHECK = Check("parallel", "A parallel upload, and one whose precondition fails", _COST, _run)
