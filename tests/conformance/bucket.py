"""What kind of bucket it is, and whether a run can work in it and clean up afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from tests.conformance.folder import Folder
from tests.conformance.service import Service, demand, explain
from tests.conformance.stopping import Failure
from tests.support.client import Reply

_ROLE = "The checks need roles/storage.objectUser."


@dataclass(frozen=True)
class Bucket:
    settings: dict[str, Any]  # the bucket's resource, or its storage layout if only that may be read
    has_all_settings: bool
    new_parents: list[str]  # the folders of the prefix that a hierarchical bucket will create

    def setting(self, group: str, key: str) -> Any:
        return (self.settings.get(group) or {}).get(key)

    @property
    def is_zonal(self) -> bool:
        return self.settings.get("locationType") == "zone"

    @property
    def is_hierarchical(self) -> bool:
        return bool(self.setting("hierarchicalNamespace", "enabled"))

    @property
    def storage_class(self) -> str:
        return str(self.settings.get("storageClass") or "STANDARD")

    @property
    def soft_delete_days(self) -> float:
        """GCS's default, if it is not known."""
        return (
            int(self.setting("softDeletePolicy", "retentionDurationSeconds") or 0) / 86400
            if self.has_all_settings
            else 7
        )

    def __str__(self) -> str:
        traits = {
            str(self.settings.get("locationType", "")): "locationType" in self.settings,
            self.storage_class: self.has_all_settings,
            "hierarchical": self.is_hierarchical,
            "versioned": self.setting("versioning", "enabled"),
            "soft delete": self.has_all_settings and self.soft_delete_days,
            "CMEK": self.setting("encryption", "defaultKmsKeyName"),
            "requester pays": self.setting("billing", "requesterPays"),
            "other settings unknown (no storage.buckets.get)": not self.has_all_settings,
        }
        return ", ".join(name for name, holds in traits.items() if holds)


def examine(direct: Service, folder: Folder) -> Bucket:
    """Writes nothing."""
    listing = direct.list(folder.bucket, prefix=folder.name, versions="true")
    if listing.status in (401, 403):
        raise Failure(f"cannot list gs://{folder.bucket}/{folder.prefix}: {explain(listing)} {_ROLE}")
    if _json(demand(listing, f"list gs://{folder.bucket}/{folder.prefix}")).get("items"):
        raise Failure(f"{folder.url} is not empty")
    uploads = list_uploads(direct, folder)
    if uploads.status in (401, 403):
        raise Failure(f"cannot list multipart uploads, as the clean-up must: {explain(uploads)} {_ROLE}")

    resource = direct.request("GET", folder.api)
    has_all_settings = resource.status == 200
    if not has_all_settings:
        resource = direct.request("GET", f"{folder.api}/storageLayout?prefix={quote(folder.name, safe='')}")
    bucket = Bucket(_json(resource) if resource.status == 200 else {}, has_all_settings, [])
    if bucket.settings.get("retentionPolicy") or bucket.settings.get("defaultEventBasedHold"):
        raise Failure(f"gs://{folder.bucket} has a retention policy or a default hold, so nothing could be deleted")
    for parent in folder.parents if bucket.is_hierarchical else []:
        if direct.request("GET", f"{folder.api}/folders/{quote(parent, safe='')}").status == 404:
            bucket.new_parents.append(parent)
    return bucket


def try_rights(direct: Service, folder: Folder, bucket: Bucket) -> None:
    """Writes, reads and deletes one empty object, so that no more than that can be left behind."""
    path = folder.path("probe")
    steps: dict[str, Callable[[], Reply]] = {
        "write": lambda: direct.put(path, b"", api="xml" if bucket.is_zonal else "json"),
        "read": lambda: direct.get(path, api="json"),
        "delete": lambda: direct.delete(path, api="json"),
    }
    for verb, step in steps.items():
        reply = step()
        if reply.status >= 300:
            advice = f" {_ROLE} On a VM they also need the scope cloud-platform." if reply.status == 403 else ""
            raise Failure(f"cannot {verb} an object in {folder.url}: {explain(reply)}{advice}")


def list_uploads(direct: Service, folder: Folder) -> Reply:
    return direct.request("GET", f"/{folder.bucket}?uploads&{urlencode({'prefix': folder.name}, quote_via=quote)}")


def _json(reply: Reply) -> dict[str, Any]:
    try:
        return dict(reply.json())
    except (ValueError, TypeError):
        raise Failure("the endpoint does not answer as the JSON API of GCS does") from None
