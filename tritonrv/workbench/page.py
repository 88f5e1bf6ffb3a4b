"""Reports as one HTML page that needs no other file, and as one SVG chart."""

from collections.abc import Sequence
from typing import Any

import jinja2

from tritonrv.machine.files import data_folder
from tritonrv.workbench.charts import Chart, bar_chart, roofline
from tritonrv.workbench.explanation import Explanation
from tritonrv.workbench.measuring import Result
from tritonrv.workbench.study import VERSION, Report

_WHOLE, _HALF = 1000, 540  # widths of charts


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_folder("templates") / "workbench"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: round(value, 1) if isinstance(value, float) else value,
    )
    environment.filters["figure"] = lambda value, form=",.0f": format(value, form) if value else ""
    return environment.get_template(template).render(version=VERSION, **values) + "\n"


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
    return _render("summary.svg.j2", charts=_summaries(report), width=_WHOLE)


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
    return _render(
        "report.html.j2",
        report=report,
        summaries=_summaries(report),
        rooflines=list(filter(None, rooflines)),
        sections=sections,
    )


def explanation_page(rows: Sequence[Sequence[Explanation]], everything: bool) -> str:
    return _render("assembly.html.j2", rows=rows, everything=everything)
