"""Draws each contender's throughput against its chats' wait, as SVG for light and dark pages."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from bench.figures import Figure
from bench.race.latency import FIRST_TOKEN, SHARE_OF_A_FLOOD

WIDTH, HEIGHT = 720, 380
LEFT, RIGHT, TOP, BOTTOM = 70, 690, 50, 325
WAITS = {10: "10 ms", 100: "100 ms", 1e3: "1 s", 1e4: "10 s", 1e5: "100 s", 1e6: "1,000 s"}
TOP_SHARE = 1.1
LINE = 20  # pixels
STYLE = """
  svg { font: 13px sans-serif; --paper: #fff; --ink: #24292f; --faint: #e4e8ec; --ours: #cf4a00 }
  @media (prefers-color-scheme: dark) {
    svg { --paper: #0d1117; --ink: #e6edf3; --faint: #262c34; --ours: #ff9a52 }
  }
  rect { fill: var(--paper) }
  text, circle { fill: var(--ink); stroke: var(--paper); stroke-width: 3; paint-order: stroke }
  path { stroke: var(--faint) }
  g path { stroke: var(--ink); opacity: 0.4 }
  .Stoker { --ink: var(--ours); font-weight: bold }
"""


@dataclass(frozen=True, slots=True)
class _Point:
    name: str
    wait: float  # milliseconds
    share: float

    @property
    def label(self) -> str:
        wait = f"{self.wait:.0f} ms" if self.wait < 1_000 else f"{self.wait / 1_000:.0f} s"
        return f"{self.name}: {self.share:.0%}, {wait}"


def chart(figures: Sequence[Figure]) -> str | None:
    """None if these figures are not of a race with chats."""
    waits = [each for each in figures if each.contender and each.name.endswith(FIRST_TOKEN)]
    if not waits:
        return None
    title = waits[0].name.removesuffix(f": {FIRST_TOKEN}")
    shares = {f.contender: f.value for f in figures if f.name == f"{title}: {SHARE_OF_A_FLOOD}"}
    points = [_Point(each.contender, each.value, shares[each.contender]) for each in waits]
    return "\n".join(
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img">',
            f"<title>{escape(title)}</title><style>{STYLE}</style>",
            f'<rect width="{WIDTH}" height="{HEIGHT}"/>',
            _text(LEFT, 24, f"{title}. Best is top left."),
            *_axes(),
            *_marks(points),
            "</svg>\n",
        )
    )


def _axes() -> Iterator[str]:
    for wait, label in WAITS.items():
        yield f'<path d="M{_x(wait):.0f} {TOP}V{BOTTOM}"/>'
        yield _text(_x(wait), BOTTOM + 18, label, "middle")
    for share in (0, 0.25, 0.5, 0.75, 1):
        yield f'<path d="M{LEFT} {_y(share):.0f}H{RIGHT}"/>'
        yield _text(LEFT - 8, _y(share) + 4, f"{share:.0%}", "end")
    yield _text((LEFT + RIGHT) / 2, HEIGHT - 12, f"{FIRST_TOKEN} (log scale)", "middle")
    upright = _text(-(TOP + BOTTOM) / 2, 18, f"throughput, as a {SHARE_OF_A_FLOOD}", "middle")
    yield f'<g transform="rotate(-90)">{upright}</g>'


def _marks(points: Sequence[_Point]) -> Iterator[str]:
    """Points crowd at the top, so their labels hang below on lines, which no label crosses."""
    for point in points:
        x, y = _x(point.wait), _y(point.share)
        inward = 1 if x < (LEFT + RIGHT) / 2 else -1
        near = [each for each in points if _is_near(point, each)]
        near.sort(key=lambda each: -inward * each.wait)
        lowest = max(_y(each.share) for each in near)
        foot = lowest + LINE * (near.index(point) + 1) if len(near) > 1 else y
        words = _text(x + 9 * inward, foot + 4, point.label, "start" if inward > 0 else "end")
        line = f'<path d="M{x:.0f} {y:.0f}V{foot:.0f}h{6 * inward}" fill="none"/>'
        dot = f'<circle cx="{x:.0f}" cy="{y:.0f}" r="5"/>'
        yield f'<g class="{escape(point.name)}">{dot}{words}{line}</g>'


def _is_near(one: _Point, other: _Point) -> bool:
    middle = (LEFT + RIGHT) / 2
    is_same_side = (_x(one.wait) < middle) == (_x(other.wait) < middle)
    return is_same_side and abs(_y(one.share) - _y(other.share)) < 2 * LINE


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _x(milliseconds: float) -> float:
    least, most = min(WAITS), max(WAITS)
    within = min(max(milliseconds, least), most)
    return LEFT + (RIGHT - LEFT) * math.log(within / least) / math.log(most / least)


def _y(share: float) -> float:
    return BOTTOM - (BOTTOM - TOP) * min(share / TOP_SHARE, 1)
