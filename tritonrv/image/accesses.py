"""Reading the loads and stores in the compiler's assembly: which memory each one reaches."""

import re
from dataclasses import dataclass
from enum import Enum

from tritonrv.errors import Error
from tritonrv.image.listing import Instruction

_BYTES = {"b": 1, "h": 2, "w": 4, "d": 8, "q": 16}
_ADDRESS = re.compile(r"(?P<offset>.*)\((?P<base>zero|ra|[sgtf]p|[astx]\d+)\)")
_SCALAR = re.compile(r"(?:c\.)?f?(?P<direction>[ls])(?P<size>[bhwdq])(?:u|sp)?")
_ATOMIC = re.compile(r"(?:amo\w+|lr)\.(?P<size>[bhwdq])(?:\.\w+)?")
_WHOLE_REGISTERS = re.compile(r"v(?P<direction>[ls])(?P<registers>[1248])r(?:e\d+)?\.v")
_LANES = re.compile(r"v(?P<direction>[ls])(?P<mode>|s|[ou]x)(?:seg(?P<fields>\d))?ei?(?P<bits>\d+)(?:ff)?\.v")
# These have an address, but fetch no data. An `sc` stores to the line that its `lr` has just fetched, and a probe
# between the two could cost the hart its reservation. A prefetch is only a hint.
_FETCHES_NOTHING = re.compile(r"(?:c\.)?(?:jalr|jr)|sc\..*|prefetch\..*")


class Pattern(Enum):
    """Where an instruction's elements lie. The values are those of templates/caches/simulator.c.j2."""

    SCALAR = 0
    UNIT_STRIDE = 1
    STRIDED = 2
    INDEXED = 3
    WHOLE_REGISTERS = 4
    MASK = 5


@dataclass(frozen=True)
class Access:
    instruction: Instruction
    pattern: Pattern
    is_store: bool  # an atomic counts as one
    base: str  # the register that holds the address
    offset: str  # a number, or a relocation such as %pcrel_lo(.Lpcrel_hi0)
    width: int = 1  # the bytes of an element, or for INDEXED those of an index
    fields: int = 1  # the elements of a segment, or for WHOLE_REGISTERS the registers

    @property
    def is_masked(self) -> bool:
        return self.instruction.operands[-1] == "v0.t"

    @property
    def is_fault_only_first(self) -> bool:
        return self.instruction.mnemonic.endswith("ff.v")

    @property
    def stride_or_indices(self) -> str:
        """The register that a STRIDED or an INDEXED access names after its address."""
        return self.instruction.operands[2]


def read_access(instruction: Instruction) -> Access | None:
    """Return how the instruction reaches memory, or None if it doesn't. Raises Error for a form that is not known."""
    mnemonic = instruction.mnemonic
    address = next(filter(None, map(_ADDRESS.fullmatch, instruction.operands)), None)
    if address is None or _FETCHES_NOTHING.fullmatch(mnemonic):
        return None
    base, offset = address["base"], address["offset"] or "0"
    if name := _SCALAR.fullmatch(mnemonic):
        return Access(instruction, Pattern.SCALAR, name["direction"] == "s", base, offset, _BYTES[name["size"]])
    if name := _ATOMIC.fullmatch(mnemonic):
        return Access(instruction, Pattern.SCALAR, True, base, offset, _BYTES[name["size"]])
    if mnemonic in ("vlm.v", "vsm.v"):
        return Access(instruction, Pattern.MASK, mnemonic == "vsm.v", base, offset)
    if name := _WHOLE_REGISTERS.fullmatch(mnemonic):
        registers = int(name["registers"])
        return Access(instruction, Pattern.WHOLE_REGISTERS, name["direction"] == "s", base, offset, fields=registers)
    if name := _LANES.fullmatch(mnemonic):
        pattern = {"": Pattern.UNIT_STRIDE, "s": Pattern.STRIDED}.get(name["mode"], Pattern.INDEXED)
        width, fields = int(name["bits"]) // 8, int(name["fields"] or 1)
        return Access(instruction, pattern, name["direction"] == "s", base, offset, width, fields)
    where = f"{instruction.loc.file}:{instruction.loc.line}: " if instruction.loc else ""
    raise Error(f"{where}the model of the caches doesn't know what `{mnemonic}` accesses. Run without `caches`.")
