"""Modelled cycles: a core's measured throughput for each instruction, and rules for those it doesn't list."""

import functools
import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tritonrv.errors import Error
from tritonrv.machine import files

Mix = Mapping[tuple[str, str], int]  # how often each (mnemonic, vtype) ran

_LOG2_LMUL = {"mf8": -3, "mf4": -2, "mf2": -1, "m1": 0, "m2": 1, "m4": 2, "m8": 3}
_VTYPE = re.compile(r"e(8|16|32|64)(m[1248]|mf[248])")
_TO_SCALAR = frozenset({"vcpop.m", "vfirst.m", "vmv.x.s", "vfmv.f.s"})
# Assembler aliases, and instructions that the measured cores lack, with the listed instruction that does such work.
_STAND_INS = {
    "vfabs.v": "vfsgnjx.vv", "vfneg.v": "vfsgnjn.vv", "vneg.v": "vrsub.vx", "vnot.v": "vxor.vi",
    "vmclr.m": "vmxor.mm", "vmmv.m": "vmand.mm", "vmnot.m": "vmnand.mm", "vmset.m": "vmxnor.mm",
    "vncvt.x.x.w": "vnsrl.wx", "vwcvt.x.x.v": "vwadd.vx", "vwcvtu.x.x.v": "vwaddu.vx",
    "vfncvtbf16.f.f.w": "vfncvt.f.f.w", "vfwcvtbf16.f.f.v": "vfwcvt.f.f.v",
    "vfwmaccbf16.vf": "vfwmacc.vf", "vfwmaccbf16.vv": "vfwmacc.vv",
    "vror.vi": "vror.vx", "vwsll.vi": "vwsll.vx", "vrev8.v": "vbrev8.v",
    "flh": "flw", "fsh": "fsw", "fmv.h.x": "fmv.w.x", "fmv.x.h": "fmv.x.w",
    **{f"{access}sp": access for access in ("lw", "ld", "sw", "sd", "fld", "fsd")},
}  # fmt: skip


@dataclass(frozen=True)
class CostTable:
    core: str  # where the figures were measured
    source: str
    digest: str  # of the file, so that two tables are equal only if they price alike
    other_scalar: float = field(compare=False, repr=False)
    vector_to_scalar_stall: float = field(compare=False, repr=False)
    whole_register: float = field(compare=False, repr=False)  # to load, store or copy one register whole
    scalar: Mapping[str, float] = field(compare=False, repr=False)
    vector: Mapping[str, Mapping[tuple[int, int], float]] = field(compare=False, repr=False)  # by SEW and log2 LMUL

    def price(self, mix: Mix) -> float:
        """The cycles of a whole mix: each instruction's cost, and a stall where a vector result goes to a scalar."""
        return math.fsum(
            count * (self.cost(mnemonic, vtype) + self.vector_to_scalar_stall * (mnemonic in _TO_SCALAR))
            for (mnemonic, vtype), count in mix.items()
        )

    def cost(self, mnemonic: str, vtype: str = "") -> float:
        """One instruction's throughput in cycles. `vtype` is like "e32m4", and is empty for a scalar instruction."""
        name = mnemonic.removeprefix("c.")
        if name not in self.scalar and name not in self.vector:
            name = _STAND_INS.get(name, name)
        if name.startswith(("vset", "csr")):
            return self.scalar.get(name, 1.0)
        if name[0] != "v":
            return self.scalar.get(name) or self.scalar.get(re.sub(r"\.h\b", ".s", name), self.other_scalar)
        if registers := re.fullmatch(r"v(?:l|s|mv)([1248])r(?:e\d+)?\.v", name):
            return self.whole_register * int(registers[1])
        if not _VTYPE.fullmatch(vtype):
            raise Error(f"the cost of {mnemonic} depends on a vtype such as e32m4, not {vtype!r}")
        sew, lmul = _split(vtype)
        if indexed := re.fullmatch(r"(v[ls])[uo]x(seg\d|)ei\d+\.v", name):
            if name not in self.vector:
                name = f"{indexed[1]}s{indexed[2]}e{sew}.v"  # it too goes an element at a time
        elif access := re.fullmatch(r"v[ls]s?(?:seg\d)?e(\d+)(?:ff)?\.v", name):
            width = int(access[1])  # an access has its own element width, and a register group to match
            sew, lmul = width, lmul + width.bit_length() - sew.bit_length()
        cycles = self._nearest(name, sew, lmul)
        if cycles is None:
            raise Error(f"the cost table of the {self.core} has no figure for {mnemonic} at {vtype}")
        return max(cycles, 1.0)

    def _nearest(self, name: str, sew: int, lmul: int) -> float | None:
        """Scale the figure at the closest LMUL, taking 32-bit elements for a width that wasn't measured."""
        row = self.vector.get(name, {})
        known = [(width, at) for width, at in row if width in (sew, 32)]
        if not known:
            return None
        width, at = min(known, key=lambda key: (abs(key[1] - lmul), key[1], key[0] != sew))
        cycles = row[width, at] * 2.0 ** (lmul - at)
        if width > sew and name.startswith(("vfwred", "vfredosum")):
            return cycles * 2  # serial, and a register holds twice the elements
        if width > sew and name.startswith(("vfw", "vfncvt")):
            return cycles / 2  # the measured form ran in the fp64 lanes, at half rate
        return cycles


def _split(vtype: str) -> tuple[int, int]:
    sew, _, lmul = vtype[1:].partition("m")
    return int(sew), _LOG2_LMUL["m" + lmul]


def load_costs(name: files.NameOrPath, beside: Path | None = None) -> CostTable:
    """The table, with what it doesn't list taken from those in its `gaps_from`, in order."""
    path = files.locate("cost table", name, beside)
    table = _own_figures(path)
    for other in files.read(path).get("gaps_from", list[str], ()):
        filler = _own_figures(files.locate("cost table", other, path.parent))
        scalar, vector = {**filler.scalar, **table.scalar}, {**filler.vector, **table.vector}
        table = replace(table, digest=table.digest + filler.digest, scalar=scalar, vector=vector)
    return table


def _own_figures(path: Path) -> CostTable:
    return _load(path, hashlib.sha256(files.read_bytes(path)).hexdigest())


@functools.lru_cache(maxsize=16)
def _load(path: Path, digest: str) -> CostTable:
    top = files.read(path).only(
        "version", "core", "source", "licence", "other_scalar", "vector_to_scalar_stall", "whole_register",
        "gaps_from", "scalar", "vector",
    )  # fmt: skip
    scalar, vector = top.table("scalar"), top.table("vector")
    return CostTable(
        core=top.get("core", str),
        source=top.get("source", str, ""),
        digest=digest,
        other_scalar=_cycles(top, "other_scalar"),
        vector_to_scalar_stall=_cycles(top, "vector_to_scalar_stall"),
        whole_register=_cycles(top, "whole_register"),
        scalar={mnemonic: _cycles(scalar, mnemonic) for mnemonic in scalar.values},
        vector={mnemonic: _row(vector.table(mnemonic)) for mnemonic in vector.values},
    )


def _row(row: files.Table) -> dict[tuple[int, int], float]:
    for vtype in row.values:
        if not _VTYPE.fullmatch(vtype):
            raise row.error(vtype, "is not a vtype such as e32m4")
    return {_split(vtype): _cycles(row, vtype) for vtype in row.values}


def _cycles(table: files.Table, key: str) -> float:
    cycles = float(table.get(key, float))
    if not 0 <= cycles < math.inf:
        raise table.error(key, f"must be a number of cycles, not {cycles}")
    return cycles
