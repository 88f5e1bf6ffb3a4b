"""The loops that are timed. Each holds copies of one instruction that don't wait for each other's results.

templates/calibration.S.j2 sets the registers: t1, t2 and ft0 to ft3 are operands, a4 is an address, and t3 a stride.

Operands are written as format strings. `{x}`, `{f}` and `{v}` are an integer, a float and a vector result, which change
from copy to copy. `{a}` and `{b}` are two sources, which are floats or vectors to suit the instruction.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tritonrv.machine.costs import load_costs
from tritonrv.machine.extensions import XSMTVDOT, dot_extension_of
from tritonrv.machine.target import Target

UNROLL = 20
GAPS_FROM = "a100"  # the table whose vector instructions are timed, and which supplies those that can't be
EMPTY, ROUND_TRIP = "(nothing)", "(to a scalar and back)"
WHOLE_REGISTERS = {"vmv8r.v": "v8, v16", "vl8re8.v": "v8, (a4)", "vs8r.v": "v8, (a4)"}
SPECIAL = (EMPTY, ROUND_TRIP, *WHOLE_REGISTERS)  # the loops that give the table's general figures, and not a row

_INTEGER_RESULTS = ("a0", "a1", "a2", "a3", "a5")
_FLOAT_RESULTS = ("fa0", "fa1", "fa2", "fa3", "fa4")
_TAIL_AND_MASK_AGNOSTIC = 0xC0  # the bits vta and vma of `vtype`
# The scalar instructions, with their operands. `?` stands for each of s and d.
_SCALAR = {
    "add sub and or xor sll srl sra slt sltu addw subw mul mulh mulhsu mulhu mulw": "{x}, t1, t2",
    "div divw divu divuw rem remw remu remuw": "{x}, t1, t2",
    "addi andi slli srli srai addiw": "{x}, t1, 3",
    "lui auipc": "{x}, 1",
    "lb lh lw ld lbu lhu lwu lr.w lr.d": "{x}, 0(a4)",
    "sb sh sw sd": "t1, 0(a4)",
    "amoswap.w amoswap.d amoadd.w amoadd.d amoor.w amoor.d amomax.w amomax.d amomin.w amomin.d": "{x}, t1, (a4)",
    "flw fld": "{f}, 0(a4)",
    "fsw fsd": "ft0, 0(a4)",
    "fadd.? fsub.? fmul.? fdiv.? fmin.? fmax.? fsgnj.? fsgnjn.? fsgnjx.?": "{f}, {a}, {b}",
    "fmadd.? fmsub.? fnmadd.? fnmsub.?": "{f}, {a}, {b}, {a}",
    "fsqrt.?": "{f}, {a}",
    "feq.? flt.? fle.?": "{x}, {a}, {b}",
    "fclass.? fcvt.w.? fcvt.l.? fmv.x.w fmv.x.d": "{x}, {a}",
    "fcvt.?.w fcvt.?.l fmv.w.x fmv.d.x": "{f}, t1",
}
# A vector instruction's second source, by its letter in the mnemonic's suffix, such as the x of `vadd.vx`.
_SECOND_SOURCE = {"v": "{b}", "s": "{b}", "m": "{b}", "x": "t2", "i": "3", "f": "ft0"}
_ACCESS = re.compile(r"v[ls](?P<strided>s??)(?:seg(?P<fields>\d))?(?:e(?P<width>\d+)|m)(?:ff)?\.v")
_FLOAT = re.compile(r"vf(?!irst)|vmf")
_WIDE = re.compile(r"vf?w|vn(sr|clip)|vfncvt")  # these have an operand or a result of twice the SEW
_ACCUMULATES = re.compile(r"vf?w?n?m(acc|add|sac|sub)|vmaqa")
_NEEDS_ZVBB = re.compile(r"v(andn|brev|clz|ctz|ro[lr]|wsll)|vcpop\.v")


@dataclass(frozen=True)
class Loop:
    mnemonic: str
    body: tuple[str, ...]
    vtype: tuple[int, int] = (32, 1)  # SEW and LMUL

    @property
    def vtype_name(self) -> str:
        return "e{}m{}".format(*self.vtype)

    @property
    def vtype_bits(self) -> int:
        """The value of the `vtype` CSR, with tail and mask agnostic."""
        sew, lmul = self.vtype
        vsew, vlmul = _log2(sew // 8), _log2(lmul)
        return _TAIL_AND_MASK_AGNOSTIC | (vsew << 3) | vlmul


def _log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def loops_for(target: Target) -> Iterator[Loop]:
    yield Loop(EMPTY, ())
    yield Loop(ROUND_TRIP, ("vmv.x.s a0, v8", "vmv.s.x v8, a0") * UNROLL)
    for mnemonic, operands in WHOLE_REGISTERS.items():
        yield Loop(mnemonic, (f"{mnemonic} {operands}",) * UNROLL)
    for names, operands in _SCALAR.items():
        for mnemonic in dict.fromkeys(name.replace("?", kind) for name in names.split() for kind in "sd"):
            a, b = ("ft2", "ft3") if ".d" in mnemonic else ("ft0", "ft1")
            yield Loop(mnemonic, _body(mnemonic, operands, ("",), a, b))
    for mnemonic in load_costs(GAPS_FROM).vector:
        if _applies(mnemonic, target):
            yield from _vector_loops(mnemonic, target)


def _applies(mnemonic: str, target: Target) -> bool:
    if extension := dot_extension_of(mnemonic):
        return target.has(extension.name)
    if _NEEDS_ZVBB.match(mnemonic):
        return target.has("zvbb")
    if re.fullmatch(r"vmv\dr\.v", mnemonic):  # WHOLE_REGISTERS covers these
        return False
    return target.truncating_conversions or ".rtz" not in mnemonic


def _vector_loops(mnemonic: str, target: Target) -> Iterator[Loop]:
    """Yield a loop for each SEW and LMUL at which the instruction is legal."""
    lmuls = (1,) if mnemonic in XSMTVDOT.mnemonics else (1, 2, 4, 8)
    for sew, lmul in itertools.product(_widths(mnemonic, target), lmuls):
        registers = _largest_operand(mnemonic, sew, lmul)
        if registers > 8:
            continue
        # Groups of eight leave room for one result only, but they take long enough to hide its latency.
        results, source = (("v4", "v8", "v12", "v16", "v20"), "v28") if registers <= 4 else (("v8",), "v16")
        body = _body(mnemonic, _operands(mnemonic), results, source, "v24")
        yield Loop(mnemonic, body, (sew, lmul))


def _largest_operand(mnemonic: str, sew: int, lmul: int) -> int:
    """Return how many registers the instruction's largest operand or result takes."""
    if access := _ACCESS.fullmatch(mnemonic):
        return lmul * int(access["fields"] or 1)
    has_wide_group = _WIDE.match(mnemonic) and "red" not in mnemonic  # a reduction's wide value is one register
    has_wide_indices = "ei16" in mnemonic and sew == 8
    return 2 * lmul if has_wide_group or has_wide_indices else lmul


