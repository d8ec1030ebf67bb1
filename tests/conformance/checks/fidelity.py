"""The requests of the fidelity scenarios: no read through the daemon may differ from a direct one, miss or hit."""

import gzip
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote

from tests.conformance.cost import LISTING, Cost, comparison, upload
from tests.conformance.findings import NotRun
from tests.conformance.service import Service, explain
from tests.conformance.trial import Ask, Check, Trial, Version
from tests.origin import key_headers
from tests.support import APIS, Client, target
from tests.support import fidelity as tables

_DIGITS = b"0123456789"
_LONG_NAME = 400  # bytes

# The tables' KMS key does not exist, and a colder class would be charged for months.
_DESCRIPTIONS = [
    {key: value for key, value in properties.items() if key != "storageClass"}
    for properties in tables.DESCRIPTIONS.values()
    if "kmsKeyName" not in properties
]


@dataclass(frozen=True)
class Case:
    """One request, on an object of its own so that the first answer is a miss."""

    data: bytes
    properties: Mapping[str, Any]
    ask: Ask
    options: Mapping[str, Any] = field(default_factory=dict)


def _cold_and_warm(trial: Trial, ask: Ask, path: str, **options: Any) -> None:
    """Compares three answers: with nothing cached, with what that left, and with all cached."""
    for _ in range(2):
        trial.same(ask, path, **options)
    trial.through_daemon(Client.get, path, headers=tables.GZIP)
    trial.same(ask, path, **options)


def _cost_of_case(size: int, served_size: int) -> Cost:
    return upload(size) + comparison(served_size) * 3 + Cost(class_b=1, read=served_size)


def _run_cases(cases: Sequence[Case], trial: Trial) -> None:
    for case in cases:
        _cold_and_warm(trial, case.ask, trial.fresh(case.data, case.properties), **case.options)


def _check_of_cases(name: str, title: str, cases: Sequence[Case], served_size: int = len(_DIGITS)) -> Check:
    cost = sum((_cost_of_case(len(case.data), served_size) for case in cases), Cost())
    return Check(name, title, cost, partial(_run_cases, cases))


_HEADERS = [
    Case(_DIGITS, properties, ask, {"span": span, "api": api})
    for properties in _DESCRIPTIONS
    for api, ask, span in tables.PLAIN_READS
] + [Case(_DIGITS, {}, Client.get, tables.CHOSEN_HEADERS)]
_RANGES = [
    Case(data, {}, ask, {"span": span, "api": api}) for data in (b"", _DIGITS) for span, api, ask in tables.RANGE_READS
]
_FIELDS = [Case(_DIGITS, _DESCRIPTIONS[1], Client.stat, query) for query in tables.STAT_QUERIES]
_GZIPPED = gzip.compress(tables.TEXT)
_GZIP = [
    Case(_GZIPPED, {"contentEncoding": "gzip"} | properties, ask, {"span": span, "api": api, "headers": headers})
    for properties in tables.GZIP_DESCRIPTIONS
    for api, headers, span, ask in tables.GZIP_READS
]

_CONDITION_APIS = ("xml", "json", "metadata")
_CONDITION_COUNT = len(tables.conditions_for(Version(1, 0, 0, "", ""), "xml"))


def _conditions(trial: Trial) -> None:
    for api in _CONDITION_APIS:
        for number in range(_CONDITION_COUNT):
            path = trial.fresh(_DIGITS)
            version = trial.version(path)
            assert version, "an object is missing just after its upload"
            headers, query = tables.conditions_for(version, api)[number]
            if api == "metadata":
                _cold_and_warm(trial, Client.stat, path, headers=headers, **query)
            else:
                _cold_and_warm(trial, Client.get, path, api=api, headers=headers, **query)


