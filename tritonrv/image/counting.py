"""Exact execution counts on any runner, by adding a counter to each basic block of the finished assembly.

The counting code uses `gp` and `tp`, which compilers never allocate, so every other instruction stays as it was.
A block that runs a vector instruction before it sets `vtype` may be entered with different ones. It has a counter
for each, and reads the CSR to choose.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tritonrv.errors import Location
from tritonrv.image.listing import Instruction, insert_before
from tritonrv.machine.extensions import is_vector

COUNTERS = "tritonrv_counters"
_LMULS = ("m1", "m2", "m4", "m8", "", "mf8", "mf4", "mf2")
_VTYPES = [f"e{sew}{lmul}" for sew in (8, 16, 32, 64) for lmul in _LMULS]  # indexed by the CSR's low five bits
_ENDS_BLOCK = re.compile(r"b(eq|ne|lt|ge|gt|le)[uz]?|j|jr|jal|jalr|jump|ret|call|tail")
# What the assembler makes of each pseudo-instruction and alias whose name would hide its cost.
_EXPANSIONS = {
    "call": ("auipc", "jalr"), "tail": ("auipc", "jr"), "jump": ("auipc", "jr"), "lla": ("auipc", "addi"),
    "frrm": ("csrr",), "fsrm": ("csrrw",), "fsrmi": ("csrrwi",),
    "frflags": ("csrr",), "fsflags": ("csrrw",), "fsflagsi": ("csrrwi",),
    "vfneg.v": ("vfsgnjn.vv",), "vfabs.v": ("vfsgnjx.vv",), "vneg.v": ("vrsub.vx",), "vnot.v": ("vxor.vi",),
    "vmnot.m": ("vmnand.mm",), "vmmv.m": ("vmand.mm",), "vmclr.m": ("vmxor.mm",), "vmset.m": ("vmxnor.mm",),
    "vwcvt.x.x.v": ("vwadd.vx",), "vwcvtu.x.x.v": ("vwaddu.vx",), "vncvt.x.x.w": ("vnsrl.wx",),
    **{f"vl{count}r.v": (f"vl{count}re8.v",) for count in (1, 2, 4, 8)},
    **{f"{alias}.{kind}": (f"{real}.{kind}",)
       for alias, real in (("fmv", "fsgnj"), ("fneg", "fsgnjn"), ("fabs", "fsgnjx")) for kind in "hsd"},
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Executed:
    """How often an instruction ran under one vtype."""

    index: int  # the number of its line in the assembly, from 0
    mnemonic: str
    vtype: str
    count: int
    loc: Location | None


@dataclass(frozen=True)
class _Block:
    instructions: list[Instruction]
    inherits_vtype: bool  # whether it runs a vector instruction before it sets `vtype`
    first_counter: int


class Counting:
    """The assembly with counters added, and the way to read them."""

    def __init__(self, assembly: str, instructions: list[Instruction]) -> None:
        self._blocks: list[_Block] = []
        self.counters = 0
        for run in _basic_blocks(instructions):
            block = _Block(run, _inherits_vtype(run), self.counters)
            self._blocks.append(block)
            self.counters += len(_VTYPES) if block.inherits_vtype else 1
        self._plain_assembly = assembly

    @property
    def assembly(self) -> str:
        return self.assembly_with({})

    def assembly_with(self, others: Mapping[int, str]) -> str:
        """Return the assembly with its counters, and with other text before some of its lines, given by index."""
        additions = dict(others)
        for block in self._blocks:
            additions[_start(block)] = _increment(block) + others.get(_start(block), "")
        counted = insert_before(self._plain_assembly, additions)
        return f"{counted}\n.bss\n.p2align 3\n{COUNTERS}:\n.zero {8 * self.counters}\n"

    def read(self, counters: Sequence[int]) -> tuple[Executed, ...]:
        """Turn the counters' values into a list of every instruction that ran, in the order of the assembly."""
        executed = []
        for block in self._blocks:
            for (position, vtype), count in sorted(_counts_in(block, counters).items()):
                instruction = block.instructions[position]
                for mnemonic in _EXPANSIONS.get(instruction.mnemonic, (instruction.mnemonic,)):
                    executed.append(Executed(instruction.index, mnemonic, vtype, count, instruction.loc))
        return tuple(executed)


def _counts_in(block: _Block, counters: Sequence[int]) -> Counter[tuple[int, str]]:
    """Count the block's instructions by position and vtype. The vtype of a scalar instruction or a `vset` is ""."""
    counts: Counter[tuple[int, str]] = Counter()
    entry_vtypes = _VTYPES if block.inherits_vtype else [""]
    for offset, vtype in enumerate(entry_vtypes):
        count = counters[block.first_counter + offset]
        if not count:
            continue
        for position, instruction in enumerate(block.instructions):
            sets_vtype = instruction.mnemonic.startswith("vset")
            uses_vtype = is_vector(instruction.mnemonic) and not sets_vtype
            if sets_vtype:
                vtype = "".join(instruction.operands[2:4])  # SEW and LMUL, as in `vsetvli a0, a1, e32, m4, ta, ma`
            counts[position, vtype if uses_vtype else ""] += count
    return counts


def _inherits_vtype(instructions: list[Instruction]) -> bool:
    vector_mnemonics = [each.mnemonic for each in instructions if is_vector(each.mnemonic)]
    return bool(vector_mnemonics) and not vector_mnemonics[0].startswith("vset")


def _basic_blocks(instructions: list[Instruction]) -> list[list[Instruction]]:
    blocks: list[list[Instruction]] = []
    destinations = {
        each.operands[-1] for each in instructions if each.operands and _ENDS_BLOCK.fullmatch(each.mnemonic)
    }
    for instruction in instructions:
        # Most .Ltmp and .Lpcrel labels only mark places for line tables and relocations, but the numbered labels of
        # inline assembly get such names too.
        labels = [label for label, _ in instruction.labels]
        entered = any(label in destinations or not label.startswith((".Ltmp", ".Lpcrel")) for label in labels)
        if entered or not blocks or _ENDS_BLOCK.fullmatch(blocks[-1][-1].mnemonic):
            blocks.append([])
        blocks[-1].append(instruction)
    return blocks


def _start(block: _Block) -> int:
    """Return the index of the line before which the block's counter is incremented.

    An `auipc` must stay right after its .Lpcrel label, because the low half of the address is found through that.
    """
    first = block.instructions[0]
    return next((index for label, index in first.labels if label.startswith(".Lpcrel")), first.index)


def _increment(block: _Block) -> str:
    lines = [f"lla gp, {COUNTERS} + {8 * block.first_counter}"]
    if block.inherits_vtype:
        lines += ["csrr tp, vtype", "andi tp, tp, 31", "slli tp, tp, 3", "add gp, gp, tp"]
    lines += ["ld tp, 0(gp)", "addi tp, tp, 1", "sd tp, 0(gp)"]
    return "\n".join(lines) + "\n"


def mix_of(executed: Sequence[Executed]) -> dict[tuple[str, str], int]:
    """Sum the counts by mnemonic and vtype, most frequent first."""
    mix: Counter[tuple[str, str]] = Counter()
    for instruction in executed:
        mix[instruction.mnemonic, instruction.vtype] += instruction.count
    return dict(mix.most_common())
