"""A kernel's instructions, each with its loops, its counts and whatever is slow about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from tritonrv.image.binary import Binary
from tritonrv.image.counting import Executed, mix_of
from tritonrv.image.listing import Instruction
from tritonrv.image.probing import Misses
from tritonrv.machine.caches import Traffic
from tritonrv.machine.extensions import is_vector

_BLOCK = re.compile(r"\.L(BB\d+_\d+):|# %bb\.\d+:")
_SLOW_ACCESSES = {"strided": re.compile(r"v[ls]s(seg\d)?e\d+\.v"), "indexed": re.compile(r"v[ls][uo]x.*")}


@dataclass(frozen=True)
class Annotation:
    instruction: Instruction
    loops: tuple[str, ...]  # the labels of the loops around it, outermost first
    executions: int | None  # None if the code was not run
    cost: float  # in modelled cycles, of all its executions
    vtypes: tuple[str, ...]
    flag: str  # "spill", "strided", "indexed" or ""
    traffic: Traffic  # what its misses fetched; nothing if the caches were not modelled

    @property
    def is_vector(self) -> bool:
        return is_vector(self.instruction.mnemonic)


def annotate(binary: Binary, executed: Sequence[Executed] | None, misses: Sequence[Misses]) -> list[Annotation]:
    lines = binary.asm.split("\n")
    loops_by_line = _loops_around_each(lines)
    outer_loops = {label for loops in loops_by_line for label in loops[:-1]}
    counts_by_line: dict[int, list[Executed]] = {}
    for each in executed or ():
        counts_by_line.setdefault(each.index, []).append(each)
    traffic_by_line = {each.index: each.traffic for each in misses}
    annotations, last_vtype = [], ""
    for instruction in binary.listing:
        mnemonic, counts = instruction.mnemonic, counts_by_line.get(instruction.index, [])
        if mnemonic.startswith("vset"):
            last_vtype = "".join(instruction.operands[2:4])  # its SEW and LMUL
        loops = loops_by_line[instruction.index]
        in_innermost_loop = bool(loops) and loops[-1] not in outer_loops
        annotations.append(
            Annotation(
                instruction,
                loops,
                executions=None if executed is None else _executions(counts),
                cost=binary.target.costs.price(mix_of(counts)),
                vtypes=_vtypes(mnemonic, counts, last_vtype),
                flag=_flag(mnemonic, lines[instruction.index], in_innermost_loop),
                traffic=traffic_by_line.get(instruction.index, Traffic()),
            )
        )
    return annotations


def _executions(counts: Sequence[Executed]) -> int:
    """Return how often one line ran. A pseudo-instruction may be counted as two, so only the first is added up."""
    return sum(each.count for each in counts if each.mnemonic == counts[0].mnemonic)


def _vtypes(mnemonic: str, counts: Sequence[Executed], last_vtype: str) -> tuple[str, ...]:
    """Return the vtypes under which an instruction ran. If it never did, the last `vsetvli` above it is the guess."""
    if counts:
        vtypes = [each.vtype for each in counts]
    elif is_vector(mnemonic) and not mnemonic.startswith("vset"):
        vtypes = [last_vtype]
    else:
        vtypes = []
    return tuple(dict.fromkeys(_effective_vtype(mnemonic, vtype) for vtype in vtypes if vtype))


def _effective_vtype(mnemonic: str, vtype: str) -> str:
    """Return the EEW and EMUL of a load or store, or the vtype itself for any other instruction.

    A load or store has an element width of its own, so LLVM may set any vtype that gives the same number of elements.
    """
    access = re.fullmatch(r"v[ls]s?(?:seg\d)?e(?P<eew>\d+)(?:ff)?\.v", mnemonic)
    given = re.fullmatch(r"e(?P<sew>\d+)m(?P<fractional>f?)(?P<factor>\d)", vtype)
    if not (access and given):
        return vtype
    eew, sew, factor = int(access["eew"]), int(given["sew"]), int(given["factor"])
    lmul = Fraction(1, factor) if given["fractional"] else Fraction(factor)
    emul = lmul * eew / sew
    return f"e{eew}m{emul}" if emul >= 1 else f"e{eew}mf{1 / emul}"


def _flag(mnemonic: str, line: str, in_innermost_loop: bool) -> str:
    # A scalar register that is saved in the prologue, or in an outer loop, costs too little to point out.
    if re.search(r"#.*\b(Spill|Reload)\b", line) and (in_innermost_loop or mnemonic[0] == "v"):
        return "spill"
    return next((kind for kind, pattern in _SLOW_ACCESSES.items() if pattern.fullmatch(mnemonic)), "")


def _loops_around_each(lines: list[str]) -> list[tuple[str, ...]]:
    """Return the labels of the loops around each line of assembly, outermost first.

    They are read from the comments with which LLVM starts each block, because a jump backwards is not always a loop.
    """
    nests: dict[str, tuple[str, ...]] = {"": ()}  # by a loop's header: the headers of its parents, and its own
    innermost_by_line = []
    label, innermost, parents = "", "", list[str]()  # of the block that is being read
    for line in lines:
        if block := _BLOCK.match(line.strip()):
            label, innermost, parents = block[1], "", []
        comment = line.partition("#")[2]
        if inside := re.search(r"in Loop: Header=(BB\d+_\d+)", comment):
            innermost = inside[1]
        elif parent := re.search(r"Parent Loop (BB\d+_\d+)", comment):
            parents.append(parent[1])
        elif label and re.search(r"This (Inner )?Loop Header", comment):
            innermost = label
            nests[label] = (*parents, label)
        innermost_by_line.append(innermost)
    return [tuple(f".L{header}" for header in nests.get(loop, ())) for loop in innermost_by_line]
