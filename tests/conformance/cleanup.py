"""Removes all that is in the run's folder: unfinished multipart uploads, every version of every object, and folders.

It goes by listings and not by a record of what was sent, so a write whose reply was lost is found too."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from tests.conformance.bucket import Bucket, list_uploads
from tests.conformance.folder import Folder
from tests.conformance.service import Service, demand
from tests.conformance.stopping import Failure
from tests.support.client import target

_THREADS = 8
_NOT_SUPPORTED = (400, 404, 405, 501)


def clean_up(direct: Service, folder: Folder, bucket: Bucket) -> list[str]:
    """Returns the reasons why something may be left."""
    steps: list[Callable[[], None]] = [
        lambda: _delete_until_gone(direct, lambda: _uploads(direct, folder), "an unfinished multipart upload"),
        lambda: _delete_until_gone(direct, lambda: _objects(direct, folder), "an object"),
    ]
    if bucket.is_hierarchical:
        steps.append(lambda: _delete_folders(direct, folder, bucket))
    problems = []
    for step in steps:
        try:
            step()
        except (Failure, ValueError, ElementTree.ParseError) as problem:
            problems.append(str(problem))
    return problems


def _delete_until_gone(direct: Service, find: Callable[[], list[str]], what: str) -> None:
    def delete_all(targets: list[str]) -> list[str]:
        refusals = []
        with contextlib.closing(direct.another()) as service:
            for one in targets:
                reply = service.request("DELETE", one)
                try:
                    demand(reply, f"delete {what}")
                except Failure as refusal:
                    refusals.append(str(refusal))
        return refusals

    found = find()
    while found:
        with ThreadPoolExecutor(_THREADS) as threads:
            shares = [found[first::_THREADS] for first in range(min(_THREADS, len(found)))]
            refusals = [refusal for share in threads.map(delete_all, shares) for refusal in share]
        earlier, found = found, find()
        if found == earlier:
            raise Failure(f"{len(found)} left: {refusals[0] if refusals else f'{what} is listed after its deletion'}")


def _uploads(direct: Service, folder: Folder) -> list[str]:
    reply = list_uploads(direct, folder)
    if reply.status in _NOT_SUPPORTED:
        return []
    uploads = ElementTree.fromstring(demand(reply, "list multipart uploads").body).findall("{*}Upload")
    pairs = [(upload.findtext("{*}Key", ""), upload.findtext("{*}UploadId")) for upload in uploads]
    return [target(f"{folder.bucket}/{name}", uploadId=id) for name, id in pairs if name.startswith(folder.name)]


def _objects(direct: Service, folder: Folder) -> list[str]:
    """By generation, or a bucket with versioning would keep them."""
    items = _list(direct, folder, "o", versions="true")
    return [target(f"{folder.bucket}/{item['name']}", "metadata", generation=item["generation"]) for item in items]


def _delete_folders(direct: Service, folder: Folder, bucket: Bucket) -> None:
    names = {folder.name, *(item["name"] for item in _list(direct, folder, "folders"))}
    for name in sorted(names, reverse=True):
        reply = direct.request("DELETE", f"{folder.api}/folders/{quote(name, safe='')}")
        if reply.status != 404:
            demand(reply, "delete a folder")
    # GCS refuses to delete one in which somebody else has put something meanwhile.
    for name in reversed(bucket.new_parents):
        direct.request("DELETE", f"{folder.api}/folders/{quote(name, safe='')}")


def _list(direct: Service, folder: Folder, collection: str, **query: str) -> Iterator[dict[str, Any]]:
    """Checks the names itself: a service that ignored the prefix must not cost the user an object."""
    query["prefix"] = folder.name
    while True:
        reply = direct.request("GET", f"{folder.api}/{collection}?{urlencode(query, quote_via=quote)}")
        page = demand(reply, "list the folder").json()
        yield from (item for item in page.get("items") or [] if item["name"].startswith(folder.name))
        if not page.get("nextPageToken"):
            return
        query["pageToken"] = page["nextPageToken"]
