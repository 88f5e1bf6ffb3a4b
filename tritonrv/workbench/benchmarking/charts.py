"""The geometry of the report's charts. The templates turn it into SVG."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tritonrv.workbench.benchmarking.definitions import TRITON
from tritonrv.workbench.benchmarking.measuring import Result

_TRITON_COLOUR = "#d9541e"
_C_COLOURS = ("#2b6cb0", "#a9b4c2", "#4c9f70", "#8566b5", "#c9a227")
_HIGHEST_PERCENT = 200  # a longer bar is cut off, but its label still gives its value
_PERCENT_STEP = 50  # between two ticks
_ROOF_HEADROOM = 1.2  # the rate axis reaches at least this many times the highest peak

# Lengths are in pixels, and y grows downwards.
_LEFT, _TOP = 48, 66  # the margins that hold the y axis's labels, and the title and legend
_BELOW_AXIS = 46  # the margin that holds the x axis's labels and title
_BARS_HEIGHT, _ROOFLINE_HEIGHT = 190, 294  # of the area inside the margins
_ROOFLINE_RIGHT = 16  # the margin that holds half of the last tick's label
_NARROWEST_BAR, _WIDEST_BAR, _GROUP_GAP = 30, 44, 14
_LETTER_WIDTH, _LINE_HEIGHT = 6.5, 12  # of a label's text, roughly
_LABEL_RIGHT, _LABEL_DOWN = 8, 13  # from a dot to its label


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
    height: float = _TOP + _BARS_HEIGHT + _BELOW_AXIS
    left: float = _LEFT
    top: float = _TOP
    bottom: float = _TOP + _BARS_HEIGHT
    x_title: str = ""
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    bars: list[Mark] = field(default_factory=list)
    dots: list[Mark] = field(default_factory=list)
    labels: list[tuple[float, float, str]] = field(default_factory=list)
    lines: list[tuple[list[tuple[float, float]], str]] = field(default_factory=list)  # each with its label


def _legend(results: Sequence[Result]) -> dict[str, str]:
    """Give each side a colour. The first baseline comes first, then Triton, and then the other baselines."""
    sides = dict.fromkeys(result.side for result in results if result.side != TRITON)
    colours = [(side, _C_COLOURS[index % len(_C_COLOURS)]) for index, side in enumerate(sides)]
    return dict([*colours[:1], (TRITON, _TRITON_COLOUR), *colours[1:]])


def bar_chart(title: str, results: Sequence[Result], by: str, width: float) -> Chart | None:
    """Draw a group of bars for each "shape" or "benchmark", with C at 100%.

    A bar that stands for several results shows their geometric mean.
    """
    groups: dict[str, dict[str, list[float]]] = {}  # percentages, by group and then by side
    for result in results:
        if result.percent_of_c:
            group = groups.setdefault(getattr(result, by), {})
            group.setdefault(result.side, []).append(result.percent_of_c)
    if not groups:
        return None
    legend = _legend(results)
    least_width = _LEFT + len(groups) * (_NARROWEST_BAR * len(legend) + _GROUP_GAP)
    chart = Chart(title, max(width, least_width), legend, x_title=by)
    tallest = max(max(percents) for group in groups.values() for percents in group.values())
    top_percent = min(_PERCENT_STEP * math.ceil(tallest / _PERCENT_STEP), _HIGHEST_PERCENT)

    def y_of(percent: float) -> float:
        return chart.bottom - _BARS_HEIGHT * min(percent, top_percent) / top_percent

    chart.y_ticks = [(y_of(percent), f"{percent}%") for percent in range(0, top_percent + 1, _PERCENT_STEP)]
    chart.lines = [([(_LEFT, y_of(100)), (chart.width, y_of(100))], "")]
    group_width = (chart.width - _LEFT) / len(groups)
    bar_width = min((group_width - _GROUP_GAP) / len(legend), _WIDEST_BAR)
    for index, (name, group) in enumerate(groups.items()):
        middle = _LEFT + (index + 0.5) * group_width
        chart.x_ticks.append((middle, name))
        for position, side in enumerate(side for side in legend if side in group):
            percent = statistics.geometric_mean(group[side])
            x = middle + (position - len(group) / 2) * bar_width
            label, tip = f"{percent:.0f}", f"{name}, {side}: {percent:.1f}%"
            chart.bars.append(Mark(x, y_of(percent), legend[side], label, tip, bar_width, cut=percent > top_percent))
    return chart


class _Point(NamedTuple):
    intensity: float  # FLOPs a byte
    rate: float  # FLOPs a cycle
    result: Result


def roofline(title: str, results: Sequence[Result], width: float) -> Chart | None:
    """Draw FLOPs a cycle against FLOPs a byte, on logarithmic axes, under a roof for each type's peak."""
    points = [
        _Point(result.flops / result.bytes, result.flops_per_cycle, result)
        for result in results
        if result.flops_per_cycle and result.bytes
    ]
    if not points:
        return None
    bandwidth = points[0].result.peak_bytes_per_cycle or 1
    peaks = sorted({point.result.peak_flops_per_cycle or 1 for point in points})
    ridges = [peak / bandwidth for peak in peaks]  # the intensities at which the roofs turn flat
    # The axes take in every point, every ridge, and some of each flat part.
    x_powers = _powers([point.intensity for point in points] + [ridges[0], 2 * ridges[-1]])
    y_powers = _powers([point.rate for point in points] + [_ROOF_HEADROOM * peaks[-1]])
    bottom = _TOP + _ROOFLINE_HEIGHT
    chart = Chart(title, width, _legend(results), height=bottom + _BELOW_AXIS, bottom=bottom, x_title="FLOPs a byte")

    def x_of(intensity: float) -> float:
        return _LEFT + _fraction_along(x_powers, intensity) * (width - _LEFT - _ROOFLINE_RIGHT)

    def y_of(rate: float) -> float:
        return bottom - _fraction_along(y_powers, rate) * _ROOFLINE_HEIGHT

    chart.x_ticks = [(x_of(2**power), _power_label(power)) for power in x_powers]
    chart.y_ticks = [(y_of(2**power), _power_label(power)) for power in y_powers]
    start = max(2 ** x_powers[0], 2 ** y_powers[0] / bandwidth)  # the intensity at which the slope enters the chart
    for peak, ridge in zip(peaks, ridges, strict=True):
        corners = [(start, start * bandwidth), (ridge, peak), (2 ** x_powers[-1], peak)]
        roof = [(x_of(intensity), y_of(rate)) for intensity, rate in corners]
        chart.lines.append((roof, f"peak: {peak:.0f} FLOPs, {bandwidth:.0f} bytes a cycle"))

    # Triton's dots are drawn on top, and the last one of each benchmark carries its name.
    labelled = {point.result.benchmark: point.result for point in points if point.result.side == TRITON}
    for intensity, rate, result in sorted(points, key=lambda point: point.result.side == TRITON):
        x, y = x_of(intensity), y_of(rate)
        tip = f"{result.benchmark} {result.shape}, {result.side}: {rate:.1f} FLOPs a cycle"
        chart.dots.append(Mark(x, y, chart.legend[result.side], "", tip))
        if labelled.get(result.benchmark) is result:
            _add_label(chart, result.benchmark, x, y)
    return chart


