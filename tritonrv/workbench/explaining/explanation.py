"""Where a kernel's time goes: its source lines, its loops and its assembly, each with counts and flags.

An explanation is plain data. The terminal and the HTML page show the same one, and a built ELF holds it, all
but what it says of the caches.
"""

import itertools
import linecache
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tritonrv.image.binary import Binary
from tritonrv.image.counting import Executed
from tritonrv.image.probing import Misses
from tritonrv.machine.caches import Traffic
from tritonrv.machine.target import Target
from tritonrv.workbench.explaining.annotations import Annotation, annotate
from tritonrv.workbench.labels import describe_memory

Position = tuple[str, int]  # a file and a line

_SECTIONS = ("source", "loops", "assembly")
_STORED_FIELDS = 6  # of a `Line`, in an ELF. Earlier releases take a longer line for damage.
_MOST_LINES_BETWEEN = 4  # a longer run of source lines that have no code is left out
_MOST_UNUSED = 8  # a longer run of instructions that never ran is left out
_MOST_VTYPES = 2  # to show for a source line or a loop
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
    l1_misses: int = 0  # each fetches one cache line
    l2_misses: int = 0

    @property
    def figures(self) -> dict[str, str]:
        """The text of each column before the line's own, by its heading."""
        return {
            "executions": "" if self.executions is None else f"{self.executions:,}",
            "cost": f"{self.share:.1%}" if self.share else "",
            "L1 misses": f"{self.l1_misses:,}" if self.l1_misses else "",
            "L2 misses": f"{self.l2_misses:,}" if self.l2_misses else "",
            "SEW, LMUL": self.vtype,
        }


@dataclass(frozen=True)
class Explanation:
    title: str
    summary: str
    source: list[Line]
    loops: list[Line]
    assembly: list[Line]
    memory: list[str] = field(default_factory=list)  # with `caches`: lines about the launch's misses and its stall

    @property
    def headings(self) -> list[str]:
        """The headings of the `Line.figures` that apply to this explanation."""
        if self.memory:
            return ["executions", "cost", "L1 misses", "L2 misses", "SEW, LMUL"]
        return ["executions", "cost", "SEW, LMUL"]

    def as_json(self) -> dict[str, Any]:
        """Return what a built ELF holds."""
        sections = {name: [line[:_STORED_FIELDS] for line in getattr(self, name)] for name in _SECTIONS}
        return {"title": self.title, "summary": self.summary, **sections}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Explanation":
        source, loops, assembly = ([Line(*line) for line in fields[name]] for name in _SECTIONS)
        return cls(fields["title"], fields["summary"], source, loops, assembly)

    def sections(self, everything: bool = False) -> dict[str, list[Line]]:
        """Return the lines by heading. Without `everything`, long runs of assembly that never ran are left out."""
        assembly = self.assembly if everything else list(_without_unused(self.assembly))
        return {"Source": self.source, "Loops": self.loops, "Assembly": assembly}


def explain(
    title: str, binary: Binary, executed: Sequence[Executed] | None, misses: Sequence[Misses] | None
) -> Explanation:
    """Explain a compiled kernel.

    If it was not run, `executed` is None, and only flags and vtypes are shown. If it ran without the model of the
    caches, `misses` is None.
    """
    annotations = annotate(binary, executed, misses or ())
    writer = _Writer(binary, annotations)
    summary = f"{binary.target.describe()}; {binary.tools.compiler_version}"
    if executed is not None:
        instructions = sum(each.count for each in executed)
        assumed = ", ".join(binary.target.costs.assumed_among(each.mnemonic for each in executed))
        doubt = f" with an assumed cost for {assumed}" if assumed else ""
        summary = f"{instructions:,} instructions, {writer.total:,.0f} modelled cycles{doubt}; {summary}"
    loops = [writer.loop(label) for label in writer.loops]
    ran = [line for line in loops if line.executions != 0]
    memory = [] if misses is None else _memory_summary(binary.target, writer.total, _traffic(annotations))
    return Explanation(title, summary, list(writer.source()), ran, list(writer.assembly()), memory)


def _memory_summary(target: Target, issue_cycles: float, traffic: Traffic) -> list[str]:
    stall = target.costs.bandwidth.stall_cycles(issue_cycles, traffic)
    l1_misses, l2_misses = _miss_counts(traffic, target)
    return [
        f"{stall:,.0f} modelled stall cycles, {issue_cycles + stall:,.0f} modelled total cycles; "
        "the cost column leaves the stall out",
        f"{l1_misses:,} L1 misses fetch {traffic.l1_fill_bytes:,.0f} bytes, "
        f"{l2_misses:,} L2 misses fetch {traffic.l2_fill_bytes:,.0f} bytes",
        *describe_memory(target),
    ]


def _traffic(annotations: Sequence[Annotation]) -> Traffic:
    return sum((annotation.traffic for annotation in annotations), Traffic())


def _miss_counts(traffic: Traffic, target: Target) -> tuple[int, int]:
    line_bytes = target.caches.line_bytes
    return int(traffic.l1_fill_bytes) // line_bytes, int(traffic.l2_fill_bytes) // line_bytes


def _position(annotation: Annotation) -> Position | None:
    loc = annotation.instruction.loc
    return (loc.file, loc.line) if loc and linecache.getline(loc.file, loc.line) else None


def _source_text(position: Position) -> str:
    return linecache.getline(*position).rstrip().expandtabs(4)


def _weight(annotation: Annotation) -> int:
    """Rank instructions by their cost. Each weighs at least 1, so that code which was not run can be ranked too."""
    return round(annotation.cost) + 1


