"""CRC32C of joined data from the CRCs of its pieces, and the base64 forms that GCS uses."""

import base64
from functools import lru_cache

# Polynomials over GF(2), with the bits reversed as in the CRC itself.
_POLYNOMIAL = 0x82F63B78
_ONE = 1 << 31
_X_TO_THE_8TH = 1 << 23


def crc32c_combine(first: int, second: int, second_size: int) -> int:
    return _multiply(first, _shift_by(second_size)) ^ second


def encode_crc32c(crc: int) -> str:
    return encode_base64(crc.to_bytes(4, "big"))


def encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


@lru_cache(maxsize=65536)
def _shift_by(size: int) -> int:
    if size < 2:
        return _X_TO_THE_8TH if size else _ONE
    half = _shift_by(size // 2)
    return _multiply(_multiply(half, half), _shift_by(size % 2))


def _multiply(a: int, b: int) -> int:
    product = 0
    while a:
        if a & _ONE:
            product ^= b
        a = (a << 1) & 0xFFFFFFFF
        b = (b >> 1) ^ _POLYNOMIAL if b & 1 else b >> 1
    return product
