"""A kernel's instructions, each with its loops, its counts and whatever is slow about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from tritonrv.image.binary import Binary
from tritonrv.image.counting import Executed, mix_of
from tritonrv.image.listing import Instruction

_BLOCK = re.compile(r"\.L(BB\d+_\d+):|# %bb\.\d+:")
_SLOW_ACCESSES = {"strided": re.compile(r"v[ls]s(seg\d)?e\d+\.v"), "indexed": re.compile(r"v[ls][uo]x.*")}


@dataclass(frozen=True)
class Annotation:
    instruction: Instruction
    loops: tuple[str, ...]  # the labels of those around it, outermost first
    executions: int | None  # None if the code was not run
    cost: float  # in modelled cycles, of all its executions
    vtypes: tuple[str, ...]
    flag: str  # "spill", "strided", "indexed" or ""

    @property
    def is_vector(self) -> bool:
        return self.instruction.mnemonic[0] == "v"


def annotate(binary: Binary, executed: Sequence[Executed] | None) -> list[Annotation]:
    lines = binary.asm.split("\n")
    loops = _loops_at_each(lines)
    counts: dict[int, list[Executed]] = {}
    for each in executed or ():
        counts.setdefault(each.index, []).append(each)
    annotations, last_set = [], ""
    for instruction in binary.listing:
        mnemonic, ran = instruction.mnemonic, counts.get(instruction.index, [])
        if mnemonic.startswith("vset"):
            last_set = "".join(instruction.operands[2:4])
        # For code that didn't run, the last `vsetvli` above it is the best guess.
        guess = last_set if mnemonic[0] == "v" and not mnemonic.startswith("vset") else ""
        vtypes = tuple(filter(None, dict.fromkeys(each.vtype for each in ran) if ran else [guess]))
        vtypes = tuple(dict.fromkeys(_effective(mnemonic, vtype) for vtype in vtypes))
        # A pseudo-instruction may be counted as two.
        executions = None if executed is None else sum(each.count for each in ran if each.mnemonic == ran[0].mnemonic)
        around = loops[instruction.index]
        flag = _flag(mnemonic, lines[instruction.index], bool(around))
        annotations.append(
            Annotation(instruction, around, executions, binary.target.costs.price(mix_of(ran)), vtypes, flag)
        )
    return annotations


def _effective(mnemonic: str, vtype: str) -> str:
    """A load or store has an element width of its own. LLVM may set any vtype that gives the same number of them."""
    access = re.fullmatch(r"v[ls]s?(?:seg\d)?e(\d+)(?:ff)?\.v", mnemonic)
    given = re.fullmatch(r"e(\d+)m(f?)(\d)", vtype)
    if not (access and given):
        return vtype
    lmul = Fraction(int(given[3])) ** (-1 if given[2] else 1) * int(access[1]) / int(given[1])
    return f"e{access[1]}m{lmul if lmul >= 1 else f'f{1 / lmul}'}"


def _flag(mnemonic: str, line: str, in_loop: bool) -> str:
    # LLVM also calls it a spill when the prologue saves a scalar register.
    if re.search(r"#.*\b(Spill|Reload)\b", line) and (in_loop or mnemonic[0] == "v"):
        return "spill"
    return next((kind for kind, pattern in _SLOW_ACCESSES.items() if pattern.fullmatch(mnemonic)), "")


def _loops_at_each(lines: list[str]) -> list[tuple[str, ...]]:
    """From the comments with which LLVM starts each block. A jump backwards is not always a loop."""
    nests: dict[str, tuple[str, ...]] = {"": ()}
    innermost, label, loop, parents = [], "", "", list[str]()
    for line in lines:
        if block := _BLOCK.match(line.strip()):
            label, loop, parents = block[1], "", []
        comment = line.partition("#")[2]
        if inside := re.search(r"in Loop: Header=(BB\d+_\d+)", comment):
            loop = inside[1]
        elif parent := re.search(r"Parent Loop (BB\d+_\d+)", comment):
            parents.append(parent[1])
        elif label and re.search(r"This (Inner )?Loop Header", comment):
            loop, nests[label] = label, (*parents, label)
        innermost.append(loop)
    return [tuple(f".L{header}" for header in nests.get(loop, ())) for loop in innermost]
