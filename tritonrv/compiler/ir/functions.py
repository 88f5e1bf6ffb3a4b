"""Lists every function that a `math` op can name, with its signature and a reference implementation in numpy.

The references share no code and no coefficient with the expansions in `numerics`, so each checks the other.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tritonrv.compiler.ir import special

# "float" stands for f16, bf16, f32 or f64, and "int" for i32 or i64. Each stands for one type throughout a call.
Kind = Literal["float", "int", "i1", "i32", "i64"]
Array = NDArray[Any]


@dataclass(frozen=True)
class Function:
    operands: tuple[Kind, ...]
    result: Kind
    formula: Callable[..., Array]
    widens: bool = True  # Floats are passed as float64, unless the answer depends on their format.

    def reference(self, *operands: Array) -> Array:
        """Evaluates the function on arrays of the op's own types. A float result is wider, and the caller rounds it."""
        arrays = np.broadcast_arrays(*operands)
        with np.errstate(all="ignore"):
            flat = [
                array.ravel().astype(np.float64) if kind == "float" and self.widens else array.ravel()
                for kind, array in zip(self.operands, arrays, strict=True)
            ]
            return np.asarray(self.formula(*flat)).reshape(arrays[0].shape)


def _in_long_double(formula: Callable[..., Array], arity: int = 1) -> Function:
    """A function from floats to a float. It runs in long double, so that f64 gets guard bits too."""
    return _in_float64(lambda *xs: formula(*(x.astype(np.longdouble) for x in xs)), arity)


def _in_float64(formula: Callable[..., Array], arity: int = 1) -> Function:
    """A function from floats to a float. It runs in float64, which is enough if that is exact or correctly rounded."""
    kind: Kind = "float"
    return Function((kind,) * arity, kind, formula)


def _on_bits(formula: Callable[[int, int], int], result: Kind = "i32") -> Function:
    """A function of an integer's unsigned value and its width."""

    def run(x: Array) -> Array:
        bits = x.itemsize * 8
        return np.array([formula(int(n) % (1 << bits), bits) for n in x], np.uint64).astype(np.int64)

    return Function(("int",), result, run)


