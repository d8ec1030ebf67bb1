"""Daemons that are each other's peers, on loopback."""

import contextlib
import itertools
import signal
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tests.origin.http.listener import reserve_port
from tests.support import placement
from tests.support.daemon import Daemon
from tests.support.waiting import wait_until

SECRET = "the-secret-of-a-group-in-tests-and-no-other"
_LETTERS = str.maketrans("0123456789", "abcdefghij")


def node_name(node: Daemon) -> str:
    return str(node.settings["node_name"])


def peer_address(node: Daemon) -> str:
    return str(node.settings["peer_listen"])


@contextlib.contextmanager
def frozen(node: Daemon) -> Iterator[None]:
    node.send_signal(signal.SIGSTOP)
    wait_until(
        lambda: all(
            status.read_text().rpartition(") ")[2][0] == "T"
            for status in Path(f"/proc/{node.pid}/task").glob("*/stat")
            if "(iou-" not in status.read_text()
        ),
        "it has stopped",
    )
    try:
        yield
    finally:
        node.send_signal(signal.SIGCONT)


class Group(list[Daemon]):
    """The members are named node-0, node-1 and so on. Each has a file of members and a file of secrets of its own."""

    def __init__(self, make_cache: Callable[..., Daemon], directory: Path, **settings: Any) -> None:
        directory.mkdir()
        self._make_cache = make_cache
        self._directory = directory
        self._settings = settings
        self._reservations: list[Any] = []

    def close(self) -> None:
        for reservation in self._reservations:
            reservation.close()

    def add(self, secrets: Iterable[str] = (SECRET,), **settings: Any) -> Daemon:
        """Makes a member, which knows no others and is not started."""
        name = f"node-{len(self._reservations)}"
        self._reservations.append(reserve_port("127.0.0.1", 0))
        members, secret_file = self._directory / f"{name}.members", self._directory / f"{name}.secrets"
        members.touch()
        secret_file.touch(0o600)
        secret_file.write_text("".join(f"{secret}\n" for secret in secrets))
        own = {
            "node_name": name,
            "peers": f"file:{members}",
            "peer_listen": f"127.0.0.1:{self._reservations[-1].getsockname()[1]}",
            "peer_secret_file": secret_file,
        }
        self.append(self._make_cache(start=False, **own | self._settings | settings))
        return self[-1]

    def introduce(self, node: Daemon, members: Iterable[Daemon | str]) -> None:
        """Gives one node its list: of daemons, or of addresses."""
        file = Path(node.settings["peers"].removeprefix("file:"))
        draft = file.with_suffix(".new")
        draft.write_text("".join(f"{each if isinstance(each, str) else peer_address(each)}\n" for each in members))
        draft.replace(file)
        if node.running:
            node.send_signal(signal.SIGHUP)

    def start(self, wait: bool = True) -> None:
        """Tells every member of all, and starts those that are not running."""
        for node in self:
            self.introduce(node, self)
        for node in self:
            if not node.running:
                node.start()
        if wait:
            self.wait_until_up()

    def wait_until_up(self, count: int | None = None, nodes: Iterable[Daemon] | None = None) -> None:
        """Until each running node finds that many members up, itself included. By default, all that are running."""
        running = [node for node in self if node.running]
        for node in running if nodes is None else nodes:
            wait_until(
                lambda node=node: node.metric("peer_members_up") == (count or len(running)),  # type: ignore[misc]
                f"{node_name(node)} has greeted its peers",
            )

    def ranking(self, path: str, stripe: int = 0) -> list[Daemon]:
        """The owner comes first."""
        return sorted(self, key=lambda node: placement.score(node_name(node), path, stripe), reverse=True)

    def owner(self, path: str, stripe: int = 0) -> Daemon:
        return self.ranking(path, stripe)[0]

    def find_path(self, *best: Daemon, prefix: str = "data/", then: Iterable[Daemon] = ()) -> str:
        """A name for which those members rank first, in that order. `then` are the owners of its further stripes."""
        later = list(enumerate(then, 1))
        paths = (prefix + str(number).translate(_LETTERS) for number in itertools.count())
        return next(
            path
            for path in paths
            if self.ranking(path)[: len(best)] == list(best)
            and all(self.owner(path, stripe) is node for stripe, node in later)
        )

    def total(self, metric: str) -> int:
        return sum(node.metric(metric) for node in self if node.running)
