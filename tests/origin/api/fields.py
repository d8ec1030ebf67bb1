"""The `fields` parameter: comma lists, `a/b`, `a(b,c)` and `*`."""

import re
from collections.abc import Container
from typing import Any

from tests.origin.errors import GcsError

# An empty selection takes everything.
Selection = dict[str, "Selection"]


def parse_fields(text: str) -> Selection:
    tokens = [token.strip() for token in reversed(re.findall(r"[,/()]|[^,/()]+", text))]
    selection: Selection = {}
    if tokens:
        _parse_list(tokens, selection)
    if tokens:
        raise _invalid(text)
    return selection


def check_fields(selection: Selection, known: Container[str]) -> None:
    for name in selection:
        if name != "*" and name not in known:
            raise _invalid(name)


def select(value: Any, selection: Selection) -> Any:
    if not selection or "*" in selection:
        return value
    if isinstance(value, list):
        return [select(item, selection) for item in value]
    if isinstance(value, dict):
        return {key: select(item, selection[key]) for key, item in value.items() if key in selection}
    return value


def _parse_list(tokens: list[str], into: Selection) -> None:
    _parse_item(tokens, into)
    while _take(tokens, ","):
        _parse_item(tokens, into)


def _parse_item(tokens: list[str], into: Selection) -> None:
    name = tokens.pop() if tokens else ""
    if name in ",/()":
        raise _invalid(name)
    inner = into.setdefault(name, {})
    if _take(tokens, "/"):
        _parse_item(tokens, inner)
    elif _take(tokens, "("):
        _parse_list(tokens, inner)
        if not _take(tokens, ")"):
            raise _invalid(name)
    else:
        inner["*"] = {}


def _take(tokens: list[str], token: str) -> bool:
    return tokens[-1:] == [token] and bool(tokens.pop())


def _invalid(text: str) -> GcsError:
    return GcsError(400, f"Invalid field selection {text}", reason="invalidParameter")
