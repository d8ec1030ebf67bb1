"""Which member of a group owns what: upstream/peer/placement.c, written a second time."""

import ctypes
from collections.abc import Iterable

STRIPE = 16 << 20
_MASK = (1 << 64) - 1

_xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
_xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
_xxh3.restype = ctypes.c_uint64


def _hash(text: str, seed: int) -> int:
    return int(_xxh3(text.encode(), len(text.encode()), seed))


def score(name: str, path: str, stripe: int = 0) -> int:
    value = _hash(path, stripe) ^ _hash(name, 0)
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB & _MASK
    return value ^ (value >> 31)


def ranking(names: Iterable[str], path: str, stripe: int = 0) -> list[str]:
    """The members' names, the owner's first. A path is bucket/name."""
    return sorted(names, key=lambda name: score(name, path, stripe), reverse=True)


def owner(names: Iterable[str], path: str, stripe: int = 0) -> str:
    return ranking(names, path, stripe)[0]
