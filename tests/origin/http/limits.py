"""The limits that all of a service's connections share. Callers pass the time, so that tests can simulate it."""

import threading

# How far a sender that woke late may catch up. No stream saves up more than this during a pause.
CATCH_UP_SECONDS_MAX = 0.02


class Link:
    """A total bandwidth. Each stream books one small piece at a time, so those that are sending take turns."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.piece_bytes = max(1, int(rate / 1000))
        self._lock = threading.Lock()
        self._free_at = 0.0

    def book(self, size: int, stream_started: float, now: float) -> float:
        """Returns the time at which a piece has crossed the link, behind those booked before it."""
        with self._lock:
            self._free_at = max(self._free_at, stream_started, now - CATCH_UP_SECONDS_MAX) + size / self.rate
            return self._free_at


class RequestLimit:
    """A token bucket that starts full. It holds one second's worth of requests, and at least one."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._lock = threading.Lock()
        self._tokens = self._capacity = max(1.0, rate)
        self._filled_at = 0.0

    def admit(self, now: float) -> bool:
        with self._lock:
            if now > self._filled_at:
                self._tokens = min(self._capacity, self._tokens + (now - self._filled_at) * self.rate)
                self._filled_at = now
            if self._tokens < 1:
                return False
            self._tokens -= 1
            return True
