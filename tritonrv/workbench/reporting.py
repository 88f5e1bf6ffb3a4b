"""What the reports of `bench`, `tune` and `asm` have in common: their versions, CSV, and rendering a page."""

import csv
import io
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from tritonrv.machine.files import data_folder

REPORT_VERSION = 1  # of the JSON and CSV that `bench` writes, and of the pages
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("tritonrv", "triton")}


def csv_text(rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_not_a_formula, row) for row in rows)
    return text.getvalue()


def _not_a_formula(cell: object) -> object:
    """Put a quote in front of text that a spreadsheet would take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def render_page(template: str, **values: Any) -> str:
    """Fill in one of templates/workbench/."""
    import jinja2  # slow to import, and most runs write no page

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_folder("templates") / "workbench"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: round(value, 1) if isinstance(value, float) else value,
    )
    environment.filters["figure"] = lambda value, form=",.0f": format(value, form) if value else ""
    return environment.get_template(template).render(version=REPORT_VERSION, **values) + "\n"
