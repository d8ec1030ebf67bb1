"""Loading a model with safetensors and with the Run:ai streamer, through a daemon with the default settings."""

import contextlib
import json
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench.suite import fresh, mounts
from bench.suite.misses import unused_words
from bench.suite.processes import GIB, REPOSITORY, Failure, installed, run
from bench.suite.results import COLD_SPEED, WARM_SPEED, Figures, Series
from bench.suite.rig import Rig
from bench.suite.rivals import drop_from_page_cache, touch_free_memory

_CLIENT = REPOSITORY / "bench/model_client.py"


class _Model:
    """A real file, which the origin serves under any name in `folder`."""

    def __init__(self, rig: Rig, library: str) -> None:
        python = installed("recipes/bin/python")
        self._library = library
        self.file = rig.directory / "model.safetensors"
        run([python, _CLIENT, "write", self.file, rig.scaled(GIB)])
        self._size = self.file.stat().st_size
        self.folder = str(self._size)
        # The origin keeps its file in RAM, so the local copy is another.
        self.copy = Path(shutil.copy(self.file, rig.directory / "local.safetensors"))
        rig.flush_disk()
        client = subprocess.Popen([python, _CLIENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._client = rig.closing.enter_context(client)
        self._sums = self._ask(self.file)["sums"]

    def _ask(self, *place: object) -> Any:
        assert self._client.stdout
        print(json.dumps([self._library, *map(str, place)]), file=self._client.stdin, flush=True)
        if answer := self._client.stdout.readline():
            return json.loads(answer)
        raise Failure(f"{self._library} could not load {place[0]}")

    def load(self, *place: object) -> float:
        """Returns the speed in MB/s."""
        touch_free_memory()
        answer = self._ask(*place)
        if answer["sums"] != self._sums:
            raise Failure(f"wrong bytes from {place[0]}")
        return self._size / float(answer["seconds"]) / 1e6

    def unread_name(self) -> str:
        return f"{self.folder}/{next(unused_words)}.safetensors"


def _cold_then_warm(rig: Rig, load: Callable[[], float], settle: Callable[[], None]) -> Figures:
    """Between the two, the model leaves the page cache."""
    cold = load()
    settle()
    fetched = rig.origin.served()["bytes"]
    warm = load()
    settle()
    refetched = (rig.origin.served()["bytes"] - fetched) / 1e6
    return {COLD_SPEED: cold, WARM_SPEED: warm, "MB fetched when warm": refetched}


def model_loads(rig: Rig, library: str) -> Series:
    """safetensors opens files, so it goes through a mount. The streamer takes gs:// names too."""
    model = _Model(rig, library)
    rig.closing.enter_context(fresh.fresh_origin(rig, model=model.file))

    def from_files(start: Callable[[], contextlib.AbstractContextManager[mounts.Files]]) -> Figures:
        name = model.unread_name()
        with start() as files:

            def settle() -> None:
                files.settle()
                files.leave_page_cache([name])

            return _cold_then_warm(rig, partial(model.load, files.root / name), settle)

    def through_daemon() -> Figures:
        with fresh.fresh_daemon(rig) as daemon:
            load = partial(model.load, f"gs://bench/{model.unread_name()}", daemon.url)
            return _cold_then_warm(rig, load, daemon.settle)

    def directly() -> Figures:
        return dict.fromkeys([COLD_SPEED, WARM_SPEED], model.load(f"gs://bench/{model.unread_name()}", rig.origin.url))

    def from_copy() -> Figures:
        drop_from_page_cache(model.copy)
        return dict.fromkeys([COLD_SPEED, WARM_SPEED], model.load(model.copy))

    contenders: dict[str, Callable[[], Figures]] = {
        "gcscache": partial(from_files, partial(mounts.ours, rig, model.folder)),
        "gcsfuse": partial(from_files, partial(mounts.gcsfuse, rig, model.folder, is_parallel=True)),
        "local copy": from_copy,
    }
    if library == "runai":
        contenders |= {"gcscache": through_daemon, "direct": directly}
    return rig.interleave(contenders, rounds=1)