def _add_label(chart: Chart, text: str, dot_x: float, dot_y: float) -> None:
    """Put a label beside its dot, and below any label that is in the way."""
    text_width = _LETTER_WIDTH * len(text)
    x, y = min(dot_x + _LABEL_RIGHT, chart.width - text_width), dot_y + _LABEL_DOWN
    for other_x, other_y, other_text in sorted(chart.labels, key=lambda label: label[1]):
        on_same_line = abs(y - other_y) < _LINE_HEIGHT
        if on_same_line and -text_width < x - other_x < _LETTER_WIDTH * len(other_text):
            y = other_y + _LINE_HEIGHT
    chart.labels.append((x, y, text))


def _powers(values: Sequence[float]) -> range:
    """Return the exponents of the powers of two, from the one just below the values to the one just above them."""
    lowest = math.ceil(math.log2(min(values))) - 1
    highest = math.floor(math.log2(max(values))) + 1
    return range(lowest, highest + 1)


def _fraction_along(powers: range, value: float) -> float:
    """Return where a value lies on a logarithmic axis, from 0 at its first power of two to 1 at its last."""
    return (math.log2(value) - powers[0]) / (powers[-1] - powers[0])


def _power_label(power: int) -> str:
    return str(2**power) if power >= 0 else f"1/{2**-power}"
