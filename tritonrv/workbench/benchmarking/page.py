"""A report as one HTML page that needs no other file, and as one SVG chart."""

from collections.abc import Sequence
from typing import Any

from tritonrv.workbench.benchmarking.charts import Chart, bar_chart, roofline
from tritonrv.workbench.benchmarking.measuring import Result
from tritonrv.workbench.benchmarking.report import Report
from tritonrv.workbench.reporting import render_page

_FULL_WIDTH, _HALF_WIDTH = 1000, 540  # of a chart, in pixels


def _grouped_by(name: str, results: Sequence[Result]) -> dict[Any, list[Result]]:
    groups: dict[Any, list[Result]] = {}
    for result in results:
        groups.setdefault(getattr(result, name), []).append(result)
    return groups


def _summaries(report: Report) -> list[Chart]:
    """Return a chart of all the benchmarks for each VLEN."""
    charts = []
    for vlen, results in _grouped_by("vlen", report.results).items():
        machine = f"{results[0].target} at VLEN {vlen}"
        title = f"{machine}: {report.unit}, C = 100%, geometric mean of the shapes (lower is better)"
        if chart := bar_chart(title, results, "benchmark", _FULL_WIDTH):
            charts.append(chart)
    return charts


def summary_svg(report: Report) -> str:
    return render_page("summary.svg.j2", charts=_summaries(report), width=_FULL_WIDTH)


def report_page(report: Report) -> str:
    by_benchmark = _grouped_by("benchmark", report.results)
    sections = [_section(name, results, report.unit) for name, results in by_benchmark.items()]
    rooflines = [
        roofline(f"VLEN {vlen}: FLOPs a {report.unit.removesuffix('s')}", results, _HALF_WIDTH)
        for vlen, results in _grouped_by("vlen", report.results).items()
    ]
    return render_page(
        "report.html.j2",
        report=report,
        summaries=_summaries(report),
        rooflines=list(filter(None, rooflines)),
        sections=sections,
    )


def _section(name: str, results: list[Result], unit: str) -> dict[str, Any]:
    """Return what the page shows of one benchmark."""
    charts, listings = [], {}
    for vlen, at_vlen in _grouped_by("vlen", results).items():
        if chart := bar_chart(f"VLEN {vlen}: {unit}", at_vlen, "shape", _HALF_WIDTH):
            charts.append(chart)
        explained = [result.explanations for result in at_vlen if result.explanations]
        listings[vlen] = explained[:2]  # Triton, and the baseline that it is measured against
    return {"name": name, "charts": charts, "results": results, "listings": listings}
