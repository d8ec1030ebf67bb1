"""Upper bounds on what a check sends, and their price."""

import math
from dataclasses import astuple, dataclass

from tests.conformance.bucket import Bucket
from tests.support import GIB

# Dollars, at the dearest list price of each class: for 1,000 operations of Class A and of Class B, to retrieve a GiB,
# and to store one for a month. Last, the fewest days that are charged.
_PRICES = {
    "STANDARD": (0.013, 0.0005, 0.0, 0.05, 1),
    "RAPID": (0.00113, 0.0002, 0.0, 0.2, 1),
    "NEARLINE": (0.026, 0.0013, 0.01, 0.03, 30),
    "COLDLINE": (0.052, 0.013, 0.02, 0.015, 90),
    "ARCHIVE": (0.13, 0.065, 0.05, 0.006, 365),
}
_INTERNET_PRICE = 0.12  # for a GiB


@dataclass(frozen=True)
class Cost:
    objects: int = 0  # generations
    class_a: int = 0  # writes and listings
    class_b: int = 0  # reads and stats
    written: int = 0  # bytes of objects
    read: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: int) -> "Cost":
        return Cost(*(amount * times for amount in astuple(self)))

    def dollars(self, bucket: Bucket, over_internet: bool) -> float:
        """Rounded up to a cent."""
        class_a, class_b, retrieval, month, days = _PRICES.get(bucket.storage_class, _PRICES["STANDARD"])
        operations = (self.class_a * class_a + self.class_b * class_b) / 1000
        storage = self.written / GIB * month * (days + bucket.soft_delete_days) / 30
        transfer = self.read / GIB * (retrieval + (_INTERNET_PRICE if over_internet else 0))
        return math.ceil((operations + storage + transfer) * 100) / 100


def upload(size: int) -> Cost:
    return Cost(objects=1, class_a=1, written=size)


def comparison(size: int = 0) -> Cost:
    """One read made directly and through the daemon, which may look the object up and then forward the read."""
    return Cost(class_b=3, read=3 * size)


LISTING = Cost(class_a=1)
