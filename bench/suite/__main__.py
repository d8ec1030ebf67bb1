"""Measures gcscache beside its rivals, and prints Markdown tables. docs/performance.md gives the method."""

import argparse
import contextlib
import datetime
import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

from bench.suite import chart, machine, report
from bench.suite.processes import REPOSITORY, Failure
from bench.suite.results import Result
from bench.suite.rig import Cores, Rig
from bench.suite.rows import ROWS, Row

_PAGE = REPOSITORY / "docs/performance.md"
_BEGIN, _END = "<!-- scripts/bench --publish writes from here -->", "<!-- to here -->"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {row.name:22}{row.title}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW", help="a row, or a group such as ram; by default all")
    add("--quick", action="store_true", help="one round on less data, to see that a row works; saves nothing")
    add("--rounds", type=int, help="how many turns each contender takes")
    add(
        "--build", type=Path, default=REPOSITORY / "build", help="use the programs in this directory, and build nothing"
    )
    add("--binary", type=Path, help="measure this gcscache instead of the build's; saves nothing")
    add(
        "--no-rivals",
        "--no-peers",
        action="store_true",
        help="measure only gcscache, to compare two binaries; saves nothing",
    )
    add("--scratch", type=Path, help="a directory on the disk to measure; by default the build directory")
    add("--results", type=Path, help="where rows are saved; by default bench-results in the build directory")
    add("--report", action="store_true", help="run nothing, and print the saved rows")
    add("--publish", action="store_true", help="run nothing, and write the saved rows into docs/performance.md")
    arguments = parser.parse_args()

    for name in arguments.names:
        if not any(name in (row.name, row.group) for row in ROWS):
            parser.error(f"there is no row {name!r}; --help lists them")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    arguments.rows = [row for row in ROWS if not arguments.names or {row.name, row.group} & set(arguments.names)]
    if arguments.binary and not (arguments.binary.is_file() and os.access(arguments.binary, os.X_OK)):
        parser.error(f"there is no program at {arguments.binary}")
    arguments.saves = not (arguments.quick or arguments.binary or arguments.no_rivals)
    arguments.build = arguments.build.resolve()
    arguments.scratch = (arguments.scratch or arguments.build).resolve()
    arguments.results = arguments.results or arguments.build / "bench-results"
    return arguments


def measure(row: Row, arguments: argparse.Namespace, commit: str) -> Result:
    meter = machine.CpuMeter()
    with contextlib.ExitStack() as closing:
        directory = Path(closing.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.scratch)))
        binary = (arguments.binary or arguments.build / "gcscache").resolve()
        only = row.subject if arguments.no_rivals else None
        rig = Rig(arguments.build, binary, directory, Cores.divide(), arguments.quick, arguments.rounds, only, closing)
        try:
            series = row.measure(rig)
        except (Failure, OSError) as error:
            logs = [f"\n{server.name} died:\n{server.log_tail()}" for server in rig.servers if server.has_failed()]
            raise Failure(f"{error}{''.join(logs)}") from error
    disturbance = meter.disturbance_percent()
    today = datetime.date.today().isoformat()
    return Result([series], rig.notes, today, commit, machine.describe(arguments.scratch), disturbance)


def run_rows(arguments: argparse.Namespace) -> bool:
    """A row that fails does not stop the others. Returns whether all were measured."""
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))

    commit = f"unknown ({arguments.binary})" if arguments.binary else machine.commit()
    measured = []
    by_measure: dict[object, Result] = {}  # Several rows may judge one measurement.
    for row in arguments.rows:
        print(f"{row.name}: ", end="", file=sys.stderr, flush=True)
        started = time.monotonic()
        work = (row.measure, arguments.no_rivals and row.subject)
        try:
            result = by_measure[work] = by_measure.get(work) or measure(row, arguments, commit)
        except Failure as failure:
            print(f"FAILED: {failure}", file=sys.stderr)
            continue
        print(f"{report.number(row.score(result))}, in {time.monotonic() - started:.0f} s", file=sys.stderr)
        measured.append((row, result))
        if arguments.saves:
            result.save(arguments.results / f"{row.name}.json")
    if measured:
        print(report.full_report(measured, has_rivals=not arguments.no_rivals))
    return len(measured) == len(arguments.rows)


def load_saved(arguments: argparse.Namespace) -> report.Measured:
    paths = [(row, arguments.results / f"{row.name}.json") for row in arguments.rows]
    measured = [(row, Result.load(path)) for row, path in paths if path.exists()]
    if not measured:
        raise Failure(f"no such row is saved in {arguments.results}")
    return measured


def publish(measured: report.Measured) -> None:
    before, begin, rest = _PAGE.read_text().partition(_BEGIN)
    _, end, after = rest.partition(_END)
    if not end:
        raise Failure(f"{_PAGE} lacks the lines {_BEGIN} and {_END}")

    picture = "![gcscache beside its rivals](performance.svg)"
    parts = [report.headlines(measured), "## Every row", picture, report.full_report(measured)]
    if missing := [f"`{row.name}`" for row in ROWS if row not in [done for done, _ in measured]]:
        parts.insert(2, f"Not measured: {', '.join(missing)}.")
    _PAGE.with_suffix(".svg").write_text(chart.draw(measured))
    _PAGE.write_text("\n\n".join([before + begin, *parts, end + after]))


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if arguments.publish:
            publish(load_saved(arguments))
        elif arguments.report:
            print(report.full_report(load_saved(arguments)))
        elif not run_rows(arguments):
            return 1
    except Failure as failure:
        print(f"bench: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