def _maximum(a: Array, b: Array) -> Array:
    """Passes on a NaN, and orders -0 before +0."""
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def _round(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _to_i64(x: Array) -> Array:
    """Saturates, and gives the largest integer for NaN."""
    fits = abs(x) < 2.0**63
    limits = np.iinfo(np.int64)
    return np.where(fits, np.where(fits, x, 0).astype(np.int64), np.where(x < 0, limits.min, limits.max))


def _logb(x: Array) -> Array:
    return np.where(x == 0, -np.inf, np.where(np.isfinite(x), np.frexp(x)[1] - 1, abs(x)))


def _ilogb(x: Array) -> Array:
    limits = np.iinfo(np.int32)
    return np.asarray(np.clip(np.nan_to_num(_logb(x), nan=-np.inf), limits.min, limits.max), np.int32)


def _nextafter(x: Array, y: Array) -> Array:
    return np.where(x == y, y, np.nextafter(x, y)).astype(np.float64)


def _remainder(x: Array, y: Array) -> Array:
    return np.array([math.remainder(a, b) if math.isfinite(a) and b else math.nan for a, b in zip(x, y, strict=True)])


def _powi(x: Array, n: Array) -> Array:
    return np.asarray(np.power(x.astype(np.longdouble), n.astype(np.longdouble)))


_EXPONENT_LIMIT = 9999  # Scaling by 2 to this power takes every float64 out of range.
_LDEXP = Function(("float", "i32"), "float", lambda x, n: np.ldexp(x, np.clip(n, -_EXPONENT_LIMIT, _EXPONENT_LIMIT)))

FUNCTIONS: dict[str, Function] = {
    "div": _in_float64(np.divide, 2),
    "sqrt": _in_float64(np.sqrt),
    "rsqrt": _in_long_double(lambda x: 1 / np.sqrt(x)),
    "cbrt": _in_long_double(np.cbrt),
    "rcbrt": _in_long_double(lambda x: 1 / np.cbrt(x)),
    "hypot": _in_long_double(np.hypot, 2),
    "rhypot": _in_long_double(lambda x, y: 1 / np.hypot(x, y), 2),
    "maximum": _in_float64(_maximum, 2),
    "minimum": _in_float64(lambda a, b: -_maximum(-a, -b), 2),
    "fdim": _in_float64(lambda a, b: np.where(a <= b, 0, a - b), 2),
    "saturatef": _in_float64(lambda x: np.where(x > 0, np.minimum(x, 1), 0)),
    "fmod": _in_float64(np.fmod, 2),
    "remainder": _in_float64(_remainder, 2),
    "floor": _in_float64(np.floor),
    "ceil": _in_float64(np.ceil),
    "trunc": _in_float64(np.trunc),
    "rint": _in_float64(np.rint),
    "nearbyint": _in_float64(np.rint),
    "round": _in_float64(_round),
    "llrint": Function(("float",), "i64", lambda x: _to_i64(np.rint(x))),
    "llround": Function(("float",), "i64", lambda x: _to_i64(_round(x))),
    "isnan": Function(("float",), "i1", np.isnan),
    "isinf": Function(("float",), "i1", np.isinf),
    "isfinite": Function(("float",), "i1", np.isfinite),  # libdevice's finitef and isfinited
    "signbit": Function(("float",), "i1", np.signbit),
    "nextafter": Function(("float", "float"), "float", _nextafter, widens=False),
    "ldexp": _LDEXP,
    "scalbn": _LDEXP,
    "ilogb": Function(("float",), "i32", _ilogb),
    "logb": _in_float64(_logb),
    "exp": _in_long_double(np.exp),
    "exp2": _in_long_double(np.exp2),
    "exp10": _in_long_double(lambda x: np.power(np.longdouble(10), x)),
    "expm1": _in_long_double(np.expm1),
    "log": _in_long_double(np.log),
    "log2": _in_long_double(np.log2),
    "log10": _in_long_double(np.log10),
    "log1p": _in_long_double(np.log1p),
    "pow": _in_long_double(np.power, 2),
    "powi": Function(("float", "i32"), "float", _powi),  # libdevice's pow with an integer exponent
    "sin": _in_long_double(np.sin),
    "cos": _in_long_double(np.cos),
    "tan": _in_long_double(np.tan),
    "sinpi": _in_long_double(special.sinpi),
    "cospi": _in_long_double(special.cospi),
    "asin": _in_long_double(np.arcsin),
    "acos": _in_long_double(np.arccos),
    "atan": _in_long_double(np.arctan),
    "atan2": _in_long_double(np.arctan2, 2),
    "sinh": _in_long_double(np.sinh),
    "cosh": _in_long_double(np.cosh),
    "tanh": _in_long_double(np.tanh),
    "asinh": _in_long_double(np.arcsinh),
    "acosh": _in_long_double(np.arccosh),
    "atanh": _in_long_double(np.arctanh),
    "erf": _in_long_double(special.erf),
    "erfc": _in_long_double(special.erfc),
    "erfcx": _in_long_double(special.erfcx),
    "erfinv": _in_long_double(special.erfinv),
    "erfcinv": _in_long_double(special.erfcinv),
    "normcdf": _in_long_double(lambda x: special.erfc(-x / special.SQRT2) / 2),
    "normcdfinv": _in_long_double(lambda p: -special.SQRT2 * special.erfcinv(2 * p)),
    "lgamma": _in_long_double(special.lgamma),
    "tgamma": _in_long_double(special.tgamma),
    "j0": _in_long_double(lambda x: special.bessel_j(0, x)),
    "j1": _in_long_double(lambda x: special.bessel_j(1, x)),
    "y0": _in_long_double(lambda x: special.bessel_y(0, x)),
    "y1": _in_long_double(lambda x: special.bessel_y(1, x)),
    "cyl_bessel_i0": _in_long_double(lambda x: special.bessel_i(0, x)),
    "cyl_bessel_i1": _in_long_double(lambda x: special.bessel_i(1, x)),
    "popc": _on_bits(lambda n, _: n.bit_count()),
    "clz": _on_bits(lambda n, bits: bits - n.bit_length()),
    "ffs": _on_bits(lambda n, _: (n & -n).bit_length()),
    "brev": _on_bits(lambda n, bits: int(f"{n:0{bits}b}"[::-1], 2), "int"),
}