def _costliest_vtypes(annotations: Sequence[Annotation]) -> str:
    weights: Counter[str] = Counter()
    for annotation in annotations:
        if annotation.executions != 0:
            for vtype in annotation.vtypes:
                weights[vtype] += _weight(annotation)
    return " ".join(vtype for vtype, _ in weights.most_common(_MOST_VTYPES))


class _Writer:
    """Groups a kernel's instructions by source line and by loop, and writes the lines of each section."""

    def __init__(self, binary: Binary, annotations: list[Annotation]) -> None:
        self.target = binary.target
        self.annotations = annotations
        self.total = sum(annotation.cost for annotation in annotations)
        self.loops: dict[str, list[Annotation]] = {}
        self.lines: dict[Position, list[Annotation]] = {}
        for annotation in annotations:
            for label in annotation.loops:
                self.loops.setdefault(label, []).append(annotation)
            if position := _position(annotation):
                self.lines.setdefault(position, []).append(annotation)
        # These are the innermost loops that have no vector instruction.
        self.scalar_loops = {
            label
            for label, inside in self.loops.items()
            if all(annotation.loops[-1] == label and not annotation.is_vector for annotation in inside)
        }
        self.reasons: dict[Position, list[tuple[str, str]]] = {}
        for remark in binary.compiled.remarks:
            loc = remark.loc.in_user_code
            self.reasons.setdefault((loc.file, loc.line), []).append((remark.kind, remark.reason))

    def _line_for(
        self, kind: str, text: str, annotations: Sequence[Annotation], executions: int | None, flag: str = ""
    ) -> Line:
        share = sum(annotation.cost for annotation in annotations) / self.total if self.total else None
        misses = _miss_counts(_traffic(annotations), self.target)
        return Line(kind, text, executions, share, _costliest_vtypes(annotations), flag, *misses)

    def source(self) -> Iterator[Line]:
        positions = sorted({*self.lines, *self.reasons})
        for file, group in itertools.groupby(positions, key=lambda position: position[0]):
            yield Line("heading", os.path.basename(file))
            numbers = [number for _, number in group]
            next_to_show = numbers[0]
            for number in numbers:
                if number - next_to_show > _MOST_LINES_BETWEEN:
                    yield Line("gap", "     ...")
                    next_to_show = number
                for shown in range(next_to_show, number + 1):
                    yield from self._source_line((file, shown))
                next_to_show = number + 1

    def _source_line(self, position: Position) -> Iterator[Line]:
        """Yield a line of source, and under it a remark for each slow form that it has."""
        _, number = position
        annotations = self.lines.get(position, [])
        executions = max((each.executions for each in annotations if each.executions is not None), default=None)
        yield self._line_for("source", f"{number:4} {_source_text(position)}", annotations, executions)

        flags = {annotation.flag for annotation in annotations if annotation.flag and annotation.executions != 0}
        if any(self._is_scalar_loop_at(label, position) for label in self.scalar_loops):
            flags.add("scalar")
        reasons = list(dict.fromkeys(self.reasons.get(position, [])))
        unexplained = flags - {kind for kind, _ in reasons}
        reasons += [(kind, _MEANINGS[kind]) for kind in sorted(unexplained)]
        for kind, reason in reasons:
            text = f"     ^ line {number}, {kind}: {reason}"
            # The compiler may add a slow path for a stride that turns out to be 1.
            if executions is not None and kind in ("strided", "indexed") and kind not in flags:
                yield Line("remark", f"{text} (but no such access ran)")
            else:
                yield Line("remark", text, flag=kind)

    def _is_scalar_loop_at(self, label: str, position: Position) -> bool:
        return self._costliest_line(label) == position and self._iterations(label) not in (0, 1)

    def _costliest_line(self, label: str) -> Position | None:
        weights: Counter[Position] = Counter()
        for annotation in self.loops[label]:
            if position := _position(annotation):
                weights[position] += _weight(annotation)
        return max(weights, key=lambda position: weights[position], default=None)

    def _header(self, label: str) -> Annotation:
        inside = self.loops[label]
        return next((annotation for annotation in inside if label in dict(annotation.instruction.labels)), inside[0])

    def _iterations(self, label: str) -> int | None:
        return self._header(label).executions

    def loop(self, label: str) -> Line:
        inside = self.loops[label]
        directly_inside = [annotation for annotation in inside if annotation.loops[-1] == label]
        flags = {annotation.flag for annotation in directly_inside if annotation.flag and annotation.executions != 0}
        if label in self.scalar_loops:
            flags.add("scalar")
        depth = inside[0].loops.index(label)
        text = f"{'  ' * depth}{label}: loop of {len(inside)} instructions"
        if costliest := self._costliest_line(label):
            file, number = costliest
            text += f", mostly line {number}"
            if any(other_file != file for other_file, _ in self.lines):
                text += f" of {os.path.basename(file)}"
        return self._line_for("loop", text, inside, self._iterations(label), ", ".join(sorted(flags)))

    def assembly(self) -> Iterator[Line]:
        shown = None
        for annotation in self.annotations:
            for label, _ in annotation.instruction.labels:
                if label in self.loops:
                    loop = self.loop(label)
                    yield loop._replace(text=loop.text.lstrip())
                elif label.startswith(".LBB") or not label.startswith(".L"):  # a block or a function
                    yield Line("label", f"{label}:")
            if (position := _position(annotation)) and position != shown:
                shown = position
                yield Line("source", f"  # {position[1]}: {_source_text(position).strip()}")
            text = f"    {annotation.instruction.mnemonic:<13} {', '.join(annotation.instruction.operands)}".rstrip()
            line = self._line_for("instruction", text, [annotation], annotation.executions, annotation.flag)
            yield line._replace(vtype=" ".join(annotation.vtypes))


def _without_unused(assembly: list[Line]) -> Iterator[Line]:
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
