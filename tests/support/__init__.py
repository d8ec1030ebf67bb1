"""What tests use to drive the daemon. tests/README.md is its guide."""

from tests.support.client import APIS, Client, Download, Reply, target
from tests.support.daemon import Daemon
from tests.support.datasets import first_byte, put_unnumbered, read_onto_disk, was_fetched
from tests.support.program import Program
from tests.support.waiting import sampling, wait_until

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

# The values of Cache-Status.
HIT = "gcscache; hit"
MISS = "gcscache; fwd=uri-miss"
STALE = "gcscache; fwd=stale"
BYPASS = "gcscache; fwd=bypass"

__all__ = [
    "APIS",
    "BYPASS",
    "GIB",
    "HIT",
    "KIB",
    "MIB",
    "MISS",
    "STALE",
    "Client",
    "Daemon",
    "Download",
    "Program",
    "Reply",
    "first_byte",
    "put_unnumbered",
    "read_onto_disk",
    "sampling",
    "target",
    "wait_until",
    "was_fetched",
]