def _widths(mnemonic: str, target: Target) -> list[int]:
    """Return the SEWs at which the target has the instruction."""
    if access := _ACCESS.fullmatch(mnemonic):
        return [int(access["width"] or 8)]
    if extension := dot_extension_of(mnemonic):
        return [8 if extension is XSMTVDOT else 32]
    least, most = 8, 64
    if _FLOAT.match(mnemonic):
        least = 16 if target.has("zvfh") else 32
        most = 64 if target.fp64_vectors else 32
    elif factor := re.search(r"ext\.vf(\d)", mnemonic):
        least = 8 * int(factor[1])
    elif re.match("vmulh|vsmul", mnemonic) and not target.fp64_vectors:
        most = 32
    if _WIDE.match(mnemonic):
        most //= 2
    return [sew for sew in (8, 16, 32, 64) if least <= sew <= most]


def _operands(mnemonic: str) -> str:
    """Return the format string for a vector instruction's operands."""
    if mnemonic in XSMTVDOT.mnemonics:
        return "{v}, {a}, {b}"
    name, _, suffix = mnemonic.removeprefix("th.").partition(".")
    if access := _ACCESS.fullmatch(mnemonic):
        return "{v}, (a4), t3" if access["strided"] else "{v}, (a4)"
    if name == "vid":
        return "{v}"
    if mnemonic in ("vmv.x.s", "vcpop.m", "vfirst.m", "vfmv.f.s"):
        return "{f}, {a}" if name == "vfmv" else "{x}, {a}"
    if name in ("vmv", "vfmv"):
        return "{v}, " + _SECOND_SOURCE[suffix[-1]]
    if len(suffix) == 1 or "cvt" in name or name.endswith("ext"):
        return "{v}, {a}"
    second = _SECOND_SOURCE[suffix[1]]
    operands = ["{v}", second, "{a}"] if _ACCUMULATES.match(name) else ["{v}", "{a}", second]
    takes_mask = len(suffix) == 3 and name != "vcompress"  # as `vmerge.vvm` does
    if takes_mask:
        operands.append("v0")
    return ", ".join(operands)


def _body(mnemonic: str, operands: str, vector_results: tuple[str, ...], a: str, b: str) -> tuple[str, ...]:
    """Return UNROLL copies of the instruction, which write to each of the result registers in turn."""
    x, f, v = map(itertools.cycle, (_INTEGER_RESULTS, _FLOAT_RESULTS, vector_results))
    return tuple(f"{mnemonic} " + operands.format(x=next(x), f=next(f), v=next(v), a=a, b=b) for _ in range(UNROLL))
