"""A server with a request log, delays, faults and gates. The origin and its token server are both one."""

import contextlib
import random
import ssl
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tests.origin.http.connection import Connection
from tests.origin.http.faults import Fault, Gate, InjectedStatus
from tests.origin.http.limits import Link, RequestLimit
from tests.origin.http.listener import Listener
from tests.origin.http.log import Match, RequestLog
from tests.origin.http.messages import Hangup, Request, Response

STATS_PATH = "/_origin/stats"


class Rule:
    """A fault and the requests that it strikes. Leaving its `with` block ends it."""

    def __init__(self, fault: Fault, match: Match, times: int | None, probability: float, seed: int) -> None:
        self.fault = fault
        self.strikes = 0
        self._match = match
        self._times = times
        self._probability = probability
        self._random = random.Random(seed)

    @property
    def spent(self) -> bool:
        return self.strikes == self._times or (isinstance(self.fault, Gate) and self.fault.is_open)

    def try_strike(self, request: Request) -> bool:
        if self.spent or not self._match(request) or self._random.random() >= self._probability:
            return False
        self.strikes += 1
        return True

    def cancel(self) -> None:
        self._times = self.strikes

    def __enter__(self) -> "Rule":
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Service(ABC):
    """Methods that take `**match` select requests by the fields of `Match`."""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None, keep_log: bool) -> None:
        self.latency = 0.0  # seconds before the first byte of each response
        self.bandwidth = 0.0  # bytes per second of each response body; 0 is no limit
        self.upload_bandwidth = 0.0  # the same for each request body
        self.retry_after: int | None = None  # seconds, in the Retry-After of each request over `request_limit`
        self.log = RequestLog(keep_log)
        self.crashes: list[str] = []  # tracebacks of the service's own bugs
        self.listener = Listener(host, port, tls, self._serve)
        self.port = self.listener.address[1]
        self.address = f"{host}:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self._rules_lock = threading.Lock()
        self._faults: list[Rule] = []
        self._gates: list[Rule] = []
        self._link: Link | None = None
        self._request_limit: RequestLimit | None = None

    @property
    def total_bandwidth(self) -> float:
        """Bytes per second of all response bodies together; 0 is no limit. A change applies to new responses."""
        return self._link.rate if self._link else 0

    @total_bandwidth.setter
    def total_bandwidth(self, rate: float) -> None:
        self._link = Link(rate) if rate else None

    @property
    def request_limit(self) -> float:
        """Requests per second, beyond which the answer is 429; 0 is no limit. Setting it refills the token bucket."""
        return self._request_limit.rate if self._request_limit else 0

    @request_limit.setter
    def request_limit(self, rate: float) -> None:
        self._request_limit = RequestLimit(rate) if rate else None

    @abstractmethod
    def route(self, request: Request) -> Callable[[], Response]:
        """Says in the request what it is, without acting on it. Returns the function that does."""

    @abstractmethod
    def error(self, request: Request, status: int) -> Response:
        """This status, with the body that the real service would send."""

    def serve_http2(self, connection: Connection) -> NoReturn:
        raise Hangup

    def close(self) -> None:
        self.listener.close()
        for rule in self._gates:
            assert isinstance(rule.fault, Gate)
            rule.fault.open()

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        """Ends all connections, and refuses new ones inside the `with` block."""
        self.listener.stop()
        try:
            yield
        finally:
            self.listener.start()

    def requests(self, method: str | None = None, path: str | None = None, **match: Any) -> list[Request]:
        return self.log.select(Match(method, path, **match))

    def inject(
        self,
        fault: Fault,
        method: str | None = None,
        path: str | None = None,
        *,
        times: int | None = 1,
        **match: Any,
    ) -> Rule:
        """Strikes the next matching requests; all of them if `times` is None. The oldest rule that matches wins."""
        return self._add(self._faults, Rule(fault, Match(method, path, **match), times, 1, 0))

    def inject_randomly(
        self,
        fault: Fault,
        probability: float,
        method: str | None = None,
        path: str | None = None,
        *,
        seed: int | None = None,
        **match: Any,
    ) -> Rule:
        """The seed defaults to the rule's position, so that runs repeat and two rules do not strike in step."""
        seed = len(self._faults) if seed is None else seed
        return self._add(self._faults, Rule(fault, Match(method, path, **match), None, probability, seed))

    def clear_faults(self) -> None:
        with self._rules_lock:
            self._faults.clear()

    def hold_next_response(
        self,
        method: str | None = None,
        path: str | None = None,
        *,
        after_bytes: int | None = None,
        times: int | None = 1,
        **match: Any,
    ) -> Gate:
        """Carries out the call, then holds its response before the headers or after so many bytes of the body."""
        gate = Gate(before_call=False, after_bytes=after_bytes)
        self._add(self._gates, Rule(gate, Match(method, path, **match), times, 1, 0))
        return gate

    def hold_next_request(
        self, method: str | None = None, path: str | None = None, *, times: int | None = 1, **match: Any
    ) -> Gate:
        """Holds a call before it takes effect."""
        gate = Gate(before_call=True, after_bytes=None)
        self._add(self._gates, Rule(gate, Match(method, path, **match), times, 1, 0))
        return gate

    def _add(self, rules: list[Rule], rule: Rule) -> Rule:
        with self._rules_lock:
            rules.append(rule)
        return rule

    def _choose_faults(self, request: Request) -> list[Fault]:
        """At most one gate and one fault."""
        with self._rules_lock:
            chosen = (next((r for r in rules if r.try_strike(request)), None) for rules in (self._gates, self._faults))
            return [rule.fault for rule in chosen if rule]

    def _serve(self, connection: Connection) -> None:
        try:
            if connection.speaks_http2():
                self.serve_http2(connection)
            while True:
                self._exchange(connection, connection.read_request(lambda: self.upload_bandwidth))
        except (Hangup, OSError):
            raise
        except Exception:
            self.crashes.append(traceback.format_exc())
            traceback.print_exc()

    def _exchange(self, connection: Connection, request: Request) -> None:
        if request.target == STATS_PATH:
            totals = self.log.totals() | {"connections": self.listener.connections_accepted}
            connection.send(request, Response.json(200, totals), 0, close=False)
            return

        call = self.route(request)
        with self.logging(request):
            response = self.respond(connection, request, call)
            # A client that was never told to continue may or may not send its body.
            close = connection.awaits_continue or request.headers.get("connection").lower() == "close"
            if not connection.awaits_continue:
                for _ in request.stream_body():
                    pass
            if self.latency:
                time.sleep(self.latency)
            connection.send(request, response, self.bandwidth, close, self._link)
        if close:
            raise Hangup

    @contextlib.contextmanager
    def logging(self, request: Request) -> Iterator[None]:
        self.log.begin(request)
        try:
            yield
        except BaseException:
            request.aborted = True
            raise
        finally:
            request.release_body()
            self.log.end(request)

    def _throttle(self, request: Request) -> Response | None:
        """The 429 for a request over the limit, which then has no effect and meets no fault or gate."""
        limit = self._request_limit
        if not limit or limit.admit(time.monotonic()):
            return None
        headers = {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}
        return self._injected_error(request, InjectedStatus(429, headers))

    def respond(self, connection: Connection, request: Request, call: Callable[[], Response]) -> Response:
        """Carries out a call, under the request limit, gates and faults."""
        if throttled := self._throttle(request):
            return throttled
        faults = self._choose_faults(request)
        response = None
        for fault in faults:
            try:
                response = fault.intercept(request, connection)
            except InjectedStatus as injected:
                response = self._injected_error(request, injected)
        response = response or call()
        for fault in faults:
            try:
                response = fault.alter(request, response, connection)
            except InjectedStatus as injected:
                response = self._injected_error(request, injected)
        return response

    def _injected_error(self, request: Request, injected: InjectedStatus) -> Response:
        response = self.error(request, injected.status)
        response.headers += injected.headers
        return response
