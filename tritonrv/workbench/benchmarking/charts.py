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
_DASHES = {"L1": "none", "L2": "7 3", "DRAM": "2 3"}  # of each level's roof, as SVG's stroke-dasharray
_LEAST_FOR_A_RING = 1.25  # times the bytes from DRAM. A ring for fewer bytes from L2 would only blur its dot.

# Lengths are in pixels, and y grows downwards.
_LEFT, _TOP = 48, 66  # the margins that hold the y axis's labels, and the title and legend
_BELOW_AXIS = 46  # the margin that holds the x axis's labels and title
_BARS_HEIGHT, _ROOFLINE_HEIGHT = 190, 294  # of the area inside the margins
_ROOFS_LEGEND = 14  # the roofline's further margin, for the legend's second row
_LEAST_TICK_GAP = 36  # between the middles of two labels of the x axis
_ROOFLINE_RIGHT = 16  # the margin that holds half of the last tick's label
_NARROWEST_BAR, _WIDEST_BAR, _GROUP_GAP = 30, 44, 14
_LETTER_WIDTH, _LINE_HEIGHT = 6.5, 12  # of a label's text, roughly
_LABEL_RIGHT, _LABEL_DOWN = 8, 13  # from a dot to its label
_DOT_RADIUS = 4
_LABEL_UP = 5  # from a flat roof to its label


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
    ring_x: float | None = None  # where a dot has a ring, level with it


class Polyline(NamedTuple):
    points: list[tuple[float, float]]
    dashes: str = "none"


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
    lines: list[Polyline] = field(default_factory=list)
    line_legend: dict[str, str] = field(default_factory=dict)  # dashes by label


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
    chart.lines = [Polyline([(_LEFT, y_of(100)), (chart.width, y_of(100))])]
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
    intensity: float  # FLOPs a byte: of those from DRAM if the caches were modelled, and else of the case's own
    l2_intensity: float | None  # FLOPs a byte from L2, if that is much less
    rate: float  # FLOPs a cycle
    result: Result


def _point(result: Result) -> _Point | None:
    moved = result.l2_fill_bytes if result.has_stall else result.bytes
    if not (result.flops_per_cycle and moved):
        return None
    from_l2 = result.l1_fill_bytes or 0
    l2_intensity = result.flops / from_l2 if from_l2 >= _LEAST_FOR_A_RING * moved else None
    return _Point(result.flops / moved, l2_intensity, result.flops_per_cycle, result)


def _bandwidths(result: Result) -> dict[str, float]:
    """Return the bytes a cycle of each level's roof.

    L1's is the cost table's peak, and not its measured bandwidth. The dots are priced by that table, whose rates grow
    with VLEN.
    """
    rates = {"L1": result.peak_bytes_per_cycle, "L2": result.l2_bytes_per_cycle, "DRAM": result.dram_bytes_per_cycle}
    return {level: rate or 1 for level, rate in rates.items()}


