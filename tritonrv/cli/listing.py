"""Explanations in the terminal: one alone, or several side by side."""

import itertools
import shutil
import sys
from collections.abc import Sequence

from rich.text import Text

from tritonrv.cli import output
from tritonrv.workbench.explaining.explanation import Explanation, Line

_STYLES = {"heading": "bold", "source": "cyan", "loop": "bold", "gap": "dim", "label": "dim"}
_HEADINGS = ("executions", "cost", "SEW, LMUL")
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
    widths = _figure_widths([line for lines in sections.values() for line in lines])

    def margin(cells: Sequence[str]) -> str:
        return "".join(f"{cell:>{width}}  " for cell, width in zip(cells, widths, strict=True) if width)

    def row(line: Line) -> Text:
        flag = f"   <- {line.flag}" if line.flag and line.kind != "remark" else ""
        return Text.assemble(margin(line.figures), (line.text + flag, _style(line)))

    blocks = [[Text(explanation.title, "bold"), Text(explanation.summary)]]
    for name, lines in sections.items():
        heading = Text(margin(_HEADINGS) + name, "underline")
        blocks.append([heading, *map(row, lines)] if lines else [])
    return blocks


def _figure_widths(lines: Sequence[Line]) -> list[int]:
    """Return the width of each column of figures, or 0 for a column that is empty on every line."""
    columns = zip(*(line.figures for line in lines), strict=True)
    widest = [max(map(len, column)) for column in columns]
    return [max(width, len(heading)) if width else 0 for width, heading in zip(widest, _HEADINGS, strict=True)]


def _style(line: Line) -> str:
    if line.flag:
        return "yellow"
    if line.executions == 0:
        return "dim"
    return _STYLES.get(line.kind, "")
