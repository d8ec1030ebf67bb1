"""The question of what HTTP shows of an object in a zonal bucket while it grows. Only gRPC can append to one."""

import asyncio
from typing import Any

from tests.conformance.cost import Cost, comparison
from tests.conformance.findings import NotRun
from tests.conformance.replies import PER_REQUEST
from tests.conformance.stopping import Failure
from tests.conformance.trial import Check, Trial
from tests.support import MIB, Client

_ADDITIONS = [b"abc", bytes(MIB)]
_SIZE = sum(map(len, _ADDITIONS))
_APIS = ("xml", "json")
_FIELDS = ("generation", "metageneration", "size", "crc32c", "etag", "timeFinalized")
_SECONDS_MAX = 120


def _run(trial: Trial) -> None:
    if not trial.site.bucket.is_zonal:
        raise NotRun(
            "This bucket is not zonal. Ask it on one made with:\n"
            "gcloud storage buckets create gs://NAME --location=REGION --placement=ZONE --default-storage-class=RAPID"
            " --enable-hierarchical-namespace --uniform-bucket-level-access"
        )
    if trial.site.grpc_endpoint is None:
        raise NotRun("Only gRPC can append to an object. Name this service's gRPC port with --grpc-endpoint.")

    # Imported here because that takes a second, and few buckets are zonal.
    from google.api_core.exceptions import GoogleAPIError

    try:
        asyncio.run(asyncio.wait_for(_grow(trial), _SECONDS_MAX))
    except (GoogleAPIError, asyncio.TimeoutError) as error:
        raise Failure(f"cannot append to an object over gRPC: {error!r}") from error


async def _grow(trial: Trial) -> None:
    from google.api_core.client_options import ClientOptions
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage.asyncio.async_appendable_object_writer import AsyncAppendableObjectWriter
    from google.cloud.storage.asyncio.async_grpc_client import AsyncGrpcClient

    site = trial.site
    if site.grpc_endpoint:
        client = AsyncGrpcClient(AnonymousCredentials(), client_options=ClientOptions(api_endpoint=site.grpc_endpoint))
    else:
        client = AsyncGrpcClient(site.identity.credentials)
    writer = AsyncAppendableObjectWriter(client, site.folder.bucket, trial.name("log"), generation=0)
    await writer.open()
    seen: dict[str, str] = {}
    try:
        size = 0
        for addition in _ADDITIONS:
            await writer.append(addition)
            await writer.flush()
            seen = _observe(trial, f"with {size + len(addition)} bytes flushed", size, seen)
            size += len(addition)
        await writer.finalize()
        _observe(trial, "once finalized", size - 1, seen)
    finally:
        if writer.is_stream_open:
            await writer.close()


def _observe(trial: Trial, moment: str, old_size: int, earlier: dict[str, str]) -> dict[str, str]:
    """Notes the headers and fields that have changed, and compares reads. Returns them all."""
    path = trial.path("log")
    seen: dict[str, Any] = {}
    for api in _APIS:
        reply = trial.direct.get(path, api=api)
        seen |= {f"{api} status": reply.status, f"{api} body": f"{len(reply.body)} bytes"}
        names = sorted({name.lower() for name, _ in reply.headers.lines} - set(PER_REQUEST))
        seen |= {f"{api} header {name}": reply.headers[name] for name in names}
    resource = trial.direct.stat(path).json()
    seen |= {f"field {name}": resource.get(name, "absent") for name in _FIELDS}

    trial.findings.notes.append(f"Answer, {moment}{', what has changed' if earlier else ''}:")
    changed = [name for name in earlier | seen if seen.get(name) != earlier.get(name)]
    trial.findings.notes += [f"  {name}: {seen.get(name, 'absent')}" for name in changed]

    for api in _APIS:
        trial.same(Client.get, path, f"bytes={old_size}-", api=api)
        trial.same(Client.get, path, api=api)
        trial.same(Client.head, path, api=api)
    trial.same(Client.stat, path)
    return seen


_OBSERVATION = comparison(_SIZE) * (2 * len(_APIS) + 1) + comparison() * (len(_APIS) + 1)
_COST = Cost(objects=1, class_a=len(_ADDITIONS) + 2, written=_SIZE) + _OBSERVATION * (len(_ADDITIONS) + 1)
CHECK = Check("growing-object", "What are the headers of a Rapid object while it grows?", _COST, _run)
