"""The geometry of the report's charts. The templates turn it into SVG."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tritonrv.workbench.benchmarking.definitions import TRITON
from tritonrv.workbench.benchmarking.measuring import Result

_TRITON_COLOUR = "#d9541e"
_C_COLOURS = ("#2b6cb0", "#a9b4c2", "#4c9f70", "#8566b5", "#c9a227")
_LEFT, _TOP, _PLOT_HEIGHT = 48, 66, 190
_LETTER = 6.5  # about the width of one
_HIGHEST_PERCENT = 200  # a longer bar is cut, and its label tells the truth


@dataclass(frozen=True)
class Mark:
    """A bar from `y` down to the axis, or a dot."""

    x: float
    y: float
    colour: str
    label: str
    tip: str
    width: float = 0
    cut: bool = False


@dataclass
class Chart:
    title: str
    width: float
    legend: dict[str, str]  # colours by side
    height: float = _TOP + _PLOT_HEIGHT + 46
    left: float = _LEFT
    top: float = _TOP
    bottom: float = _TOP + _PLOT_HEIGHT
    x_title: str = ""
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    bars: list[Mark] = field(default_factory=list)
    dots: list[Mark] = field(default_factory=list)
    labels: list[tuple[float, float, str]] = field(default_factory=list)
    lines: list[tuple[list[tuple[float, float]], str]] = field(default_factory=list)  # each with its label


def _legend(results: Sequence[Result]) -> dict[str, str]:
    """The first baseline, then Triton beside it, then the others."""
    sides = dict.fromkeys(result.side for result in results if result.side != TRITON)
    colours = [(side, _C_COLOURS[index % len(_C_COLOURS)]) for index, side in enumerate(sides)]
    return dict([*colours[:1], (TRITON, _TRITON_COLOUR), *colours[1:]])


def bar_chart(title: str, results: Sequence[Result], by: str, width: float) -> Chart | None:
    """A group of bars for each "shape" or "benchmark", with C at 100%. A bar of several results is their mean."""
    groups: dict[str, dict[str, list[float]]] = {}
    for result in results:
        if result.percent_of_c:
            groups.setdefault(getattr(result, by), {}).setdefault(result.side, []).append(result.percent_of_c)
    if not groups:
        return None
    legend = _legend(results)
    chart = Chart(title, max(width, _LEFT + len(groups) * (30 * len(legend) + 14)), legend, x_title=by)
    tallest = max(max(percents) for group in groups.values() for percents in group.values())
    highest = min(50 * math.ceil(tallest / 50), _HIGHEST_PERCENT)

    def level(percent: float) -> float:
        return chart.bottom - _PLOT_HEIGHT * min(percent, highest) / highest

    chart.y_ticks = [(level(percent), f"{percent}%") for percent in range(0, highest + 1, 50)]
    chart.lines = [([(_LEFT, level(100)), (chart.width, level(100))], "")]
    pitch = (chart.width - _LEFT) / len(groups)
    bar = min((pitch - 14) / len(legend), 44)
    for index, (name, group) in enumerate(groups.items()):
        middle = _LEFT + (index + 0.5) * pitch
        chart.x_ticks.append((middle, name))
        for place, side in enumerate(side for side in legend if side in group):
            percent, x = statistics.geometric_mean(group[side]), middle + (place - len(group) / 2) * bar
            tip = f"{name}, {side}: {percent:.1f}%"
            chart.bars.append(Mark(x, level(percent), legend[side], f"{percent:.0f}", tip, bar, percent > highest))
    return chart


def roofline(title: str, results: Sequence[Result], width: float) -> Chart | None:
    """FLOPs a cycle against FLOPs a byte, on logarithmic axes, under a roof for each type's peak."""
    points = [
        (each.flops / each.bytes, rate, each) for each in results if (rate := each.flops_per_cycle) and each.bytes
    ]
    if not points:
        return None
    slope = points[0][2].peak_bytes_per_cycle or 1
    peaks = sorted({each.peak_flops_per_cycle or 1 for _, _, each in points})
    across = _powers(
        [intensity for intensity, _, _ in points] + [2 * peak / slope for peak in peaks] + [peaks[0] / slope]
    )
    up = _powers([rate for _, rate, _ in points] + [1.2 * peaks[-1]])
    chart = Chart(title, width, _legend(results), height=406, bottom=360, x_title="FLOPs a byte")

    def at(intensity: float, rate: float) -> tuple[float, float]:
        x = (math.log2(intensity) - across[0]) / (across[-1] - across[0])
        y = (math.log2(rate) - up[0]) / (up[-1] - up[0])
        return _LEFT + x * (width - _LEFT - 16), chart.bottom - y * (chart.bottom - _TOP)

    chart.x_ticks = [(at(2**power, 1)[0], _power_label(power)) for power in across]
    chart.y_ticks = [(at(1, 2**power)[1], _power_label(power)) for power in up]
    start = max(2 ** across[0], 2 ** up[0] / slope)
    for peak in peaks:
        roof = [at(start, start * slope), at(peak / slope, peak), at(2 ** across[-1], peak)]
        chart.lines.append((roof, f"peak: {peak:.0f} FLOPs, {slope:.0f} bytes a cycle"))
    named = {each.benchmark: each for _, _, each in points if each.side == TRITON}
    for intensity, rate, each in sorted(points, key=lambda point: point[2].side == TRITON):
        x, y = at(intensity, rate)
        tip = f"{each.benchmark} {each.shape}, {each.side}: {rate:.1f} FLOPs a cycle"
        chart.dots.append(Mark(x, y, chart.legend[each.side], "", tip))
        if named.get(each.benchmark) is each:
            _add_label(chart, each.benchmark, x, y)
    return chart


def _add_label(chart: Chart, text: str, x: float, y: float) -> None:
    """Beside its dot, and below any label that is in the way."""
    x, y = min(x + 8, chart.width - _LETTER * len(text)), y + 13
    for other_x, other_y, other in sorted(chart.labels, key=lambda label: label[1]):
        if abs(y - other_y) < 12 and -_LETTER * len(text) < x - other_x < _LETTER * len(other):
            y = other_y + 12
    chart.labels.append((x, y, text))


def _powers(values: Sequence[float]) -> range:
    """The exponents of the powers of two around them."""
    return range(math.ceil(math.log2(min(values))) - 1, math.floor(math.log2(max(values))) + 2)


def _power_label(power: int) -> str:
    return str(2**power) if power >= 0 else f"1/{2**-power}"
