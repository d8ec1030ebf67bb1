"""The command line."""

import argparse
import os
import re
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from tests.conformance.checks import CHECKS
from tests.conformance.folder import Folder
from tests.conformance.report import GCS
from tests.support.program import ROOT

_DESCRIPTION = """\
Sends the same requests through a gcscache daemon of its own and directly to GCS, under your Application Default
Credentials, and reports where the answers differ. It says first what it will write and cost. It works in a fresh
folder under PREFIX, and deletes that folder at the end, even when interrupted."""

_STATUSES = """\
exit status:
  0  no difference      1  the daemon and GCS differed      2  the checks could not be run
  3  something could not be deleted                     128+N  interrupted by signal N"""


def parse() -> argparse.Namespace:
    checks = "\n".join(f"  {check.name:21}{check.title}" for check in CHECKS)
    parser = argparse.ArgumentParser(
        prog="scripts/conformance",
        description=_DESCRIPTION,
        epilog=f"checks:\n{checks}\n\n{_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("folder", type=_folder, metavar="gs://BUCKET/PREFIX")
    add("--yes", action="store_true", help="do not ask before going on")
    add("--dry-run", action="store_true", help="say what a run would write and cost, and write nothing")
    add("--only", type=_names, metavar="CHECK,...", help="run these checks only")
    add("--endpoint", type=_endpoint, default=GCS, metavar="URL", help="the service, if it is not GCS itself")
    add("--grpc-endpoint", metavar="HOST:PORT", help="that service's gRPC port, used without TLS or credentials")
    add("--ca-file", type=_ca_file, metavar="FILE", help="the certificate authorities to trust, in PEM format")
    add("--anonymous", action="store_true", help="send no credentials, as to an emulator")
    add("--binary", type=Path, default=ROOT / "build/gcscache", help="use this gcscache, and build nothing")
    arguments = parser.parse_args()

    server = urlsplit(arguments.endpoint)
    if server.scheme == "http" and server.hostname not in ("127.0.0.1", "::1", "localhost") and not arguments.anonymous:
        parser.error("your token would cross the network unencrypted: use an https endpoint, or --anonymous")
    if arguments.grpc_endpoint is not None and (arguments.endpoint == GCS or not arguments.grpc_endpoint):
        parser.error("--grpc-endpoint needs a HOST:PORT, and an --endpoint")
    if not (arguments.binary.is_file() and os.access(arguments.binary, os.X_OK)):
        parser.error(f"there is no program at {arguments.binary}")
    return arguments


def _folder(text: str) -> Folder:
    try:
        return Folder.under(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _names(text: str) -> list[str]:
    known = [check.name for check in CHECKS]
    for name in text.split(","):
        if name not in known:
            raise argparse.ArgumentTypeError(f"there is no check called {name!r}; there are {', '.join(known)}")
    return text.split(",")


def _endpoint(text: str) -> str:
    found = re.fullmatch(r"(https?://(?:[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:]+])(?::([0-9]+))?)/?", text, re.ASCII)
    if not found or int(found[2] or 0) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form https://HOST[:PORT]")
    return found[1]


def _ca_file(text: str) -> Path:
    try:
        ssl.create_default_context(cafile=text)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot load certificates from {text}: {error.strerror}") from None
    return Path(text).absolute()
