"""Modelled cycles: a core's measured throughput for each instruction, and rules for those it doesn't list."""

import functools
import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tritonrv.errors import Error
from tritonrv.machine import files
from tritonrv.machine.bandwidth import Bandwidth, read_bandwidth
from tritonrv.machine.extensions import DOT_EXTENSIONS, XSMTVDOT, is_vector

Mix = Mapping[tuple[str, str], int]  # how often each (mnemonic, vtype) ran

_BANDWIDTH_STAND_IN = "a100"  # the table that supplies the bandwidth when a file and its `gaps_from` have none
_LOG2_LMUL = {"mf8": -3, "mf4": -2, "mf2": -1, "m1": 0, "m2": 1, "m4": 2, "m8": 3}
_VTYPE = re.compile(r"e(8|16|32|64)(m[1248]|mf[248])")
_WHOLE_REGISTERS = re.compile(r"v(?:l|s|mv)(?P<count>[1248])r(?:e\d+)?\.v")
_INDEXED_ACCESS = re.compile(r"(?P<access>v[ls])[uo]x(?P<segment>seg\d|)ei\d+\.v")
_UNIT_OR_STRIDED_ACCESS = re.compile(r"v[ls]s?(?:seg\d)?e(?P<width>\d+)(?:ff)?\.v")
_TO_SCALAR = frozenset({"vcpop.m", "vfirst.m", "vmv.x.s", "vfmv.f.s"})
_DOT_MNEMONICS = frozenset(mnemonic for extension in DOT_EXTENSIONS for mnemonic in extension.mnemonics)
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
    **{name.replace("dot", f"dot{slide}"): name for name in XSMTVDOT.mnemonics for slide in (1, 2, 3)},
}  # fmt: skip


@dataclass(frozen=True)
class CostTable:
    core: str  # where the figures were measured
    source: str
    digest: str  # a hash of the file, so that two tables are equal only if they price alike
    other_scalar: float = field(compare=False, repr=False)
    vector_to_scalar_stall: float = field(compare=False, repr=False)
    whole_register: float = field(compare=False, repr=False)  # to load, store or copy one register whole
    scalar: Mapping[str, float] = field(compare=False, repr=False)
    vector: Mapping[str, Mapping[tuple[int, int], float]] = field(compare=False, repr=False)  # by SEW and log2 LMUL
    bandwidth: Bandwidth = field(compare=False, repr=False)
    assumed: frozenset[str] = field(default=frozenset(), compare=False, repr=False)  # mnemonics that nobody measured

    @property
    def borrows_bandwidth(self) -> bool:
        """Whether the bandwidth is a stand-in, measured on `bandwidth.core` and not on this table's core."""
        return self.bandwidth.core != self.core

    def assumed_among(self, mnemonics: Iterable[str]) -> list[str]:
        """Return, in order and once each, those of the mnemonics whose cost is assumed."""
        return sorted(mnemonic for mnemonic in set(mnemonics) if self._listed_as(mnemonic) in self.assumed)

    def _listed_as(self, mnemonic: str) -> str:
        name = mnemonic.removeprefix("c.")
        return name if name in self.scalar or name in self.vector else _STAND_INS.get(name, name)

    def price(self, mix: Mix) -> float:
        """Return a mix's cycles: each instruction's cost, and a stall where a vector result goes to a scalar."""
        return math.fsum(
            count * (self.cost(mnemonic, vtype) + self.vector_to_scalar_stall * (mnemonic in _TO_SCALAR))
            for (mnemonic, vtype), count in mix.items()
        )

    def cost(self, mnemonic: str, vtype: str = "") -> float:
        """Return one instruction's throughput in cycles. `vtype` is like "e32m4", or empty for a scalar instruction."""
        name = self._listed_as(mnemonic)
        if name.startswith(("vset", "csr")):
            return self.scalar.get(name, 1.0)
        if not is_vector(name):
            in_single_precision = re.sub(r"\.h\b", ".s", name)
            return self.scalar.get(name) or self.scalar.get(in_single_precision, self.other_scalar)
        if registers := _WHOLE_REGISTERS.fullmatch(name):
            return self.whole_register * int(registers["count"])
        if not _VTYPE.fullmatch(vtype):
            raise Error(f"the cost of {mnemonic} depends on a vtype such as e32m4, not {vtype!r}")
        sew, log2_lmul = _split(vtype)
        if indexed := _INDEXED_ACCESS.fullmatch(name):
            if name not in self.vector:  # a strided access stands in, since it too moves an element at a time
                name = f"{indexed['access']}s{indexed['segment']}e{sew}.v"
        elif access := _UNIT_OR_STRIDED_ACCESS.fullmatch(name):
            # An access has its own element width, and its register group grows or shrinks in proportion.
            width = int(access["width"])
            log2_lmul += width.bit_length() - sew.bit_length()
            sew = width
        elif name.startswith("smt.vmadot"):
            sew = 8  # it multiplies bytes, whatever the vtype says
        cycles = self._nearest(name, sew, log2_lmul)
        if cycles is None:
            raise Error(f"the cost table of the {self.core} has no figure for {mnemonic} at {vtype}")
        return max(cycles, 1.0)

    def _nearest(self, name: str, sew: int, log2_lmul: int) -> float | None:
        """Scale the figure at the closest LMUL, taking 32-bit elements for a width that wasn't measured."""
        row = self.vector.get(name, {})
        candidates = [(width, group) for width, group in row if width in (sew, 32)]
        if not candidates:
            return None

        def remoteness(candidate: tuple[int, int]) -> tuple[int, int, bool]:
            """The closest LMUL wins. A tie goes to the smaller LMUL, and then to the right width."""
            width, group = candidate
            return abs(group - log2_lmul), group, width != sew

        measured_sew, measured_log2_lmul = min(candidates, key=remoteness)
        cycles = row[measured_sew, measured_log2_lmul] * 2.0 ** (log2_lmul - measured_log2_lmul)
        if measured_sew > sew and name.startswith(("vfwred", "vfredosum")):
            return cycles * 2  # these take one element at a time, and a register holds twice as many
        if measured_sew > sew and name.startswith(("vfw", "vfncvt")):
            return cycles / 2  # the measured form ran in the fp64 lanes, at half rate
        return cycles


