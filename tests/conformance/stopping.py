"""The two ways in which a run ends early: a failure, and a signal."""

import contextlib
import os
import signal


class Failure(Exception):
    """The run cannot go on. The message names the cause."""


class Interrupted(Exception):
    pass


def say(text: str, end: str = "\n") -> None:
    """Writes to standard error, which is gone after a hang-up. Safe in a signal handler."""
    with contextlib.suppress(OSError):
        os.write(2, (text + end).encode(errors="replace"))


class Signals:
    """Notes a signal, for the checks to act on between requests.

    A write that was abandoned under way could take effect after the clean-up. Further signals change nothing."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        signal.signal(signal.SIGINT, self._note)
        signal.signal(signal.SIGTERM, self._note)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self._note)

    def stop_if_received(self) -> None:
        if self.received:
            raise Interrupted

    def _note(self, number: int, _: object) -> None:
        self.received = self.received or signal.Signals(number)
        say("\nInterrupted: waiting for the requests under way, then cleaning up.")
