"""Looks at the bucket, says what a run will cost, asks, runs, and prints the report."""

import argparse
import contextlib
import signal
import subprocess
import sys
import traceback

from tests.conformance import arguments
from tests.conformance.bucket import examine
from tests.conformance.checks import CHECKS
from tests.conformance.identity import Identity
from tests.conformance.redaction import Redactor
from tests.conformance.report import GCS, Report, plan
from tests.conformance.run import run
from tests.conformance.service import Service
from tests.conformance.stopping import Failure, Signals, say
from tests.conformance.trial import Site

SAME, DIFFERENT, NOT_RUN, NOT_CLEAN, SIGNALLED = 0, 1, 2, 3, 128


def is_confirmed() -> bool:
    say("Go on? [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def conform(options: argparse.Namespace, redactor: Redactor) -> int:
    binary, folder = options.binary.absolute(), options.folder
    version = subprocess.run([binary, "--version"], capture_output=True, text=True).stdout.partition("\n")[0]
    identity = Identity(options.anonymous, redactor)
    direct = Service(options.endpoint, identity.headers, options.ca_file)
    grpc_endpoint = "" if options.endpoint == GCS else options.grpc_endpoint
    site = Site(folder, examine(direct, folder), direct, identity, grpc_endpoint, redactor)
    checks = [check for check in CHECKS if not options.only or check.name in options.only]

    say(plan(site, checks) + "\n")
    if options.dry_run:
        return SAME
    if not options.yes and sys.stdin and sys.stdin.isatty() and not is_confirmed():
        raise Failure("nothing was written")

    settings = {
        "upstream": options.endpoint,
        "ca-file": options.ca_file or "",
        "credentials": "none" if options.anonymous else "auto",
        "allow-bucket": folder.bucket,
    }
    report, signals = Report(site, version), Signals()
    run(report, checks, binary, settings, signals)

    # After a hang-up there is no terminal to print on.
    with contextlib.suppress(OSError), open(1, "wb", buffering=0, closefd=False) as output:
        output.write(f"{report}\n".encode() if report.findings else b"")
    if report.ending:
        say(redactor.without_secrets(f"conformance: {report.ending}"))
    if report.leftovers:
        say(redactor.without_secrets(f"conformance: the clean-up failed: {'; '.join(report.leftovers)}"))
        say(f"Delete what is left with: gcloud storage rm --recursive --all-versions '{folder.url}'")
        return NOT_CLEAN
    if signals.received:
        return SIGNALLED + signals.received
    if report.has_differences:
        return DIFFERENT
    return NOT_RUN if report.ending or not report.compared else SAME


def main() -> int:
    options = arguments.parse()
    redactor = Redactor(options.folder)
    try:
        return conform(options, redactor)
    except (Failure, OSError) as failure:
        say(redactor.without_secrets(f"conformance: {failure}"))
    except KeyboardInterrupt:
        return SIGNALLED + signal.SIGINT
    except Exception:
        # Python's own status for this would say that the daemon and GCS differed.
        say(redactor.without_secrets(traceback.format_exc()))
    return NOT_RUN


if __name__ == "__main__":
    sys.exit(main())
