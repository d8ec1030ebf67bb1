"""Changing an object's metadata or ACL, and deleting it."""

from tests.origin.api.backend import Backend
from tests.origin.api.conditions import Conditions
from tests.origin.api.parsing import integer, json_body, xml_body
from tests.origin.api.resources import (
    DEFAULT_ACL,
    EDITABLE,
    OWNER,
    acl_entries,
    json_reply,
    object_reply,
    xml_reply,
)
from tests.origin.errors import GcsError, element
from tests.origin.http.messages import Request, Response
from tests.origin.store import Version, merge_patch

MAX_DELETES = 1000


def patch(gcs: Backend, request: Request) -> Response:
    return _edit(gcs, request, keep_others=True)


def update(gcs: Backend, request: Request) -> Response:
    return _edit(gcs, request, keep_others=False)


def delete(gcs: Backend, request: Request) -> Response:
    with gcs.store.lock:
        version = _target(gcs, request, "write")
        gcs.store.delete(gcs.store.bucket(request.bucket), version, bool(_generation(request)))
    return Response(204, [])


def delete_many(gcs: Backend, request: Request) -> Response:
    body = xml_body(request)
    entries = body.findall("Object")
    if not 1 <= len(entries) <= MAX_DELETES:
        raise GcsError(400, f"A request may delete between 1 and {MAX_DELETES} objects.", code="MalformedXML")
    results = ""
    for entry in entries:
        name, generation = entry.findtext("Key", ""), integer(entry.findtext("VersionId"))
        try:
            with gcs.store.lock:
                bucket = gcs.authorize(request, "write", name)
                gcs.store.delete(bucket, bucket.find(name, generation), generation is not None)
        except GcsError as error:
            if error.status == 401 or error.code in ("NoSuchBucket", "UserProjectMissing"):
                raise
            if error.code != "NoSuchKey":
                results += f"<Error>{element('Key', name)}{element('Code', error.code)}</Error>"
                continue
        if body.findtext("Quiet", "").lower() != "true":
            results += f"<Deleted>{element('Key', name)}</Deleted>"
    return xml_reply("DeleteResult", results)


def get_acl(gcs: Backend, request: Request) -> Response:
    version = _target(gcs, request, "read")
    if request.api == "xml":
        return xml_reply("AccessControlList", f"<Owner>{element('ID', OWNER['entity'])}</Owner>")
    if "entity" in request.arguments:
        return _acl_entry_reply(request, version, request.arguments["entity"])
    return json_reply(request, {"kind": "storage#objectAccessControls", "items": acl_entries(version)})


def set_acl_entry(gcs: Backend, request: Request) -> Response:
    body = json_body(request)
    entity = request.arguments.get("entity") or body.get("entity")
    removing = request.method == "DELETE"
    if not entity or not (removing or body.get("role")):
        raise GcsError(400, "An entity and a role are required.", reason="required")
    with gcs.store.lock:
        version = _target(gcs, request, "write")
        acl = [entry for entry in version.properties.get("acl", DEFAULT_ACL) if entry["entity"] != entity]
        acl += [] if removing else [{"entity": entity, "role": body["role"]}]
        version = gcs.store.edit(version, version.properties | {"acl": acl})
    return Response(204, []) if removing else _acl_entry_reply(request, version, entity)


def get_policy(gcs: Backend, request: Request) -> Response:
    version = _target(gcs, request, "read")
    return json_reply(request, {"kind": "storage#policy", "etag": version.json_etag})


def touch(gcs: Backend, request: Request) -> Response:
    """XML ACL and retention, and an object's IAM policy. All that a cache can see of them is the metageneration."""
    with gcs.store.lock:
        version = _target(gcs, request, "write")
        version = gcs.store.edit(version, version.properties)
    if request.api == "xml":
        return Response(200, [])
    return json_reply(request, {"kind": "storage#policy", "etag": version.json_etag})


def _target(gcs: Backend, request: Request, permission: str) -> Version:
    version = gcs.authorize(request, permission).find(request.name, _generation(request))
    Conditions.of(request).check(version)
    return version


def _edit(gcs: Backend, request: Request, keep_others: bool) -> Response:
    changes = {key: value for key, value in json_body(request).items() if key in EDITABLE}
    with gcs.store.lock:
        version = _target(gcs, request, "write")
        kept = {key: value for key, value in version.properties.items() if keep_others or key not in EDITABLE}
        properties = {key: value for key, value in merge_patch(kept, changes).items() if value not in ("", {})}
        return object_reply(gcs.url, request, gcs.store.edit(version, properties))


def _acl_entry_reply(request: Request, version: Version, entity: str) -> Response:
    for entry in acl_entries(version):
        if entry["entity"] == entity:
            return json_reply(request, entry)
    raise GcsError(404)


def _generation(request: Request) -> int | None:
    """gcsfuse deletes the live version by asking for generation 0."""
    return integer(request.query.get("generation")) or None
