"""Where a kernel's time goes: its source lines, its loops and its assembly, each with counts and flags.

An explanation is plain data. The terminal and the HTML page show the same one, and a built ELF holds it.
"""

import itertools
import linecache
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tritonrv.image.binary import Binary
from tritonrv.image.counting import Executed
from tritonrv.workbench.explaining.annotations import Annotation, annotate
from tritonrv.workbench.labels import describe_target

Position = tuple[str, int]  # a file and a line

_MOST_LINES_BETWEEN = 4  # of source with no code, to show between two that have some
_MOST_UNUSED = 8  # instructions in a row that never ran, to show
_MEANINGS = {
    "spill": "registers ran out, so values go to the stack and back",
    "strided": "this access moves one element at a time",
    "indexed": "this gather or scatter moves one element at a time",
    "scalar": "this loop has no vector instruction",
}


class Line(NamedTuple):
    kind: str  # "heading", "source", "remark", "loop", "label", "instruction" or "gap"
    text: str
    executions: int | None = None
    share: float | None = None  # of the modelled cycles
    vtype: str = ""
    flag: str = ""

    @property
    def figures(self) -> tuple[str, str, str]:
        """Its executions, share and vtype, as text."""
        share = f"{self.share:.1%}" if self.share else ""
        return "" if self.executions is None else f"{self.executions:,}", share, self.vtype


@dataclass(frozen=True)
class Explanation:
    title: str
    summary: str
    source: list[Line]
    loops: list[Line]
    assembly: list[Line]

    def as_json(self) -> dict[str, Any]:
        return vars(self).copy()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Explanation":
        parts = ([Line(*line) for line in fields[part]] for part in ("source", "loops", "assembly"))
        return cls(fields["title"], fields["summary"], *parts)

    def sections(self, everything: bool = False) -> dict[str, list[Line]]:
        """Without `everything`, long stretches of assembly that never ran are folded."""
        assembly = self.assembly if everything else list(_folded(self.assembly))
        return {"Source": self.source, "Loops": self.loops, "Assembly": assembly}


def explain(title: str, binary: Binary, executed: Sequence[Executed] | None) -> Explanation:
    """Without counts, it has the flags and the vtypes alone."""
    annotations = annotate(binary, executed)
    writer = _Writer(binary, annotations)
    summary = f"{describe_target(binary.target)}; {binary.tools.compiler_version}"
    if executed is not None:
        instructions = sum(each.count for each in executed)
        summary = f"{instructions:,} instructions, {writer.total:,.0f} modelled cycles; {summary}"
    loops = [writer.loop(label) for label in writer.loops]
    ran = [line for line in loops if line.executions != 0]
    return Explanation(title, summary, list(writer.source()), ran, list(writer.assembly()))


def _position(annotation: Annotation) -> Position | None:
    loc = annotation.instruction.loc
    return (loc.file, loc.line) if loc and linecache.getline(loc.file, loc.line) else None


def _source_text(position: Position) -> str:
    return linecache.getline(*position).rstrip().expandtabs(4)


def _vtypes(annotations: Sequence[Annotation]) -> str:
    """The two that cost most."""
    costs: Counter[str] = Counter()
    for annotation in annotations:
        for vtype in annotation.vtypes if annotation.executions != 0 else ():
            costs[vtype] += round(annotation.cost) + 1
    return " ".join(vtype for vtype, _ in costs.most_common(2))


