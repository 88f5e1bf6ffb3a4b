"""libdevice, under its generic, CUDA and HIP import paths.

A function of `ir/functions.py` becomes a `tt.extern_elementwise` of that name. The others are plain Triton ops.
Unlike on a GPU, they all take fp16, bf16 and Python scalars, and mixed operands are promoted.

Throughout this file, `s` is Triton's semantic: the object whose methods check types and build ops.
"""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from triton.language import core, math

from tritonrv.compiler.ir.functions import FUNCTIONS

# Called as `function(semantic, *operands)`, on tensors and Python scalars.
Function = Callable[..., Any]

_MODULES = frozenset(f"triton.language.extra.{vendor}libdevice" for vendor in ("", "cuda.", "hip."))
_ALIASES = {"finitef": "isfinite", "isfinited": "isfinite", "fast_dividef": "div", "rsqrt_rn": "rsqrt"}
_TYPES = {
    "float": core.float32, "double": core.float64, "int": core.int32, "uint": core.uint32,
    "ll": core.int64, "longlong": core.int64, "ull": core.uint64,
}  # fmt: skip
_RESULTS = {"i1": core.int1, "i32": core.int32, "i64": core.int64}
_ROUNDINGS = {"rn": "rne", "rz": "rtz", "rd": "rdn", "ru": "rup"}


def replacement(stub: Any) -> Any:
    """Return our version of a function from one of the libdevice modules, or None for any other function."""
    return _builtin(stub) if getattr(stub, "__module__", None) in _MODULES else None


@functools.cache
def _builtin(stub: Any) -> Any:
    function = _find(stub.__name__)

    def call(*args: Any, _semantic: Any, **keywords: Any) -> Any:
        if function is None:
            raise NotImplementedError(f"libdevice.{stub.__name__} is not available on RISC-V")
        operands = inspect.signature(stub).bind(*args, **keywords).arguments.values()
        return function(_semantic, *map(core._unwrap_if_constexpr, operands))

    return core.builtin(call)


def _find(name: str) -> Function | None:
    """Return the implementation of a libdevice function. Whole families are recognised by how they are named."""
    name = _ALIASES.get(name) or re.sub(r"^fast_(\w+)f$", r"\1", name)  # `fast_expf` is `exp`
    if name in _PLAIN:
        return _PLAIN[name]
    if name in FUNCTIONS:
        return functools.partial(_from_table, name)
    if match := re.fullmatch(r"(\w+)_as_(\w+)", name):  # such as `float_as_int`
        source, result = _TYPES[match[1]], _TYPES[match[2]]
        return lambda s, x: s.bitcast(_as(s, x, source), result)
    if match := re.fullmatch(r"([a-z]+)2([a-z]+)_(r[nzdu])", name):  # such as `float2int_rz`
        return _conversion(source=_TYPES[match[1]], result=_TYPES[match[2]], rounding=match[3])
    if (match := re.fullmatch(r"(\w+)_(r[nzdu])", name)) and match[1] in _ARITHMETIC:  # such as `add_ru`
        return _rounded_arithmetic(_ARITHMETIC[match[1]], rounding=match[2])
    return None


def _as(s: Any, x: Any, dtype: Any) -> Any:
    return s.cast(x, dtype) if isinstance(x, core.tensor) else s.scalar_constant(x, dtype)


def _broadcast(s: Any, operands: list[Any]) -> list[Any]:
    widest = functools.reduce(lambda x, y: s.broadcast_impl_value(x, y)[0], operands)
    return [s.broadcast_impl_value(x, widest)[0] for x in operands]


def _floats(s: Any, *operands: Any) -> list[Any]:
    """Bring the operands to one shape and one float type. As elsewhere in Triton, a Python scalar doesn't widen it."""
    dtypes = {x.dtype for x in operands if isinstance(x, core.tensor) and x.dtype.is_standard_floating()}
    if len(dtypes) == 1:
        dtype = dtypes.pop()
    elif core.float64 in dtypes:
        dtype = core.float64
    else:
        dtype = core.float32
    return _broadcast(s, [_as(s, x, dtype) for x in operands])