def _names(trial: Trial) -> None:
    # Deep enough that "../../etc/passwd" stays in the folder even if something on the way resolves it.
    stem = trial.name("x/x/")
    bucket, refused = trial.site.folder.bucket, 0
    for number, name in enumerate(tables.NAMES):
        size = len(name.encode())
        while size > _LONG_NAME and len((stem + name).encode()) > size:
            name = name[1:]
        path, data = f"{bucket}/{stem}{name}", b"name %d" % number

        def put(client: Client, path: str = path, data: bytes = data) -> Any:
            if trial.upload_api == "json":
                return client.put(path, data, api="json")
            return client.request("PUT", f"/{bucket}/{quote(path.partition('/')[2], safe='')}", data)

        if (ours := trial.through_daemon(put)).status != 200:
            trial.judge(f"put({path!r})", ours, put(trial.direct))
            refused += 1
            continue
        for api in APIS:
            trial.same(Client.get, path, api=api)
        trial.same(Client.stat, path)
        trial.expect_bytes(f"get({path!r})", trial.through_daemon(Client.get, path, api="json").body, data)
    if refused:
        trial.findings.note(f"{refused} of the {len(tables.NAMES)} names were refused.")


def _errors(trial: Trial) -> None:
    for method in ("GET", "GET", "HEAD"):
        for api in (*APIS, "metadata"):
            trial.same(Service.request, method, target(trial.path(tables.MISSING_NAME), api))
    for name in tables.ILLEGAL_NAMES:
        for api in ("xml", "metadata"):
            trial.same(Service.request, "GET", target(trial.path(""), api) + name)


def _restart(trial: Trial) -> None:
    paths = [trial.fresh(_DIGITS, properties) for properties in _DESCRIPTIONS]
    for path in paths:
        trial.same(Client.get, path)
    trial.restart()
    for path in paths:
        for api in APIS:
            trial.same(Client.get, path, api=api)
    for query in tables.LIST_QUERIES:
        trial.same(Client.list, trial.site.folder.bucket, prefix=trial.name(""), **query)
        trial.same(Client.stat, paths[1])
        trial.same(Client.stat, paths[1], projection="full")


def _customer_key(trial: Trial) -> None:
    key, path = key_headers(secrets.token_bytes(32)), trial.path("secret")
    for name, value in key.items():
        trial.site.redactor.hide(value if "key" in name.lower() else None, "KEY")
    reply = trial.direct.put(path, _DIGITS, api=trial.upload_api, headers=key)
    if reply.status != 200:
        raise NotRun(f"This bucket takes no customer-supplied key ({explain(reply)}). Use one that does.")
    for api in APIS:
        for headers in (key, {}):
            trial.same(Client.get, path, api=api, headers=headers)
            trial.same(Client.stat, path, headers=headers)


_SMALL = comparison(len(_DIGITS))
CHECKS = [
    _check_of_cases("headers", "The headers of a miss and of a hit, on each API", _HEADERS),
    _check_of_cases("ranges", "Ranges at and past the edges, and malformed ones", _RANGES),
    Check(
        "conditions",
        "Preconditions on generations, ETags and dates",
        (_cost_of_case(len(_DIGITS), len(_DIGITS)) + Cost(class_b=2)) * (len(_CONDITION_APIS) * _CONDITION_COUNT),
        _conditions,
    ),
    _check_of_cases("fields", "Metadata under fields, projection and prettyPrint", _FIELDS),
    _check_of_cases("gzip", "Objects that are stored gzipped", _GZIP, len(tables.TEXT)),
    Check(
        "names",
        "Odd and long names",
        (upload(len(_DIGITS)) + _SMALL * (len(APIS) + 1)) * len(tables.NAMES),
        _names,
    ),
    Check(
        "errors",
        "Missing objects and illegal names",
        comparison() * (3 * (len(APIS) + 1) + 2 * len(tables.ILLEGAL_NAMES)),
        _errors,
    ),
    Check(
        "restart",
        "Reads, stats and listings after a restart of the daemon",
        (upload(len(_DIGITS)) + _SMALL * (len(APIS) + 1)) * len(_DESCRIPTIONS)
        + (LISTING + _SMALL) * (2 * len(tables.LIST_QUERIES)),
        _restart,
    ),
    Check(
        "customer-key",
        "An object under a customer-supplied key, with and without that key",
        upload(len(_DIGITS)) + _SMALL * (4 * len(APIS)),
        _customer_key,
    ),
]
