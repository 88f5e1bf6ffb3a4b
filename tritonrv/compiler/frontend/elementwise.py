"""The rules for constants, arithmetic, comparisons, casts and math functions."""

import re

import numpy as np

from tritonrv.compiler.frontend.rules import Rule, filled
from tritonrv.compiler.frontend.syntax import Operation, pointee
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.functions import FUNCTIONS
from tritonrv.compiler.ir.interpreter import numpy_type
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import DTYPES, F32, I1, I32, I64, PTR, DType
from tritonrv.errors import CompileError
from tritonrv.machine.dot_instructions import DOT_INSTRUCTIONS_BY_NAME, DotInstruction

# These TTIR ops become one op of ours, with the same operands.
_SAME_MEANING = {
    "arith.addi": "add", "arith.subi": "sub", "arith.muli": "mul", "tt.mulhiui": "umulhi",
    "arith.divsi": "sdiv", "arith.divui": "udiv", "arith.remsi": "srem", "arith.remui": "urem",
    "arith.andi": "and", "arith.ori": "or", "arith.xori": "xor",
    "arith.shli": "shl", "arith.shrsi": "ashr", "arith.shrui": "lshr",
    "arith.minsi": "smin", "arith.minui": "umin", "arith.maxsi": "smax", "arith.maxui": "umax",
    "arith.addf": "fadd", "arith.subf": "fsub", "arith.mulf": "fmul", "arith.negf": "fneg",
    "arith.minnumf": "fmin", "arith.maxnumf": "fmax", "math.absf": "fabs", "math.fma": "fma",
    "tt.precise_divf": "fdiv", "tt.precise_sqrt": "fsqrt", "arith.select": "select",
    "arith.extsi": "sext", "arith.extui": "zext", "arith.trunci": "trunc",
    "arith.sitofp": "sitofp", "arith.uitofp": "uitofp",
}  # fmt: skip
# These become a `math` op that names this function.
_MATH = {
    "arith.divf": "div", "tt.approx_divf": "div", "arith.remf": "fmod",
    "arith.minimumf": "minimum", "arith.maximumf": "maximum",
    **{f"math.{name}": name for name in
       ("ceil", "floor", "cos", "sin", "erf", "exp", "exp2", "log", "log2", "sqrt", "rsqrt")},
}  # fmt: skip

# MLIR numbers its predicates in this order. The float predicates from "ueq" on also hold when an operand is NaN.
_INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FLOAT_PREDICATES = (
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true",
)  # fmt: skip
# Our `fcmp` lacks these predicates, so each is built as the negation of its opposite.
_OPPOSITES = {"ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt", "uno": "ord", "true": "false"}

_ROUNDING_MODES = ("rtz", "rne")  # in the order of Triton's `RoundingMode`

# These symbols of `tt.extern_elementwise` name a plain op rather than one of the `FUNCTIONS`.
_EXTERN_OPS = ("copysign", "smulhi")
_EXTERN_CONVERSION = re.compile(r"(fptosi|fptoui)_(rtz|rne|rdn|rup)")
_VENDOR_SYMBOL = re.compile(r"__nv_(?:fast_)?(\w+)|__ocml_(\w+)_f\d+")  # NVIDIA's and AMD's
_VENDOR_TYPE_SUFFIX = re.compile(r"(f|d|ll)$")  # for float, double and long long, as in `__nv_expf`


def _constant(b: Builder, op: Operation) -> Value:
    """Reads a value such as `1 : i32` or `dense<1.5> : tensor<8xf32>`."""
    spelling = op.attributes["value"].partition(":")[0].removeprefix("dense<").removesuffix(">")
    dtype = op.type.dtype
    number: float
    if not dtype.is_float:
        number = int({"true": "1", "false": "0"}.get(spelling, spelling), 0)
    elif spelling.startswith("0x"):  # the float's bits
        number = float(np.array(int(spelling, 16), f"u{dtype.size}").view(numpy_type(dtype)))
    else:  # MLIR prints just enough digits to tell the number from its neighbours in the type
        with np.errstate(all="ignore"):
            number = float(np.array(float(spelling)).astype(numpy_type(dtype)))
    return filled(b, number, op.type)


def _compare_floats(b: Builder, predicate: str, x: Value, y: Value) -> Value:
    if predicate in _OPPOSITES:
        return b.apply("xor", _compare_floats(b, _OPPOSITES[predicate], x, y), b.const(1, I1))
    if predicate == "false":
        return b.broadcast(b.const(0, I1), x.shape)
    if predicate == "one":
        return b.apply("or", _compare_floats(b, "olt", x, y), _compare_floats(b, "ogt", x, y))
    if predicate == "ord":
        return b.apply("and", _compare_floats(b, "oeq", x, x), _compare_floats(b, "oeq", y, y))
    return b.apply("fcmp", x, y, predicate=predicate)


def convert_float(b: Builder, x: Value, dtype: DType, rounding: str = "rne") -> Value:
    """Converts between any two float types. Between two of one width, such as f16 and bf16, it goes through f32."""
    if x.dtype is dtype:
        return x
    if x.dtype.bits < dtype.bits:
        return b.apply("fext", x, dtype=dtype)
    if x.dtype.bits == dtype.bits:
        x = b.apply("fext", x, dtype=F32)
    return b.apply("ftrunc", x, dtype=dtype, rounding=rounding)


def _fp_to_fp(b: Builder, op: Operation, x: Value) -> Value:
    rounding = _ROUNDING_MODES[op.integer("rounding")] if "rounding" in op.attributes else "rne"
    return convert_float(b, x, op.type.dtype, rounding)