class _Writer:
    def __init__(self, binary: Binary, annotations: list[Annotation]) -> None:
        self.annotations, self.total = annotations, sum(annotation.cost for annotation in annotations)
        self.loops: dict[str, list[Annotation]] = {}
        self.lines: dict[Position, list[Annotation]] = {}
        for annotation in annotations:
            for label in annotation.loops:
                self.loops.setdefault(label, []).append(annotation)
            if position := _position(annotation):
                self.lines.setdefault(position, []).append(annotation)
        self.scalar_loops = {
            label
            for label, inside in self.loops.items()
            if all(annotation.loops[-1] == label and not annotation.is_vector for annotation in inside)
        }
        self.reasons: dict[Position, list[tuple[str, str]]] = {}
        for remark in binary.compiled.remarks:
            loc = remark.loc.in_user_code
            self.reasons.setdefault((loc.file, loc.line), []).append((remark.kind, remark.reason))

    def _sum_up(
        self, kind: str, text: str, annotations: Sequence[Annotation], executions: int | None, flag: str = ""
    ) -> Line:
        share = sum(annotation.cost for annotation in annotations) / self.total if self.total else None
        return Line(kind, text, executions, share, _vtypes(annotations), flag)

    def source(self) -> Iterator[Line]:
        positions = sorted({*self.lines, *self.reasons})
        for file, group in itertools.groupby(positions, key=lambda position: position[0]):
            yield Line("heading", os.path.basename(file))
            numbers = [number for _, number in group]
            for last, number in zip([numbers[0] - 1, *numbers], numbers, strict=False):
                if number - last - 1 > _MOST_LINES_BETWEEN:
                    yield Line("gap", "     ...")
                    last = number - 1
                for shown in range(last + 1, number + 1):
                    yield from self._source_line((file, shown))

    def _source_line(self, position: Position) -> Iterator[Line]:
        annotations = self.lines.get(position, [])
        executions = max((each.executions for each in annotations if each.executions is not None), default=None)
        yield self._sum_up("source", f"{position[1]:4} {_source_text(position)}", annotations, executions)
        reasons = dict.fromkeys(self.reasons.get(position, []))
        ran = {annotation.flag for annotation in annotations if annotation.flag and annotation.executions != 0}
        ran |= {"scalar" for label in self.scalar_loops if self._is_scalar_loop_at(label, position)}
        unexplained = sorted(ran - {kind for kind, _ in reasons})
        for kind, reason in [*reasons, *((kind, _MEANINGS[kind]) for kind in unexplained)]:
            # The compiler may add a slow path for a stride that turns out to be 1.
            unused = executions is not None and kind in ("strided", "indexed") and kind not in ran
            text = f"     ^ line {position[1]}, {kind}: {reason}" + " (but no such access ran)" * unused
            yield Line("remark", text, flag="" if unused else kind)

    def _is_scalar_loop_at(self, label: str, position: Position) -> bool:
        return self._dearest_line(label) == position and self._iterations(label) not in (0, 1)

    def _dearest_line(self, label: str) -> Position | None:
        costs: Counter[Position] = Counter()
        for annotation in self.loops[label]:
            if position := _position(annotation):
                costs[position] += round(annotation.cost) + 1
        return max(costs, key=lambda position: costs[position], default=None)

    def _header(self, label: str) -> Annotation:
        inside = self.loops[label]
        return next((annotation for annotation in inside if label in dict(annotation.instruction.labels)), inside[0])

    def _iterations(self, label: str) -> int | None:
        return self._header(label).executions

    def loop(self, label: str) -> Line:
        inside, dearest = self.loops[label], self._dearest_line(label)
        flags = {each.flag for each in inside if each.loops[-1] == label and each.executions != 0} - {""}
        flags |= {"scalar"} if label in self.scalar_loops else set()
        text = f"{'  ' * inside[0].loops.index(label)}{label}: loop of {len(inside)} instructions"
        if dearest:
            alone = all(file == dearest[0] for file, _ in self.lines)
            text += f", mostly line {dearest[1]}" + ("" if alone else f" of {os.path.basename(dearest[0])}")
        return self._sum_up("loop", text, inside, self._iterations(label), ", ".join(sorted(flags)))

    def assembly(self) -> Iterator[Line]:
        shown = None
        for annotation in self.annotations:
            for label, _ in annotation.instruction.labels:
                if label in self.loops:
                    loop = self.loop(label)
                    yield loop._replace(text=loop.text.lstrip())
                elif label.startswith(".LBB") or not label.startswith(".L"):
                    yield Line("label", f"{label}:")
            if (position := _position(annotation)) and position != shown:
                shown = position
                yield Line("source", f"  # {position[1]}: {_source_text(position).strip()}")
            text = f"    {annotation.instruction.mnemonic:<13} {', '.join(annotation.instruction.operands)}".rstrip()
            line = self._sum_up("instruction", text, [annotation], annotation.executions, annotation.flag)
            yield line._replace(vtype=" ".join(annotation.vtypes))


def _folded(assembly: list[Line]) -> Iterator[Line]:
    pieces: list[list[Line]] = [[]]  # each an instruction, with the labels and the source line above it
    for line in assembly:
        pieces[-1].append(line)
        if line.kind == "instruction":
            pieces.append([])
    for unused, group in itertools.groupby(pieces[:-1], key=lambda piece: piece[-1].executions == 0):
        stretch = list(group)
        if unused and len(stretch) > _MOST_UNUSED:
            yield Line("gap", f"    ... {len(stretch)} instructions that never ran")
        else:
            yield from itertools.chain.from_iterable(stretch)
