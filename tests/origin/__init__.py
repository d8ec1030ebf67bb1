"""A fake Google Cloud Storage for tests, the demo and benchmarks. tests/README.md is its guide."""

from tests.origin.access import ANONYMOUS, SIGNED
from tests.origin.api.encryption import key_headers
from tests.origin.http.faults import (
    CloseAfterReply,
    FlipByte,
    IgnoreRange,
    LoseReply,
    Reset,
    ShortBody,
    Stall,
    Status,
    WrongRange,
)
from tests.origin.origin import Origin
from tests.origin.synthetic import synthetic_bytes
from tests.origin.tokens import KEY_IDENTITY, PROJECT, VM_IDENTITY, TokenServer

__all__ = [
    "ANONYMOUS",
    "KEY_IDENTITY",
    "PROJECT",
    "SIGNED",
    "VM_IDENTITY",
    "CloseAfterReply",
    "FlipByte",
    "IgnoreRange",
    "LoseReply",
    "Origin",
    "Reset",
    "ShortBody",
    "Stall",
    "Status",
    "TokenServer",
    "WrongRange",
    "key_headers",
    "synthetic_bytes",
]