def roofline(title: str, results: Sequence[Result], width: float) -> Chart | None:
    """Draw FLOPs a cycle against FLOPs a byte, on logarithmic axes.

    Each level of memory has a sloping roof, and each type's peak has a flat one.
    """
    points = [point for result in results if (point := _point(result))]
    if not points:
        return None
    bandwidths = _bandwidths(points[0].result)
    peaks = sorted({point.result.peak_flops_per_cycle or 1 for point in points})
    fastest, slowest = max(bandwidths.values()), min(bandwidths.values())
    # The axes take in every point, every ridge at which a slope meets a flat roof, and some of each flat part.
    intensities = [each for point in points for each in (point.intensity, point.l2_intensity) if each]
    x_powers = _powers([*intensities, peaks[0] / fastest, 2 * peaks[-1] / slowest])
    y_powers = _powers([point.rate for point in points] + [peaks[0], _ROOF_HEADROOM * peaks[-1]])
    least_intensity, most_intensity, least_rate = 2 ** x_powers[0], 2 ** x_powers[-1], 2 ** y_powers[0]
    top = _TOP + _ROOFS_LEGEND
    bottom = top + _ROOFLINE_HEIGHT
    x_title = "FLOPs a byte from DRAM (dots) and from L2 (rings)" if points[0].result.has_stall else "FLOPs a byte"
    chart = Chart(title, width, _legend(results), height=bottom + _BELOW_AXIS, top=top, bottom=bottom, x_title=x_title)

    def x_of(intensity: float) -> float:
        return _LEFT + _fraction_along(x_powers, intensity) * (width - _LEFT - _ROOFLINE_RIGHT)

    def y_of(rate: float) -> float:
        return bottom - _fraction_along(y_powers, rate) * _ROOFLINE_HEIGHT

    powers_a_tick = math.ceil(_LEAST_TICK_GAP / (x_of(2) - x_of(1)))
    chart.x_ticks = [(x_of(2**power), _power_label(power)) for power in x_powers if power % powers_a_tick == 0]
    chart.y_ticks = [(y_of(2**power), _power_label(power)) for power in y_powers]
    # Two levels may be about as fast as each other, so the slopes are named in a legend and not where they lie.
    for level, bandwidth in bandwidths.items():
        entry = max(least_intensity, least_rate / bandwidth)  # the intensity at which the slope enters the chart
        slope = [(x_of(entry), y_of(entry * bandwidth)), (x_of(peaks[-1] / bandwidth), y_of(peaks[-1]))]
        chart.lines.append(Polyline(slope, _DASHES[level]))
        chart.line_legend[f"{level}: {bandwidth:,.1f} bytes/cycle"] = _DASHES[level]
    for peak in peaks:
        right, y, label = x_of(most_intensity), y_of(peak), f"peak: {peak:,.0f}"
        chart.lines.append(Polyline([(x_of(peak / fastest), y), (right, y)]))
        chart.labels.append((right - _LETTER_WIDTH * len(label), y - _LABEL_UP, label))

    # Triton's dots are drawn on top, and the last one of each benchmark carries its name.
    named: dict[str, Mark] = {}
    for intensity, l2_intensity, rate, result in sorted(points, key=lambda point: point.result.side == TRITON):
        ring_x = x_of(l2_intensity) if l2_intensity else None
        dot = Mark(x_of(intensity), y_of(rate), chart.legend[result.side], "", _tip(result), ring_x=ring_x)
        chart.dots.append(dot)
        if result.side == TRITON:
            named[result.benchmark] = dot
    for name, dot in named.items():
        _add_label(chart, name, dot.x, dot.y)
    return chart


def _tip(result: Result) -> str:
    rate = f"{result.flops_per_cycle:.1f} FLOPs a {result.unit.removesuffix('s')}"
    bound = f"{'bound' if result.has_stall else 'likely bound'} by {result.bound_by}"
    return f"{result.benchmark} {result.shape}, {result.side}: {rate}, {bound}"


def _add_label(chart: Chart, text: str, dot_x: float, dot_y: float) -> None:
    """Put a label beside its dot, and below any label or dot that is in the way.

    It may touch a ring. Making way for those too would take labels so far that they seem to name other dots.
    """
    text_width = _LETTER_WIDTH * len(text)
    x, y = min(dot_x + _LABEL_RIGHT, chart.width - text_width), dot_y + _LABEL_DOWN
    # Each obstacle has a bottom, a left edge and a width.
    obstacles = [(other_y, other_x, _LETTER_WIDTH * len(other)) for other_x, other_y, other in chart.labels]
    obstacles += [(dot.y + _DOT_RADIUS, dot.x - _DOT_RADIUS, 2 * _DOT_RADIUS) for dot in chart.dots]
    for bottom, left, width in sorted(obstacles):
        on_same_line = abs(y - bottom) < _LINE_HEIGHT
        if on_same_line and -text_width < x - left < width:
            y = bottom + _LINE_HEIGHT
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