def extern(s: Any, symbol: str, operands: list[Any], dtype: Any = None) -> Any:
    """Build a `tt.extern_elementwise`. The result has the first operand's shape, and by default its dtype too."""
    first = operands[0]
    dtype = dtype or first.dtype
    type_ = first.type.with_element_ty(dtype) if first.type.is_block() else dtype
    handles = [x.handle for x in operands]
    library, path, is_pure = "", "", True
    handle = s.builder.create_extern_elementwise(library, path, symbol, handles, type_.to_ir(s.builder), is_pure)
    return core.tensor(handle, type_)


def _from_table(name: str, s: Any, *operands: Any) -> Any:
    """Call one of the compiler's `FUNCTIONS`, with the operands converted to the types that it takes."""
    kinds = FUNCTIONS[name].operands
    if kinds == ("int",):
        x = s.to_tensor(operands[0])
        if not x.dtype.is_int() or x.dtype.primitive_bitwidth < 32:
            raise TypeError(f"libdevice.{name} takes a 32-bit or 64-bit integer, not {x.dtype}")
        converted = [x]
    elif kinds == ("float", "i32"):
        converted = _broadcast(s, [*_floats(s, operands[0]), _as(s, operands[1], core.int32)])
    else:
        converted = _floats(s, *operands)
    return extern(s, name, converted, _RESULTS.get(FUNCTIONS[name].result))


def _pow(s: Any, x: Any, y: Any) -> Any:
    exponent = s.to_tensor(y).dtype
    return _from_table("powi" if exponent in (core.int8, core.int16, core.int32) else "pow", s, x, y)


def _mulhi(s: Any, x: Any, y: Any) -> Any:
    x, y = s.binary_op_type_checking_impl(x, y)
    return extern(s, "smulhi", [x, y]) if x.dtype.is_int_signed() else math.umulhi(x, y, _semantic=s)


def _average(s: Any, x: Any, y: Any, round_up: bool) -> Any:
    """Compute (x + y) / 2 without overflow, from x + y = 2 (x & y) + (x ^ y) = 2 (x | y) - (x ^ y)."""
    x, y = s.binary_op_type_checking_impl(x, y)
    shift_right = s.ashr if x.dtype.is_int_signed() else s.lshr
    half = shift_right(s.xor_(x, y), _as(s, 1, x.dtype))
    if round_up:
        return s.sub(s.or_(x, y), half, sanitize_overflow=False)
    return s.add(s.and_(x, y), half, sanitize_overflow=False)


def _norm(s: Any, *operands: Any) -> Any:
    return functools.reduce(lambda x, y: extern(s, "hypot", [x, y]), _floats(s, *operands))


def _reciprocal_norm(s: Any, first: Any, *rest: Any) -> Any:
    return _from_table("rhypot", s, first, _norm(s, *rest))


def _half_of_double(s: Any, x: Any, shift: int) -> Any:
    bits = s.bitcast(_as(s, x, core.float64), core.uint64)
    return s.cast(s.lshr(bits, _as(s, shift, core.uint64)), core.int32)


def _double_of_halves(s: Any, *halves: Any) -> Any:
    high, low = (s.cast(s.cast(s.to_tensor(half), core.uint32), core.uint64) for half in halves)
    return s.bitcast(s.or_(s.shl(high, _as(s, 32, core.uint64)), low), core.float64)


def _fma(s: Any, *operands: Any) -> Any:
    return math.fma(*_floats(s, *operands), _semantic=s)


_PLAIN: dict[str, Function] = {
    "abs": lambda s, x: math.abs(s.to_tensor(x), _semantic=s),
    "copysign": lambda s, x, y: extern(s, "copysign", _floats(s, x, y)),
    "signbit": lambda s, x: s.cast(_from_table("signbit", s, x), core.int32),
    "pow": _pow,
    "fma": _fma,
    "fma_rn": _fma,
    "mulhi": _mulhi,
    "hadd": functools.partial(_average, round_up=False),
    "rhadd": functools.partial(_average, round_up=True),
    "norm3d": _norm,
    "norm4d": _norm,
    "rnorm3d": _reciprocal_norm,
    "rnorm4d": _reciprocal_norm,
    "double2loint": functools.partial(_half_of_double, shift=0),
    "double2hiint": functools.partial(_half_of_double, shift=32),
    "hiloint2double": _double_of_halves,
}


