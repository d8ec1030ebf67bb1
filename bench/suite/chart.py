"""The rows that compare a speed with a rival's, as bars on a logarithmic scale."""

import math
from xml.sax.saxutils import escape

from bench.suite.report import Measured, number
from bench.suite.results import SPEEDS

_WIDTH, _LEFT, _RIGHT, _TOP, _LINE_HEIGHT = 820, 340, 760, 56, 24
_INK, _GRID, _MET, _MISSED = "#1f2328", "#d0d7de", "#2f6fb7", "#d1772b"


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _upright(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x:.1f} {top:.0f}V{bottom:.0f}" stroke="{colour}" stroke-width="{width}"/>'


def draw(measured: Measured) -> str:
    compared = [(row, result) for row, result in measured if row.against and row.must and row.figure in SPEEDS]
    # Latencies are inverted, so that right is always better.
    powers = [-1 if row.lower_is_better else 1 for row, _ in compared]
    gains = [row.score(result) ** power for (row, result), power in zip(compared, powers, strict=True)]
    lowest, highest = math.floor(math.log2(min([0.5, *gains]))), math.ceil(math.log2(max([16, *gains])))
    bottom = _TOP + _LINE_HEIGHT * len(compared)

    def place(gain: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (math.log2(gain) - lowest) / (highest - lowest)

    shapes = [_text(_WIDTH / 2, 24, "How many times faster gcscache is. A black mark is the target.", "middle")]
    for exponent in range(lowest, highest + 1):
        x = place(2**exponent)
        shapes += [_upright(x, _TOP - 4, bottom, _GRID), _text(x, _TOP - 10, f"{2**exponent:g}x", "middle")]

    for line, ((row, result), power, gain) in enumerate(zip(compared, powers, gains, strict=True)):
        assert row.must
        y = _TOP + _LINE_HEIGHT * line
        start, end = sorted([place(1), place(gain)])
        target = place(row.must**power)
        colour = _MET if row.reaches(result, row.must) else _MISSED
        shapes += [
            _text(_LEFT - 12, y + 16, f"{row.title} / {row.against}", "end"),
            f'<rect x="{start:.1f}" y="{y + 4}" width="{max(end - start, 1):.1f}" height="16" fill="{colour}"/>',
            _upright(target, y + 2, y + 22, _INK, width=2),
            _text(max(end, target) + 6, y + 16, f"{number(gain)}x"),
        ]

    frame = f'viewBox="0 0 {_WIDTH} {bottom + 16}" font-family="sans-serif" font-size="13" fill="{_INK}"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *shapes, "</svg>\n"])
