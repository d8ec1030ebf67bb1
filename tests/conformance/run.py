"""Runs the checks, each with a daemon of its own, and cleans up whatever happens."""

import os
import re
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.conformance.bucket import try_rights
from tests.conformance.cleanup import clean_up
from tests.conformance.daemon import Daemon
from tests.conformance.findings import Findings, NotRun
from tests.conformance.report import Report
from tests.conformance.stopping import Failure, Interrupted, Signals, say
from tests.conformance.trial import Check, Site, Trial

_LOG_LINES_MAX = 5


def run(
    report: Report, checks: Sequence[Check], binary: Path, settings: Mapping[str, object], signals: Signals
) -> None:
    site = report.site
    try:
        try_rights(site.direct, site.folder, site.bucket)
        # /tmp may be in RAM.
        with tempfile.TemporaryDirectory(
            prefix="gcscache-conformance-", dir=os.getenv("TMPDIR", "/var/tmp")
        ) as scratch:
            for check in checks:
                signals.stop_if_received()
                say(f"Checking {check.name}")
                report.findings.append(Findings(check.name, check.title))
                daemon = Daemon(binary, Path(scratch, check.name), settings)
                _run_check(check, site, daemon, report.findings[-1], signals)
    except Interrupted:
        report.ending = "interrupted"
    except (Failure, OSError) as failure:
        report.ending = str(failure)
    finally:
        say("Cleaning up")
        report.leftovers = clean_up(site.direct, site.folder, site.bucket)


def _run_check(check: Check, site: Site, daemon: Daemon, findings: Findings, signals: Signals) -> None:
    repeats = site.direct.repeats
    findings.omission = "The run stopped before the end of this check."
    try:
        trial = Trial(site, daemon, findings, signals)
        try:
            check.run(trial)
            findings.omission = ""
        except NotRun as reason:
            findings.omission = str(reason)
        trial.stop_daemon()
    except (LookupError, ValueError, TypeError, AssertionError) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(place.filename).name}:{place.lineno}"
        raise Failure(f"the check {check.name} got a reply that it cannot read: {error!r} at {where}") from error
    finally:
        daemon.stop()

    if trial.cache.repeats or site.direct.repeats > repeats:
        counts = f"{trial.cache.repeats} through the daemon, {site.direct.repeats - repeats} directly"
        findings.note(f"Requests repeated after a passing failure: {counts}")
    for line in re.findall(r"^.*\b(?:warning|error)\b.*$", daemon.log, re.MULTILINE | re.IGNORECASE)[:_LOG_LINES_MAX]:
        findings.note(f"The daemon logged: {line}")
