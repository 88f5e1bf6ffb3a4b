"""A report as one HTML page that needs no other file, and as one SVG chart."""

from collections.abc import Sequence
from typing import Any

from tritonrv.workbench.benchmarking.charts import Chart, bar_chart, roofline
from tritonrv.workbench.benchmarking.measuring import Result
from tritonrv.workbench.benchmarking.report import Report
from tritonrv.workbench.reporting import render_page

_WHOLE, _HALF = 1000, 540  # widths of charts


def _by(name: str, results: Sequence[Result]) -> dict[Any, list[Result]]:
    groups: dict[Any, list[Result]] = {}
    for result in results:
        groups.setdefault(getattr(result, name), []).append(result)
    return groups


def _summaries(report: Report) -> list[Chart]:
    title = "{} at VLEN {}: {}, C = 100%, geometric mean of the shapes (lower is better)"
    return [
        chart
        for vlen, results in _by("vlen", report.results).items()
        if (chart := bar_chart(title.format(results[0].target, vlen, report.unit), results, "benchmark", _WHOLE))
    ]


def summary_svg(report: Report) -> str:
    return render_page("summary.svg.j2", charts=_summaries(report), width=_WHOLE)


def report_page(report: Report) -> str:
    sections = []
    for name, results in _by("benchmark", report.results).items():
        by_vlen = _by("vlen", results)
        charts = [bar_chart(f"VLEN {vlen}: {report.unit}", some, "shape", _HALF) for vlen, some in by_vlen.items()]
        # Triton beside the baseline that it is measured against.
        listings = {
            vlen: [each.explanations for each in some if each.explanations][:2] for vlen, some in by_vlen.items()
        }
        sections.append({"name": name, "charts": list(filter(None, charts)), "results": results, "listings": listings})
    rooflines = [
        roofline(f"VLEN {vlen}: FLOPs a {report.unit.removesuffix('s')}", results, _HALF)
        for vlen, results in _by("vlen", report.results).items()
    ]
    return render_page(
        "report.html.j2",
        report=report,
        summaries=_summaries(report),
        rooflines=list(filter(None, rooflines)),
        sections=sections,
    )