# Directed rounding: round to nearest, find the sign of the exact error, and step to the neighbour if it lies that way.
# Each function in `_ARITHMETIC` returns the nearest result and an error, which has the sign of `exact - nearest`.


def _rounded_arithmetic(arithmetic: Function, rounding: str) -> Function:
    def compute(s: Any, *operands: Any) -> Any:
        nearest, error = arithmetic(s, *_floats(s, *operands))
        return _directed(s, rounding, nearest, error)

    return compute


def _directed(s: Any, rounding: str, nearest: Any, error: Any) -> Any:
    if rounding == "rn":
        return nearest
    zero = _as(s, 0, error.dtype)
    too_low, too_high = s.greater_than(error, zero), s.less_than(error, zero)
    if rounding == "rz":
        is_negative = extern(s, "signbit", [nearest], core.int1)
        must_step, toward = s.where(is_negative, too_low, too_high), 0.0
    elif rounding == "rd":
        must_step, toward = too_high, float("-inf")
    else:
        must_step, toward = too_low, float("inf")
    return s.where(must_step, _from_table("nextafter", s, nearest, toward), nearest)


def _sum(s: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """The error is Dekker's term, `smaller - (total - larger)`."""
    x_is_smaller = s.less_than(math.abs(x, _semantic=s), math.abs(y, _semantic=s))
    total = _fma(s, x, 1.0, y)  # unlike an addition, this can't be fused with a multiplication before it
    smaller, larger = s.where(x_is_smaller, x, y), s.where(x_is_smaller, y, x)
    added = s.sub(total, larger, sanitize_overflow=False)
    return total, s.sub(smaller, added, sanitize_overflow=False)


def _difference(s: Any, x: Any, y: Any) -> tuple[Any, Any]:
    return _sum(s, x, s.mul(y, _as(s, -1, y.dtype), sanitize_overflow=False))


def _product(s: Any, x: Any, y: Any) -> tuple[Any, Any]:
    product = s.mul(x, y, sanitize_overflow=False)
    return product, _fma(s, x, y, s.minus(product))


def _quotient(s: Any, x: Any, y: Any) -> tuple[Any, Any]:
    quotient = core.tensor(s.builder.create_precise_divf(x.handle, y.handle), x.type)
    remainder = _fma(s, s.minus(quotient), y, x)
    y_is_negative = extern(s, "signbit", [y], core.int1)
    return quotient, s.where(y_is_negative, s.minus(remainder), remainder)


def _root(s: Any, x: Any) -> tuple[Any, Any]:
    root = core.tensor(s.builder.create_precise_sqrt(x.handle), x.type)
    return root, _fma(s, s.minus(root), root, x)


_ARITHMETIC: dict[str, Function] = {
    "add": _sum,
    "sub": _difference,
    "mul": _product,
    "div": _quotient,
    "rcp": lambda s, x: _quotient(s, *_floats(s, 1.0, x)),
    "sqrt": _root,
}


def _conversion(source: Any, result: Any, rounding: str) -> Function | None:
    if result.is_int():
        symbol = f"{'fptosi' if result.is_int_signed() else 'fptoui'}_{_ROUNDINGS[rounding]}"
        return lambda s, x: extern(s, symbol, [_as(s, x, source)], result)
    if rounding == "rn":
        return lambda s, x: s.cast(_as(s, x, source), result)
    if source.is_int() and source.primitive_bitwidth == 64:
        return None  # no float type holds the exact value

    def narrow(s: Any, x: Any) -> Any:
        exact = s.cast(_as(s, x, source), core.float64)
        nearest = s.cast(exact, result)
        error = s.sub(exact, s.cast(nearest, core.float64), sanitize_overflow=False)
        return _directed(s, rounding, nearest, error)

    return narrow
