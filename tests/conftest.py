"""The fixtures and options of all Python tests. README.md beside this file explains them."""

import contextlib
import itertools
import resource
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.origin import Origin  # noqa: E402
from tests.support import Client, Daemon, Program  # noqa: E402
from tests.support.group import Group  # noqa: E402
from tests.support.mount import Mount  # noqa: E402
from tests.support.program import is_sanitized  # noqa: E402

_WITNESSES = pytest.StashKey[list[Daemon | Origin]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")


def pytest_configure() -> None:
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def is_wanted(item: pytest.Item) -> bool:
        if item.get_closest_marker("slow") and not config.getoption("--all"):
            return False
        return not (item.get_closest_marker("unsanitized") and is_sanitized())

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_assertrepr_compare(op: str, left: object, right: object) -> list[str] | None:
    """pytest's own diff of two large bodies takes minutes."""
    if op != "==" or not isinstance(left, bytes) or not isinstance(right, bytes) or max(len(left), len(right)) < 200:
        return None
    shorter = min(len(left), len(right))
    offset = next((i for i in range(shorter) if left[i] != right[i]), shorter)
    excerpts = [repr(side[offset : offset + 200]) for side in (left, right)]
    return [f"{len(left)} bytes == {len(right)} bytes", f"They differ from offset {offset}:", *excerpts]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    for witness in item.stash.get(_WITNESSES, []) if report.failed else []:
        if isinstance(witness, Daemon):
            # pytest removes the directory of a test that fails only in its teardown.
            log = witness.log[-8000:] if witness.directory.exists() else "(gone)"
            report.sections.append((f"Log of {witness.directory.name}", log))
        else:
            report.sections.append(("Last requests to the origin", "\n".join(map(repr, witness.requests()[-30:]))))
    return report


@pytest.fixture
def make_origin(request: pytest.FixtureRequest) -> Iterator[Callable[..., Origin]]:
    """Makes origins, with the options of `Origin`. They demand a token, and have an empty bucket `data`."""
    origins: list[Origin] = []

    def make(require_token: bool = True, **options: Any) -> Origin:
        origin = Origin(require_token=require_token, **options)
        origins.append(origin)
        request.node.stash.setdefault(_WITNESSES, []).append(origin)
        origin.create_bucket("data")
        return origin

    yield make
    for origin in origins:
        origin.close()
    assert not [crash for origin in origins for crash in origin.crashes + origin.tokens.crashes]


@pytest.fixture
def gcs(make_origin: Callable[..., Origin]) -> Origin:
    return make_origin()


@pytest.fixture
def direct(gcs: Origin) -> Client:
    """A client of the origin itself, with a token of its own."""
    return Client(gcs.url, {"Authorization": f"Bearer {gcs.access.issue_token('direct@example.com')}"})


@pytest.fixture
def gcscache(gcs: Origin, tmp_path: Path) -> Program:
    """The binary, for commands that run to their end."""
    home = tmp_path / "home"
    home.mkdir(exist_ok=True)
    return Program(home, gcs.tokens.environment)


@pytest.fixture
def make_cache(
    request: pytest.FixtureRequest, gcscache: Program, gcs: Origin, tmp_path: Path
) -> Iterator[Callable[..., Daemon]]:
    """Starts daemons, with the options of `Daemon`. Each that is left running must exit cleanly at the end."""
    daemons: list[Daemon] = []

    def make(origin: Origin = gcs, start: bool = True, **options: Any) -> Daemon:
        daemon = Daemon(gcscache, origin, tmp_path / f"daemon-{len(daemons) + 1}", **options)
        daemons.append(daemon)
        request.node.stash.setdefault(_WITNESSES, []).append(daemon)
        closing.callback(daemon.close)
        if start:
            daemon.start()
        return daemon

    with contextlib.ExitStack() as closing:
        yield make


@pytest.fixture
def cache(make_cache: Callable[..., Daemon]) -> Daemon:
    return make_cache()


@pytest.fixture
def make_group(make_cache: Callable[..., Daemon], tmp_path: Path) -> Iterator[Callable[..., Group]]:
    """`make_group(count, **settings)` starts that many daemons as each other's peers."""
    groups: list[Group] = []

    def make(count: int, **settings: Any) -> Group:
        group = Group(make_cache, tmp_path / f"group-{len(groups) + 1}", **settings)
        groups.append(group)
        for _ in range(count):
            group.add()
        group.start()
        return group

    yield make
    for group in groups:
        group.close()


@pytest.fixture
def rpc() -> Iterator[Callable[..., Any]]:
    """Makes gRPC clients: `rpc(cache)`, or `rpc(gcs)`, which has a token. Only these tests pay for importing gRPC."""
    from tests.support.rpc import RpcClient

    with contextlib.ExitStack() as closing:
        yield lambda server, **options: closing.enter_context(RpcClient(server, **options))


@pytest.fixture
def make_mount(gcscache: Program, make_cache: object, tmp_path: Path) -> Iterator[Callable[..., Mount]]:
    """`make_mount(daemon, *arguments)` runs `gcscache mount` on a new directory. It ends before the daemons do."""
    numbers = itertools.count(1)

    def make(daemon: Daemon, *arguments: str, path: Path | None = None, wrapper: Sequence[str] = ()) -> Mount:
        mount = Mount(gcscache, daemon, path or tmp_path / f"mount-{next(numbers)}", arguments, wrapper)
        closing.callback(mount.close)
        mount.wait_until_ready()
        return mount

    with contextlib.ExitStack() as closing:
        yield make


@pytest.fixture
def mount(make_mount: Callable[..., Mount], cache: Daemon) -> Mount:
    return make_mount(cache, "gs://data")


@pytest.fixture
def background() -> Iterator[Callable[..., Future[Any]]]:
    """`background(function, *arguments)` runs it on a thread of its own, and returns a Future."""
    threads = ThreadPoolExecutor(max_workers=1000)
    yield threads.submit
    # After a failure a thread may be waiting on the daemon, which is stopped later.
    threads.shutdown(wait=False)
