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
    columns = [_blocks(explanation, everything) for explanation in explanations]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    room = min((room + len(_GUTTER)) // len(columns) - len(_GUTTER), _WIDEST_COLUMN)
    terminal, text = output.console(), Text()
    for blocks in zip(*columns, strict=True):
        for row in itertools.zip_longest(*blocks, fillvalue=Text()):
            cells = [cell.copy() for cell in row]
            for cell in cells if len(cells) > 1 else ():
                cell.truncate(room, overflow="crop", pad=True)
            line = Text(_GUTTER).join(cells)
            line.rstrip()
            text.append_text(line).append("\n")
        text.append("\n" if any(blocks) else "")
    terminal.print(text, soft_wrap=True, end="")


def _blocks(explanation: Explanation, everything: bool) -> list[list[Text]]:
    sections = explanation.sections(everything)
    figures = [line.figures for lines in sections.values() for line in lines]
    widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
    widths = [max(width, len(heading)) if width else 0 for width, heading in zip(widths, _HEADINGS, strict=True)]

    def margin(cells: Sequence[str]) -> str:
        return "".join(f"{cell:>{width}}  " for cell, width in zip(cells, widths, strict=True) if width)

    def row(line: Line) -> Text:
        style = "yellow" if line.flag else "dim" if line.executions == 0 else _STYLES.get(line.kind, "")
        flag = f"   <- {line.flag}" if line.flag and line.kind != "remark" else ""
        return Text.assemble(margin(line.figures), (line.text + flag, style))

    blocks = [[Text(explanation.title, "bold"), Text(explanation.summary)]]
    for name, lines in sections.items():
        blocks.append([Text(margin(_HEADINGS) + name, "underline"), *map(row, lines)] if lines else [])
    return blocks