def _to_integer(b: Builder, name: str, x: Value, dtype: DType, rounding: str = "rtz") -> Value:
    """Our conversions give an i32 or an i64, so a narrower result is truncated from an i32."""
    if dtype.bits >= I32.bits:
        return b.apply(name, x, dtype=dtype, rounding=rounding)
    return b.apply("trunc", b.apply(name, x, dtype=I32, rounding=rounding), dtype=dtype)


def _bitcast(b: Builder, op: Operation, x: Value) -> Value:
    return x if x.dtype is op.type.dtype else b.apply("bitcast", x, dtype=op.type.dtype)


def _int_to_ptr(b: Builder, _: Operation, x: Value) -> Value:
    return b.apply("bitcast", x if x.dtype is I64 else b.apply("zext", x, dtype=I64), dtype=PTR)


def _add_to_pointer(b: Builder, op: Operation, pointer: Value, offset: Value) -> Value:
    return b.apply("addptr", pointer, offset, size=pointee(op.result_types[0]).dtype.size)


def _clamp(b: Builder, op: Operation, x: Value, low: Value, high: Value) -> Value:
    if op.integer("propagateNan"):
        return b.apply("math", b.apply("math", x, low, function="maximum"), high, function="minimum")
    return b.apply("fmin", b.apply("fmax", x, low), high)


def _function_name(symbol: str) -> str:
    """Our libdevice uses a function's name as its symbol. A GPU vendor's symbol for it is understood too."""
    vendor = _VENDOR_SYMBOL.fullmatch(symbol)
    if not vendor:
        return symbol
    name = vendor[1] or vendor[2]
    return name if name in FUNCTIONS else _VENDOR_TYPE_SUFFIX.sub("", name)


def _packed_dot(b: Builder, instruction: DotInstruction, addend: Value, left: Value, right: Value) -> Value:
    """Triton has had the factors repeated to the addend's shape; see `plugin/language/packed_dot.py`."""
    rows, lanes = addend.shape
    left = b.view("slice", left, (rows, instruction.tile_lanes), axis=1, start=0, step=1)
    right = b.view("slice", right, (1, lanes), axis=0, start=0, step=1)
    return b.emit("packed_dot", [left, right, addend], [addend.type], kind=instruction.name, signed=(True, True)).result


def _extern(b: Builder, op: Operation, *operands: Value) -> Value:
    """Translates a call of a libdevice function."""
    symbol, dtype = op.text("symbol"), op.type.dtype
    if symbol == "identity":  # This hides a loop's bounds from Triton's passes; see `plugin/language/loops.py`.
        return operands[0]
    if symbol in DOT_INSTRUCTIONS_BY_NAME:
        return _packed_dot(b, DOT_INSTRUCTIONS_BY_NAME[symbol], *operands)
    if conversion := _EXTERN_CONVERSION.fullmatch(symbol):
        name, rounding = conversion.groups()
        return _to_integer(b, name, operands[0], dtype, rounding)
    name = _function_name(symbol)
    if name in _EXTERN_OPS:
        return b.apply(name, *operands)
    function = FUNCTIONS.get(name)
    given_floats = [x.dtype.is_float for x in operands]
    if function is None or given_floats != [kind == "float" for kind in function.operands]:
        raise CompileError(
            b.loc.explain(
                f"the external function `{symbol}` is not available on RISC-V",
                "Use triton.language.extra.libdevice, or write it as a @triton.jit function.",
            )
        )
    result_dtype = operands[0].dtype if function.result in ("float", "int") else DTYPES[function.result]
    result = b.apply("math", *operands, dtype=result_dtype, function=name)
    # A call may declare a test such as `isnan` to give a wider integer, as C does.
    return b.apply("zext", result, dtype=dtype) if result_dtype is I1 and dtype is not I1 else result


def _inline_asm(b: Builder, *_: object) -> Value:
    raise CompileError(
        b.loc.explain("inline assembly is written for a GPU", "Write the same computation with Triton's operations.")
    )


def _renamed(name: str, **attrs: str) -> Rule:
    return lambda b, op, *operands: b.apply(name, *operands, dtype=op.type.dtype, **attrs)


RULES: dict[str, Rule] = {
    **{source: _renamed(name) for source, name in _SAME_MEANING.items()},
    **{source: _renamed("math", function=name) for source, name in _MATH.items()},
    "arith.constant": _constant,
    "ub.poison": lambda b, op: filled(b, 0, op.type),
    "arith.cmpi": lambda b, op, x, y: b.apply("icmp", x, y, predicate=_INTEGER_PREDICATES[op.integer("predicate")]),
    "arith.cmpf": lambda b, op, x, y: _compare_floats(b, _FLOAT_PREDICATES[op.integer("predicate")], x, y),
    "arith.extf": _fp_to_fp,
    "arith.truncf": _fp_to_fp,
    "tt.fp_to_fp": _fp_to_fp,
    "arith.fptosi": lambda b, op, x: _to_integer(b, "fptosi", x, op.type.dtype),
    "arith.fptoui": lambda b, op, x: _to_integer(b, "fptoui", x, op.type.dtype),
    "arith.bitcast": _bitcast,
    "tt.bitcast": _bitcast,
    "tt.ptr_to_int": _bitcast,
    "tt.int_to_ptr": _int_to_ptr,
    "tt.addptr": _add_to_pointer,
    "math.absi": lambda b, op, x: b.apply("smax", x, b.apply("sub", b.const(0, x.dtype), x)),
    "tt.clampf": _clamp,
    "tt.extern_elementwise": _extern,
    "tt.elementwise_inline_asm": _inline_asm,
}
