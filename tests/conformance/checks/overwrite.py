"""The question of what becomes of a download when its object is overwritten.

GCS may finish it or cut it, and so may the daemon. Only other bytes, or a silent early end, count as a difference."""

import contextlib
import http.client
import random

from tests.conformance.cost import Cost, upload
from tests.conformance.service import Service, demand
from tests.conformance.trial import Check, Trial
from tests.support import KIB, MIB

# More than the sockets and a daemon with 16 MiB of memory can hold between them.
_SIZE = 32 * MIB
_FIRST = 64 * KIB
_WHOLE, _CUT = "ends with all the bytes of the old version", "is cut after some bytes of the old version"


def _download(trial: Trial, client: Service, name: str) -> tuple[str, int]:
    """Returns what became of the download, and the status of a request to resume it."""
    trial.stop_if_interrupted()
    path, data = trial.path(name), random.randbytes(_SIZE)
    demand(trial.direct.put(path, data, api=trial.upload_api), "upload an object")
    received, is_cut = bytearray(), False
    with contextlib.closing(client.another()) as reader, reader.download(path, api="json") as download:
        if download.status != 200:
            return f"is refused with {download.status}", 0
        generation = download.headers.get("x-goog-generation")
        try:
            received += download.read(_FIRST)
            demand(trial.direct.put(path, b"new", api=trial.upload_api), "overwrite an object")
            while piece := download.read(MIB):
                received += piece
        except (http.client.IncompleteRead, OSError):
            is_cut = True
    resumed = client.get(path, (_SIZE - 1, _SIZE), api="json", generation=generation).status
    if not data.startswith(received):
        return "delivers bytes that are not of the old version", resumed
    return _CUT if is_cut else _WHOLE if len(received) == _SIZE else "ends early with no error", resumed


def _run(trial: Trial) -> None:
    trial.restart({"memory": "16M"})
    theirs, their_status = _download(trial, trial.direct, "direct")
    ours, our_status = _download(trial, trial.cache, "cached")
    trial.findings.note(f"Answer: a direct download {theirs}. Resuming it by its generation gets {their_status}.")
    trial.findings.note(f"Through the daemon it {ours}. Resuming it gets {our_status}.")
    if ours != theirs and ours in (_WHOLE, _CUT):
        trial.findings.note("That is not counted as a difference: the daemon promises the right bytes or an error.")
    trial.findings.expect("outcome", "a download that is overtaken", theirs if ours in (_WHOLE, _CUT) else ours, theirs)


# The daemon fetches no less than a block of 1 MiB with each request.
_COST = (upload(_SIZE) + upload(3) + Cost(class_b=2, read=_SIZE + MIB)) * 2 + Cost(class_b=_SIZE // MIB)
CHECK = Check("overwritten-download", "What does a download do when its object is overwritten?", _COST, _run)
