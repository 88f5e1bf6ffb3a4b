"""Explanations as one HTML page that needs no other file."""

from collections.abc import Sequence

from tritonrv.workbench.explaining.explanation import Explanation
from tritonrv.workbench.reporting import render_page


def explanation_page(rows: Sequence[Sequence[Explanation]], everything: bool) -> str:
    return render_page("assembly.html.j2", rows=rows, everything=everything)
