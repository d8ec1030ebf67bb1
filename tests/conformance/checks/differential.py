"""The random walk of the differential scenarios, on one bucket.

Every write goes through the daemon to one folder and directly to a twin, and the replies are compared without their
generations and times. Every read of the first folder goes both ways."""

import random
import re
from collections.abc import Sequence
from typing import Any

from tests.conformance.cost import LISTING, Cost, comparison, upload
from tests.conformance.service import Service
from tests.conformance.trial import Ask, Check, Trial, Version
from tests.origin.http.messages import Headers
from tests.support import KIB, Client, Reply
from tests.support.walk import NAMES, SIZES, WEIGHTS, Walk
from tests.support.writes import WRITES, Job

_SEED = 1
_CACHED, _DIRECT = "cached/", "direct/"

_COPIES = [
    "compose",
    "compose_that_deletes_it",
    "copy",
    "rewrite",
    "restore",
    "batched_copy",
    "xml_copy",
    "xml_compose",
]
# Named one by one, since the other writes act on the whole bucket or its top folders, or change who may read.
SAFE_WRITES = [
    *("media_upload", "multipart_upload", "resumable_upload", "resumable_upload_ended_by_a_query"),
    *("xml_upload", "xml_resumable_upload", "xml_multipart_upload"),
    *_COPIES,
    *("move_onto_it", "move_away", "patch", "patch_by_post", "update", "batched_patch"),
    *("delete", "batched_delete", "xml_delete", "xml_multi_delete"),
]
# Each write once, and the other steps in their usual proportion to that.
_COUNTS = {step: round(weight * len(SAFE_WRITES) / WEIGHTS["write"]) for step, weight in WEIGHTS.items()}
_SIZES = [SIZES[number % len(SIZES)] for number in range(len(NAMES) + _COUNTS["write"] + _COUNTS["upload"])]

_VARYING = [
    (rb"\b\d{16}\b", b"GENERATION"),
    (rb"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)|\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT", b"TIME"),
    (rb"\bC[A-Za-z0-9+/]{12,16}=+", b"ETAG"),
    (rb"batch_[\w-]+", b"BOUNDARY"),
    (rb"<Location>https?://[^/]+", b"<Location>"),
    (rb"differential(/|%2F)(cached|direct)", b"differential"),
]


def _masked(reply: Reply) -> Reply:
    """Without what must differ between an object and its twin."""

    def mask(text: bytes) -> bytes:
        for pattern, label in _VARYING:
            text = re.sub(pattern, label, text)
        return text

    body = reply.body
    if reply.headers.get("content-type").startswith("multipart/mixed"):
        body = b" ".join(re.findall(rb"^HTTP/1.1 (\d+)", body, re.MULTILINE))
    lines = [(name, mask(value.encode()).decode()) for name, value in reply.headers.lines]
    return Reply(reply.status, Headers(line for line in lines if line[0].lower() != "content-length"), mask(body))


class _BucketWalk(Walk):
    def __init__(self, trial: Trial) -> None:
        super().__init__(_SEED, trial.site.folder.bucket, trial.name(_CACHED))
        self.refused: set[str] = set()
        self._trial = trial
        self._writes = self.random.sample(SAFE_WRITES, len(SAFE_WRITES))
        self._sizes = self.random.sample(_SIZES, len(_SIZES))
        self._history: dict[str, Sequence[Version]] = {}
        self._changed = set(NAMES)

    def compare(self, ask: Ask, *arguments: Any, **options: Any) -> None:
        self._trial.same(ask, *arguments, **options)

    def versions(self) -> Sequence[Version]:
        known = self._history.get(self.name, [])
        if self.name in self._changed:
            self._changed.remove(self.name)
            if (live := self._trial.version(self.path)) and live not in known:
                known = self._history[self.name] = [live, *known][:3]
        return known

    def data(self) -> bytes:
        return self.random.randbytes(self._sizes.pop())

    def fill(self) -> None:
        for name in NAMES:
            self.name = name
            self._put(self.data(), {"api": self._trial.upload_api})

    def upload(self) -> None:
        self._put(*self.draw_upload())

    def write(self) -> None:
        kind, data = self._writes.pop(), self.data()
        other = self.random.choice([name for name in NAMES if name != self.name])

        def write(client: Client, folder: str) -> Reply:
            try:
                call = WRITES[kind](Job(client, self.bucket, folder + self.name, folder + other, data))
            except (KeyError, ValueError, AssertionError):
                return Reply(0, Headers(), b"an earlier step of this write was refused")
            return call.send(client)

        self._write_both(kind, write)
        self._changed.add(other)

    def disturb(self) -> None:
        if self.random.random() < 0.5:
            self._trial.restart()
        else:
            self._trial.through_daemon(Service.request, "POST", "/_gcscache/expire", b"")

    def _put(self, data: bytes, options: dict[str, Any]) -> None:
        def put(client: Client, folder: str) -> Reply:
            return client.put(f"{self.bucket}/{folder}{self.name}", data, **options)

        self._write_both(f"put{options}", put)

    def _write_both(self, kind: str, write: Ask) -> None:
        trial = self._trial
        ours, theirs = trial.through_daemon(write, self.folder), write(trial.direct, trial.name(_DIRECT))
        trial.judge(f"{kind} on {self.path!r}", _masked(ours), _masked(theirs))
        self._changed.add(self.name)
        if theirs.status not in (200, 201, 204, 404) and not kind.startswith("put"):
            self.refused.add(f"{kind} ({theirs.status or 'at an earlier step'})")


def _run(trial: Trial) -> None:
    walk = _BucketWalk(trial)
    walk.fill()
    steps = [step for step, count in _COUNTS.items() for _ in range(count)]
    for step in random.Random(_SEED).sample(steps, len(steps)):
        walk.wander([walk.bucket])
        getattr(walk, step)()
    if walk.refused:
        trial.findings.note(f"The service refused: {', '.join(sorted(walk.refused))}")


def _cost() -> Cost:
    # One kind of resumable upload pads its data, and gzip adds a little.
    writes = sum((upload(size + KIB) for size in _SIZES), Cost(written=256 * KIB))
    # A copy stores its source once more. A multipart upload takes three requests, and a restore lists first.
    writes += Cost(class_a=4, class_b=1, written=max(SIZES) * len(_COPIES))
    looks = Cost(class_b=2) * (len(_SIZES) + _COUNTS["write"])
    reads = comparison(max(SIZES) + KIB) * _COUNTS["read"] + comparison() * _COUNTS["stat"]
    return writes * 2 + looks + reads + LISTING * (2 * _COUNTS["list"])


CHECK = Check("differential", "A random walk of reads, listings, restarts and each kind of write", _cost(), _run)