def _split(vtype: str) -> tuple[int, int]:
    """Return the SEW and the log2 of the LMUL of a vtype such as "e32m4"."""
    sew, _, lmul = vtype[1:].partition("m")
    return int(sew), _LOG2_LMUL["m" + lmul]


def load_costs(name: files.NameOrPath, beside: Path | None = None) -> CostTable:
    """Load a cost table. An instruction that it doesn't list comes from the first of its `gaps_from` that does.

    So does the bandwidth, and if none of them has it, the A100's stands in. The cost of a dot instruction counts as
    assumed unless the table itself lists it.
    """
    path = files.locate("cost table", name, beside)
    table = _own_figures(path)
    gaps_from = files.read(path).get("gaps_from", list[str], ())
    others = [files.locate("cost table", other, path.parent) for other in gaps_from]
    unmeasured_dots = _DOT_MNEMONICS - table.vector.keys()
    for filler in map(_own_figures, others):
        assumed = table.assumed | (filler.assumed - table.scalar.keys() - table.vector.keys())
        scalar, vector = {**filler.scalar, **table.scalar}, {**filler.vector, **table.vector}
        table = replace(table, digest=table.digest + filler.digest, scalar=scalar, vector=vector, assumed=assumed)
    dots = {mnemonic: _assumed_row(mnemonic, table) for mnemonic in unmeasured_dots}
    table = replace(table, vector={**dots, **table.vector}, assumed=table.assumed | unmeasured_dots)
    for source in (path, *others):
        if "bandwidth" in files.read(source).values:
            return replace(table, bandwidth=_own_figures(source).bandwidth)
    return table


def _assumed_row(dot_mnemonic: str, table: CostTable) -> dict[tuple[int, int], float]:
    """Return the figures for a dot instruction that no table lists: those of the `vmacc` that updates as many sums."""
    form = "vx" if dot_mnemonic.endswith(".vx") else "vv"
    vmacc = {key: cycles for key, cycles in table.vector.get(f"vmacc.{form}", {}).items() if key[0] == 32}
    if dot_mnemonic in XSMTVDOT.mnemonics:  # its sums fill two registers for each that its vtype names
        return {(8, log2_lmul - 1): cycles for (_, log2_lmul), cycles in vmacc.items()}
    return vmacc


def _own_figures(path: Path) -> CostTable:
    return _load(path, hashlib.sha256(files.read_bytes(path)).hexdigest())


@functools.lru_cache(maxsize=16)
def _load(path: Path, digest: str) -> CostTable:
    """Read one file. The digest is an argument so that a file which has changed is read again."""
    top = files.read(path).only(
        "version", "core", "source", "licence", "other_scalar", "vector_to_scalar_stall", "whole_register",
        "gaps_from", "assumed", "bandwidth", "scalar", "vector",
    )  # fmt: skip
    scalar, vector = top.table("scalar"), top.table("vector")
    assumed = frozenset(top.get("assumed", list[str], ()))
    if unknown := sorted(assumed - scalar.values.keys() - vector.values.keys() - _DOT_MNEMONICS):
        raise top.error("assumed", f"holds {unknown[0]!r}, for which the table has no figure")
    with_bandwidth = top if "bandwidth" in top.values else files.read(files.locate("cost table", _BANDWIDTH_STAND_IN))
    return CostTable(
        core=top.get("core", str),
        source=top.get("source", str, ""),
        digest=digest,
        other_scalar=_cycles(top, "other_scalar"),
        vector_to_scalar_stall=_cycles(top, "vector_to_scalar_stall"),
        whole_register=_cycles(top, "whole_register"),
        scalar={mnemonic: _cycles(scalar, mnemonic) for mnemonic in scalar.values},
        vector={mnemonic: _row(vector.table(mnemonic)) for mnemonic in vector.values},
        bandwidth=read_bandwidth(with_bandwidth.table("bandwidth"), with_bandwidth.get("core", str)),
        assumed=assumed,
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
