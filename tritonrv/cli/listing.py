"""Explanations in the terminal: one alone, or several side by side."""

import itertools
import shutil
import sys
from collections.abc import Mapping, Sequence

from rich.text import Text

from tritonrv.cli import output
from tritonrv.text import wrapped
from tritonrv.workbench.explaining.explanation import Explanation, Line

_STYLES = {"heading": "bold", "source": "cyan", "loop": "bold", "gap": "dim", "label": "dim"}
_WIDEST_COLUMN = 110
_GUTTER = " | "


def print_explanations(explanations: Sequence[Explanation], everything: bool) -> None:
    """Print each explanation in a column. Their sections start on the same rows."""
    columns = [_blocks(explanation, everything) for explanation in explanations]
    width = _column_width(len(columns))
    text = Text()
    for blocks in zip(*columns, strict=True):
        for row in itertools.zip_longest(*blocks, fillvalue=Text()):
            text.append_text(_side_by_side(row, width)).append("\n")
        if any(blocks):
            text.append("\n")
    output.console().print(text, soft_wrap=True, end="")


def _column_width(count: int) -> int:
    if not sys.stdout.isatty():
        return _WIDEST_COLUMN
    gutters = (count - 1) * len(_GUTTER)
    return min((shutil.get_terminal_size().columns - gutters) // count, _WIDEST_COLUMN)


def _side_by_side(row: Sequence[Text], width: int) -> Text:
    """Join one line of each column. A lone column is not cropped."""
    cells = [cell.copy() for cell in row]
    if len(cells) > 1:
        for cell in cells:
            cell.truncate(width, overflow="crop", pad=True)
    line = Text(_GUTTER).join(cells)
    line.rstrip()
    return line


def _blocks(explanation: Explanation, everything: bool) -> list[list[Text]]:
    """Return the styled lines of the title, and then those of each section."""
    sections = explanation.sections(everything)
    widths = _figure_widths(explanation.headings, [line for lines in sections.values() for line in lines])

    def margin(cells: Mapping[str, str]) -> str:
        return "".join(f"{cells[heading]:>{width}}  " for heading, width in widths.items())

    def row(line: Line) -> Text:
        flag = f"   <- {line.flag}" if line.flag and line.kind != "remark" else ""
        return Text.assemble(margin(line.figures), (line.text + flag, _style(line)))

    notes = [line for note in (explanation.summary, *explanation.memory) for line in wrapped(note).splitlines()]
    blocks = [[Text(explanation.title, "bold"), *map(Text, notes)]]
    for name, lines in sections.items():
        heading = Text(margin({heading: heading for heading in widths}) + name, "underline")
        blocks.append([heading, *map(row, lines)] if lines else [])
    return blocks


def _figure_widths(headings: Sequence[str], lines: Sequence[Line]) -> dict[str, int]:
    """Return the width of each column of figures, by its heading. A column that is empty on every line is left out."""
    rows = [line.figures for line in lines]
    widest = {heading: max((len(row[heading]) for row in rows), default=0) for heading in headings}
    return {heading: max(width, len(heading)) for heading, width in widest.items() if width}


def _style(line: Line) -> str:
    if line.flag:
        return "yellow"
    if line.executions == 0:
        return "dim"
    return _STYLES.get(line.kind, "")
