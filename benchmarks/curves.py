"""Draws the two learning curves from what `replay.py` and `transfer.py` saved with `--json`.

python benchmarks/curves.py REPLAY.json TRANSFER.json > docs/curves.svg
"""

import json
import sys
from pathlib import Path

WIDTH, HEIGHT, LEFT, TOP = 340, 200, 50, 44
COLOURS = ("#8b949e", "#d29922", "#3fb950", "#a371f7", "#2f81f7")


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{words}</text>'


def panel(title: str, label: str, lines: dict, first: int, ticks: dict, legend_y: int) -> str:
    """`lines` start at attempt `first`. The last is drawn as ours."""
    steps, low, high = max(map(len, lines.values())), min(ticks), max(ticks)
    xs = [LEFT + WIDTH * step / (steps - 1) for step in range(steps)]

    def y(value: float) -> float:
        return TOP + HEIGHT * (high - value) / (high - low)

    parts = [text(LEFT, 14, title, 'font-weight="bold"'), text(LEFT, 30, label)]
    for value, name in ticks.items():
        parts.append(f'<path d="M{LEFT} {y(value):.0f}h{WIDTH}" stroke="#8b949e" opacity=".25"/>')
        parts.append(text(LEFT - 8, y(value) + 4, name, 'text-anchor="end"'))
    middle = 'text-anchor="middle"'
    parts += (text(x, TOP + HEIGHT + 16, str(n), middle) for n, x in enumerate(xs, first))
    parts.append(text(LEFT + WIDTH / 2, TOP + HEIGHT + 32, "attempts", middle))
    colours = [*COLOURS[: len(lines) - 1], COLOURS[-1]]
    for place, (colour, (name, values)) in enumerate(zip(colours, lines.items(), strict=True)):
        points = " ".join(f"{x:.0f},{y(v):.1f}" for x, v in zip(xs, values, strict=True))
        pen = f'stroke="{colour}" stroke-width="{3 if colour == colours[-1] else 1.5}"'
        parts.append(f'<polyline points="{points}" fill="none" {pen}/>')
        parts.append(text(LEFT + WIDTH - 96, legend_y + 14 * place, name, f'fill="{colour}"'))
    return "\n".join(parts)


replay, transfer = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
replay["learned values"] = replay["curve"]
names = "no memory", "similarity", "moving average", "weighted mean", "learned values"
slowdowns = {name: replay[name]["curve"][:10] for name in names}
names = "no memory", "similarity", "fixed order", "learned values"
shares = {name: [mean for mean, *_ in transfer["all"][name]["curve"]] for name in names}
times, percent = (
    {n / 2: f"{n / 2:g}x" for n in range(2, 7)},
    {n / 4: f"{n * 25}%" for n in range(5)},
)
print(
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 284" fill="#768390"',
    'font-family="sans-serif" font-size="12" role="img"><title>Learning curves</title>',
    panel("Params on GPUs, replayed", "slowdown against the best config", slowdowns, 1, times, 60),
    '<g transform="translate(410)">',
    panel("Code on a CPU, live", "share of the best known speed", shares, 0, percent, 190),
    "</g></svg>",
    sep="\n",
)
