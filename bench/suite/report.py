"""Results as Markdown."""

import itertools
from collections.abc import Iterable, Sequence

from bench.suite.results import LOAD_BUSY, SERVER_BUSY, Result
from bench.suite.rows import Row

Measured = Sequence[tuple[Row, Result]]

_GROUP_TITLES = {
    "ram": "Hits from RAM",
    "ssd": "Hits from SSD",
    "mixed": "Hits from RAM and SSD at once",
    "grpc": "Hits by gRPC and by TLS",
    "cold": "Cold reads",
    "first": "The first epoch",
    "part": "A job that reads a part of a dataset",
    "limit": "Under a limit",
    "sparse": "Sparse reads",
    "epochs": "Hit ratios",
    "checkpoint": "Checkpoints",
    "warm": "Warming",
    "training": "A training job",
    "model": "Loading a model",
    "mount": "A mount",
    "group": "A group of peers",
    "growth": "Growth",
}
_SATURATED_PERCENT = 90
_HEADLINES = [
    "cold-first",
    "cold-shards",
    "first-small",
    "first-training",
    "training-files",
    "model-runai-cold",
    "model-runai-warm",
    "model-safetensors-cold",
    "model-safetensors-warm",
    "mount-small",
    "mount-large",
    "checkpoint-parallel",
    "group-model",
    "ram-1m",
    "ssd-1m",
]


def number(value: float) -> str:
    value = round(value, 9) or 0  # Equal hit ratios would otherwise differ by 1e-14, or by -0.
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *lines])


def _figure(row: Row, result: Result, contender: str) -> str:
    return number(result.median(contender, row.figure))


def _score(row: Row, value: float | None) -> str:
    return "" if value is None else number(value) + row.unit


def _span(values: Sequence[float]) -> str:
    return f"{number(min(values))} to {number(max(values))}"


def _range_of_runs(row: Row, result: Result) -> str:
    return f"{_span(row.scores(result))} in {len(result.runs)}" if len(result.runs) > 1 else "1 run"


def _beside(row: Row, result: Result, contenders: Iterable[str]) -> str:
    return "; ".join(f"{name}: {_figure(row, result, name)}" for name in contenders if result.values(name, row.figure))


def headlines(measured: Measured) -> str:
    def line(row: Row, result: Result) -> list[str]:
        rival = row.rival(result)
        others = [rival] if rival else [name for name in ("direct", "gcsfuse") if name in result.contenders]
        own = f"{_figure(row, result, row.subject)} {row.figure}"
        score = f"**{_score(row, row.score(result))}**"
        return [row.title, own, _beside(row, result, others), score, _range_of_runs(row, result)]

    by_name = {row.name: (row, result) for row, result in measured}
    lines = [line(*by_name[name]) for name in _HEADLINES if name in by_name]
    return _table(["Work", "gcscache", "Against", "Median", "Range of runs"], lines)


def _summary_line(row: Row, result: Result) -> list[str]:
    rival = row.rival(result)
    rivals = [
        name for name in result.contenders if name != row.subject and not name.startswith(row.against or row.subject)
    ]
    must = verdict = ""
    if row.must is not None:
        must = ("at most " if row.lower_is_better else "") + _score(row, row.must)
        must += row.clause.words if row.clause else ""
        verdict = "yes" if row.reaches(result, row.must) else "**no**"
    return [
        row.title,
        row.figure,
        _figure(row, result, row.subject),
        f"{rival}: {_figure(row, result, rival)}" if rival else "",
        f"**{_score(row, row.score(result))}**",
        _range_of_runs(row, result),
        must,
        verdict,
        "; ".join(filter(None, [_score(row, row.aim), row.further_aim])),
        _beside(row, result, rivals),
    ]


def summary(measured: Measured) -> str:
    headings = ["Work", "Unit", "gcscache", "Against", "Median", "Range of runs", "Must reach", "Met", "Aim", "Also"]
    return _table(headings, itertools.starmap(_summary_line, measured))


def details(measured: Measured) -> str:
    """Every figure of every contender, for rows of one group."""
    measured = list({row.measure: (row, result) for row, result in reversed(measured)}.values())[::-1]
    turns = [result.turns(contender)[0] for _, result in measured for contender in result.contenders]
    figures = list(dict.fromkeys(name for turn in turns for name in turn))
    lines = []
    for row, result in measured:
        for contender in result.contenders:
            medians = [
                number(result.median(contender, name)) if result.values(contender, name) else "" for name in figures
            ]
            values = result.values(contender, row.figure)
            spread = f"{_span(values)} in {len(values)}" if len(values) > 1 else ""
            lines.append([f"`{row.name}`", contender, *medians, spread])
    notes = [f"- `{row.name}`: {note}" for row, result in measured for note in result.notes + _load_limits(result)]
    return "\n\n".join(
        filter(None, [_table(["Row", "Contender", *figures, "Range of turns"], lines), "\n".join(notes)])
    )


def _load_limits(result: Result) -> list[str]:
    def busy(contender: str, figure: str) -> bool:
        return bool(result.values(contender, figure)) and result.median(contender, figure) >= _SATURATED_PERCENT

    held_back = [name for name in result.contenders if busy(name, LOAD_BUSY) and not busy(name, SERVER_BUSY)]
    return [f"The load generator may have been the limit for {name}." for name in held_back]


def _conditions(measured: Measured) -> str:
    names_by_setting: dict[str, list[str]] = {}
    for row, result in measured:
        setting = f"{result.date}, commit {result.commit}. {result.machine}"
        names_by_setting.setdefault(setting, []).append(f"`{row.name}`")
    *others, usual = sorted(names_by_setting, key=lambda setting: len(names_by_setting[setting]))
    lines = [f"- {', '.join(names_by_setting[setting])}: {setting}" for setting in others]
    lines.append(f"- {'All other rows' if others else 'All rows'}: {usual}")
    row, result = max(measured, key=lambda pair: pair[1].disturbance)
    lines.append(f"- The hypervisor and other work took at most {result.disturbance:.0f}% of the CPUs (`{row.name}`).")
    return "\n".join(lines)


def full_report(measured: Measured, has_rivals: bool = True) -> str:
    """Without rivals there are no verdicts."""
    parts = [summary(measured)] if has_rivals else []
    parts += ["### Hardware and versions", _conditions(measured)]
    for group, members in itertools.groupby(measured, key=lambda pair: pair[0].group):
        parts += [f"### {_GROUP_TITLES[group]}", details(list(members))]
    return "\n\n".join(parts)
