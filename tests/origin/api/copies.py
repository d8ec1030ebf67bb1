"""Calls that make an object from others: compose, copy, rewrite, move and restore."""

from typing import Any
from urllib.parse import unquote

from tests.origin.api import drafts
from tests.origin.api.backend import Backend
from tests.origin.api.conditions import Conditions
from tests.origin.api.encryption import check_key
from tests.origin.api.parsing import check_object_name, integer, json_body, xml_body
from tests.origin.api.reads import version_headers
from tests.origin.api.resources import (
    EDITABLE,
    json_reply,
    object_renderer,
    object_reply,
    rfc3339,
    selected_fields,
    xml_reply,
)
from tests.origin.content import Joined
from tests.origin.errors import GcsError, element, no_such_object
from tests.origin.http.messages import Request, Response
from tests.origin.store import Version

MAX_COMPOSE_SOURCES = 32

# A name, the generation to read, and the generation that it must have.
Component = tuple[str, int | None, int | None]


def compose_json(gcs: Backend, request: Request) -> Response:
    body = json_body(request)
    components = [
        (
            source.get("name", ""),
            integer(source.get("generation")),
            integer((source.get("objectPreconditions") or {}).get("ifGenerationMatch")),
        )
        for source in body.get("sourceObjects", [])
    ]
    version = _compose(gcs, request, body.get("destination") or {}, components, bool(body.get("deleteSourceObjects")))
    return object_reply(gcs.url, request, version)


def compose_xml(gcs: Backend, request: Request) -> Response:
    components = [
        (node.findtext("Name", ""), integer(node.findtext("Generation")), integer(node.findtext("IfGenerationMatch")))
        for node in xml_body(request).iter("Component")
    ]
    resource = drafts.resource_from_headers(request.headers)
    return drafts.xml_write_reply(_compose(gcs, request, resource, components, delete_sources=False))


def copy_json(gcs: Backend, request: Request) -> Response:
    resource = json_body(request)
    with gcs.store.lock:
        return object_reply(gcs.url, request, _copy(gcs, request, _json_source(gcs, request), resource))


def copy_xml(gcs: Backend, request: Request) -> Response:
    headers = request.headers
    bucket, _, name = unquote(headers["x-goog-copy-source"]).removeprefix("/").partition("/")
    replaces = headers.get("x-goog-metadata-directive") == "REPLACE"
    with gcs.store.lock:
        source = _source(gcs, request, bucket, name, integer(headers.get("x-goog-copy-source-generation")))
        version = _copy(gcs, request, source, drafts.resource_from_headers(headers) if replaces else {})
    inner = element("LastModified", rfc3339(version.created)) + element("ETag", version.xml_etag)
    return xml_reply("CopyObjectResult", inner, version_headers(version))


def rewrite(gcs: Backend, request: Request) -> Response:
    """Takes several calls when `maxBytesRewrittenPerCall` is less than the size. The token is the progress."""
    resource = json_body(request)
    render = object_renderer(gcs.url, request, selected_fields(request).get("resource", {}))
    with gcs.store.lock:
        source = _json_source(gcs, request)
        step = integer(request.query.get("maxBytesRewrittenPerCall")) or source.size
        progress = min((integer(request.query.get("rewriteToken")) or 0) + step, source.size)
        reply: dict[str, Any] = {
            "kind": "storage#rewriteResponse",
            "totalBytesRewritten": str(progress),
            "objectSize": str(source.size),
            "done": progress == source.size,
        }
        if reply["done"]:
            reply["resource"] = render(_copy(gcs, request, source, resource))
        else:
            gcs.authorize(request, "write")
            reply["rewriteToken"] = str(progress)
    return json_reply(request, reply)


def move(gcs: Backend, request: Request) -> Response:
    name = request.arguments["source"]
    with gcs.store.lock:
        gcs.authorize(request, "write", name)
        bucket = gcs.authorize(request, "write")
        check_object_name(request.name)
        if name == request.name:
            raise GcsError(400, "The source and destination names must differ.")
        source = bucket.find(name)
        Conditions.of(request, source=True).check(source)
        version = _recreate(gcs, request, source)
        bucket.unlink(name)
    return object_reply(gcs.url, request, version)


def restore(gcs: Backend, request: Request) -> Response:
    with gcs.store.lock:
        bucket = gcs.authorize(request, "write")
        source = bucket.soft_deleted.get((request.name, integer(request.query.get("generation")) or 0))
        if source is None:
            raise no_such_object(request.bucket, request.name)
        return object_reply(gcs.url, request, _recreate(gcs, request, source))


def _recreate(gcs: Backend, request: Request, source: Version) -> Version:
    bucket = gcs.store.bucket(request.bucket)
    Conditions.of(request).check(bucket.live.get(request.name))
    kept = {"key_sha256": source.key_sha256, "components": source.components, "finalized": source.finalized}
    return gcs.store.create(bucket, request.name, source.content, source.properties, **kept)


def _json_source(gcs: Backend, request: Request) -> Version:
    generation = integer(request.query.get("sourceGeneration"))
    return _source(gcs, request, request.arguments["source_bucket"], request.arguments["source"], generation)


def _source(gcs: Backend, request: Request, bucket: str, name: str, generation: int | None) -> Version:
    source = gcs.authorize(request, "read", name, bucket).find(name, generation)
    Conditions.of(request, source=True).check(source)
    check_key(request, source, source=True)
    return source


def _copy(gcs: Backend, request: Request, source: Version, resource: dict[str, Any]) -> Version:
    describes_itself = any(key in resource for key in EDITABLE)
    draft = drafts.begin(gcs, request, resource if describes_itself else source.properties | resource)
    return drafts.commit(gcs, draft, source.content, source.components)


def _compose(
    gcs: Backend, request: Request, resource: dict[str, Any], components: list[Component], delete_sources: bool
) -> Version:
    draft = drafts.begin(gcs, request, resource)
    draft.hashes = {}  # GCS ignores a wrong CRC32C here
    if not 1 <= len(components) <= MAX_COMPOSE_SOURCES:
        raise GcsError(400, f"The number of source components must be between 1 and {MAX_COMPOSE_SOURCES}.")
    with gcs.store.lock:
        sources = []
        for name, generation, required_generation in components:
            source = gcs.authorize(request, "read", name).find(name, generation)
            if delete_sources:
                gcs.authorize(request, "write", name)
            Conditions(required_generation).check(source)
            check_key(request, source)
            sources.append(source)
        if len({source.properties["storageClass"] for source in sources}) > 1:
            raise GcsError(400, "The source components must have the same storage class.")
        content = Joined(source.content for source in sources)
        version = drafts.commit(gcs, draft, content, sum(source.components or 1 for source in sources))
        for source in sources:
            if delete_sources and draft.bucket.live.get(source.name) is source:
                gcs.store.delete(draft.bucket, source, by_generation=False)  # assumed to respect versioning
    return version
