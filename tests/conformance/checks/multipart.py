"""Two questions about XML multipart uploads, on which parallel upload depends and the documents are silent."""

import re

import google_crc32c

from tests.conformance.cost import LISTING, Cost, comparison
from tests.conformance.findings import NotRun
from tests.conformance.service import explain
from tests.conformance.trial import Check, Trial
from tests.origin.checksum import encode_crc32c
from tests.support import APIS, Client, Reply
from tests.support.writes import WRITES, Call, Job

_DATA = b"the only part"
_UPLOAD = Cost(objects=1, class_a=3, written=len(_DATA))
_ELSEWHERE = "Ask it on a bucket of GCS that is not zonal."


def _completion(trial: Trial, client: Client, name: str) -> Call | None:
    """Opens an upload and sends its part. Returns the request that completes it, unless a step was refused."""
    trial.stop_if_interrupted()
    try:
        return WRITES["xml_multipart_upload"](Job(client, trial.site.folder.bucket, trial.name(name), "", _DATA))
    except (KeyError, ValueError):
        return None


def _complete_directly(trial: Trial, name: str) -> tuple[Call, Reply]:
    call = _completion(trial, trial.direct, name)
    if not call:
        raise NotRun(f"This bucket takes no XML multipart upload. {_ELSEWHERE}")
    reply = call.send(trial.direct)
    if reply.status != 200:
        raise NotRun(f"The upload could not be completed: {explain(reply)}. {_ELSEWHERE}")
    return call, reply


def _repeat(trial: Trial, client: Client, call: Call, name: str) -> str:
    before = trial.version(trial.path(name))
    reply = call.send(client)
    code = re.search(rb"<Code>(\w+)</Code>", reply.body)
    effect = "stays as it was" if trial.version(trial.path(name)) == before else "changes"
    return f"{reply.status}{f' {code[1].decode()}' if code else ''}, and the object {effect}"


def _repeated_completion(trial: Trial) -> None:
    theirs = _repeat(trial, trial.direct, _complete_directly(trial, "direct")[0], "direct")
    trial.findings.note(f"Answer: {theirs}")
    call = _completion(trial, trial.cache, "cached")
    is_complete = call is not None and call.send(trial.cache).status == 200
    ours = _repeat(trial, trial.cache, call, "cached") if call and is_complete else "the upload itself fails"
    trial.findings.expect("outcome", "the second completion", ours, theirs)


def _cmek_checksums(trial: Trial) -> None:
    path = trial.path("direct")
    _, completion = _complete_directly(trial, "direct")
    resource = trial.direct.stat(path).json()
    # Asked of the object, since the user may not be allowed to read the bucket's settings.
    if "kmsKeyName" not in resource:
        raise NotRun(
            "This bucket has no default KMS key. Ask it on one made with:\n"
            "gcloud storage buckets create gs://NAME --default-encryption-key=KEY"
        )
    listed = trial.direct.list(trial.site.folder.bucket, prefix=trial.name("")).json()["items"][0]
    places = {
        "the reply to the completion": completion.headers.get("x-goog-hash"),
        "an XML HEAD (parallel upload needs this one)": trial.direct.head(path).headers.get("x-goog-hash"),
        "a JSON download": trial.direct.get(path, api="json").headers.get("x-goog-hash"),
        "the metadata": _hashes(resource),
        "a listing": _hashes(listed),
    }
    right = f"crc32c={encode_crc32c(google_crc32c.value(_DATA))}"
    for place, hashes in places.items():
        crc = "the right CRC32C" if right in hashes else "a WRONG CRC32C" if "crc32c=" in hashes else "no CRC32C"
        trial.findings.note(f"Answer: {place} has {crc} and {'an' if 'md5=' in hashes else 'no'} MD5")
    for api in APIS:
        trial.same(Client.get, path, api=api)
    trial.same(Client.list, trial.site.folder.bucket, prefix=trial.name(""))
    trial.same(Client.stat, path)


def _hashes(resource: dict[str, str]) -> str:
    return ",".join(
        f"{kind}={resource[key]}" for kind, key in (("crc32c", "crc32c"), ("md5", "md5Hash")) if key in resource
    )


CHECKS = [
    Check(
        "repeated-completion",
        "What does GCS answer when a multipart upload is completed twice?",
        (_UPLOAD + Cost(objects=1, class_a=1, class_b=4)) * 2,
        _repeated_completion,
    ),
    Check(
        "cmek-checksums",
        "Which checksums does a multipart object have in a CMEK bucket?",
        _UPLOAD + LISTING * 3 + comparison(len(_DATA)) * (len(APIS) + 2),
        _cmek_checksums,
    ),
]
