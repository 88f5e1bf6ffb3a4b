"""What is timed: for each instruction, a loop of copies that don't wait for each other's results.

templates/calibration.S.j2 sets the registers: t1, t2 and ft0 to ft3 are operands, a4 is an address, and t3 a stride.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tritonrv.machine.costs import load_costs
from tritonrv.machine.target import Target

UNROLL = 20
GAPS_FROM = "a100"  # the table whose vector instructions are timed, and which supplies those that can't be
EMPTY, ROUND_TRIP = "(nothing)", "(to a scalar and back)"
WHOLE_REGISTERS = {"vmv8r.v": "v8, v16", "vl8re8.v": "v8, (a4)", "vs8r.v": "v8, (a4)"}

_X, _F = ("a0", "a1", "a2", "a3", "a5"), ("fa0", "fa1", "fa2", "fa3", "fa4")
# `?` stands for each of s and d, or of w and d.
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
_SECOND = {"v": "{b}", "s": "{b}", "m": "{b}", "x": "t2", "i": "3", "f": "ft0"}
_ACCESS = re.compile(r"v[ls](s??)(?:seg(\d))?(?:e(\d+)|m)(?:ff)?\.v")
_FLOAT = re.compile(r"vf(?!irst)|vmf")
_WIDE = re.compile(r"vf?w|vn(sr|clip)|vfncvt")
_ACCUMULATES = re.compile(r"vf?w?n?m(acc|add|sac|sub)")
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
        """As the CSR has it, tail and mask agnostic."""
        sew, lmul = self.vtype
        return 0xC0 | (sew.bit_length() - 4) << 3 | lmul.bit_length() - 1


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
    if _NEEDS_ZVBB.match(mnemonic):
        return target.has("zvbb")
    return not re.fullmatch(r"vmv\dr\.v", mnemonic) and (target.truncating_conversions or ".rtz" not in mnemonic)


def _vector_loops(mnemonic: str, target: Target) -> Iterator[Loop]:
    access, wide = _ACCESS.fullmatch(mnemonic), bool(_WIDE.match(mnemonic))
    groups = int(access[2] or 1) if access else 2 if wide and "red" not in mnemonic else 1
    for sew, lmul in itertools.product(_widths(mnemonic, target, access, wide), (1, 2, 4, 8)):
        if (registers := groups * lmul * (2 if "ei16" in mnemonic and sew == 8 else 1)) <= 8:
            # Groups of eight leave room for one result only, but they take long enough to hide its latency.
            results, sources = (("v4", "v8", "v12", "v16", "v20"), "v28") if registers <= 4 else (("v8",), "v16")
            body = _body(mnemonic, _operands(mnemonic, access), results, sources, "v24")
            yield Loop(mnemonic, body, (sew, lmul))


def _widths(mnemonic: str, target: Target, access: re.Match[str] | None, wide: bool) -> list[int]:
    if access:
        return [int(access[3] or 8)]
    least, most = 8, 64
    if _FLOAT.match(mnemonic):
        least, most = 16 if target.has("zvfh") else 32, 64 if target.fp64_vectors else 32
    elif factor := re.search(r"ext\.vf(\d)", mnemonic):
        least = 8 * int(factor[1])
    elif re.match("vmulh|vsmul", mnemonic) and not target.fp64_vectors:
        most = 32
    return [sew for sew in (8, 16, 32, 64) if least <= sew <= most >> wide]


def _operands(mnemonic: str, access: re.Match[str] | None) -> str:
    name, _, form = mnemonic.partition(".")
    if access:
        return "{v}, (a4)" + ", t3" * bool(access[1])
    if name == "vid":
        return "{v}"
    if mnemonic in ("vmv.x.s", "vcpop.m", "vfirst.m", "vfmv.f.s"):
        return "{f}, {a}" if name == "vfmv" else "{x}, {a}"
    if name in ("vmv", "vfmv"):
        return "{v}, " + _SECOND[form[-1]]
    if len(form) == 1 or "cvt" in name or name.endswith("ext"):
        return "{v}, {a}"
    second = _SECOND[form[1]]
    pair = f"{second}, {{a}}" if _ACCUMULATES.match(name) else f"{{a}}, {second}"
    return "{v}, " + pair + ", v0" * (len(form) == 3 and name != "vcompress")


def _body(mnemonic: str, operands: str, results: tuple[str, ...], a: str, b: str) -> tuple[str, ...]:
    turns = itertools.islice(zip(*map(itertools.cycle, (_X, _F, results)), strict=False), UNROLL)
    return tuple(f"{mnemonic} " + operands.format(x=x, f=f, v=v, a=a, b=b) for x, f, v in turns)
