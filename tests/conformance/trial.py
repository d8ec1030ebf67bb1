"""What a check works with: its part of the folder, its daemon, the service, and its findings."""

import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tests.conformance import replies
from tests.conformance.bucket import Bucket
from tests.conformance.cost import Cost
from tests.conformance.daemon import Daemon
from tests.conformance.findings import Findings
from tests.conformance.folder import Folder
from tests.conformance.identity import Identity
from tests.conformance.redaction import Redactor
from tests.conformance.service import Service, Unanswered, demand
from tests.conformance.stopping import Signals
from tests.origin.http.messages import Headers
from tests.support import HIT, Client, Reply

_PROPERTY_HEADERS = {
    "contentType": "Content-Type",
    "contentEncoding": "Content-Encoding",
    "contentDisposition": "Content-Disposition",
    "contentLanguage": "Content-Language",
    "cacheControl": "Cache-Control",
    "customTime": "x-goog-custom-time",
}

Ask = Callable[..., Reply]


@dataclass(frozen=True)
class Check:
    name: str
    title: str
    cost: Cost
    run: Callable[["Trial"], None]


@dataclass(frozen=True)
class Site:
    """What all the checks of a run share."""

    folder: Folder
    bucket: Bucket
    direct: Service
    identity: Identity
    grpc_endpoint: str | None  # "" is Google's, and None is none
    redactor: Redactor


@dataclass(frozen=True)
class Version:
    generation: int
    created: int
    size: int
    xml_etag: str
    json_etag: str


class Trial:
    def __init__(self, site: Site, daemon: Daemon, findings: Findings, signals: Signals) -> None:
        self.site = site
        self.direct = site.direct
        self.daemon = daemon
        self.findings = findings
        self.stop_if_interrupted = signals.stop_if_received
        self.cache = daemon.start()
        self._numbers = itertools.count()

    def restart(self, changes: Mapping[str, object] | None = None) -> None:
        self.stop_daemon()
        repeats, self.cache = self.cache.repeats, self.daemon.start(changes)
        self.cache.repeats = repeats

    def stop_daemon(self) -> None:
        self.cache.close()
        if status := self.daemon.stop():
            self.findings.differ("exit status of the daemon", "SIGTERM", status, "(it should be 0)")

    def name(self, name: str) -> str:
        """An object's whole name. Every check has a folder of its own."""
        return f"{self.site.folder.name}{self.findings.name}/{name}"

    def path(self, name: str) -> str:
        return f"{self.site.folder.bucket}/{self.name(name)}"

    @property
    def upload_api(self) -> str:
        """Zonal buckets take no JSON uploads, and some emulators no others."""
        return "xml" if self.site.bucket.is_zonal else "json"

    def fresh(self, data: bytes, properties: Mapping[str, Any] | None = None) -> str:
        """Uploads directly, under a name without digits that the daemon cannot guess. Returns the path."""
        self.stop_if_interrupted()
        name = "".join(chr(ord("a") + int(digit)) for digit in str(next(self._numbers)))
        properties = dict(properties or {})
        if self.site.bucket.is_zonal:
            headers = {header: properties[key] for key, header in _PROPERTY_HEADERS.items() if key in properties}
            for key, value in properties.get("metadata", {}).items():
                headers[f"x-goog-meta-{key}"] = value.encode().decode("latin-1")
            reply = self.direct.put(self.path(name), data, headers=headers)
        else:
            resource = json.dumps({"name": self.name(name)} | properties)
            media_type = properties.get("contentType", "application/octet-stream")
            head = f"--edge\r\nContent-Type: application/json\r\n\r\n{resource}\r\n--edge\r\nContent-Type: {media_type}"
            reply = self.direct.request(
                "POST",
                f"/upload{self.site.folder.api}/o?uploadType=multipart",
                f"{head}\r\n\r\n".encode() + data + b"\r\n--edge--\r\n",
                {"Content-Type": "multipart/related; boundary=edge"},
            )
        demand(reply, "upload an object")
        return self.path(name)

    def version(self, path: str) -> Version | None:
        """The live one, as the service describes it."""
        reply = self.direct.stat(path)
        if reply.status == 404:
            return None
        resource = demand(reply, "read an object's metadata").json()
        created = datetime.fromisoformat(resource["timeCreated"][:19] + "+00:00")
        xml_etag = self.direct.head(path).headers.get("etag", '"none"')
        generation, size = int(resource["generation"]), int(resource.get("size", 0))
        return Version(generation, int(created.timestamp()) * 1_000_000, size, xml_etag, resource.get("etag", "none"))

    def through_daemon(self, ask: Ask, *arguments: Any, **options: Any) -> Reply:
        """No answer from the daemon is a finding and not a failure of the run, so it becomes a status of 0."""
        self.stop_if_interrupted()
        try:
            return ask(self.cache, *arguments, **options)
        except Unanswered as error:
            return Reply(0, Headers(), str(error).encode())

    def same(self, ask: Ask, *arguments: Any, **options: Any) -> Reply:
        """Calls `ask`, such as `Client.get`, on both, and notes how the replies differ. Returns the daemon's."""
        ours, theirs = self.through_daemon(ask, *arguments, **options), ask(self.direct, *arguments, **options)
        words = [repr(argument) for argument in arguments if argument is not None]
        words += [f"{key}={value!r}" for key, value in options.items() if value != {}]
        request = f"{ask.__name__}({', '.join(words)})"
        self.judge(request + (f" [{ours.cache_status}]" if ours.cache_status else ""), ours, theirs, ask is Client.head)
        return ours

    def judge(self, request: str, ours: Reply, theirs: Reply, is_head: bool = False) -> None:
        self.findings.compared += 1
        self.findings.hits += ours.cache_status == HIT
        for found in replies.compare(ours, self.cache, theirs, self.direct, is_head):
            self.findings.differ(found.what, request, found.ours, found.theirs)

    def expect_bytes(self, request: str, ours: bytes, wanted: bytes) -> None:
        self.findings.compared += 1
        if ours != wanted:
            self.findings.differ("content", request, replies.summary(ours), replies.summary(wanted))
