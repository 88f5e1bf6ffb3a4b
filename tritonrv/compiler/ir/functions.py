"""Every function that a `math` op can name: its signature, and what it means.

The references share no code and no coefficient with the expansions in `numerics`, so each checks the other.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tritonrv.compiler.ir import special

# "float" is f16, bf16, f32 or f64, and "int" is i32 or i64: one type throughout a call.
Kind = Literal["float", "int", "i1", "i32", "i64"]
Array = NDArray[Any]


@dataclass(frozen=True)
class Function:
    operands: tuple[Kind, ...]
    result: Kind
    formula: Callable[..., Array]
    widens: bool = True  # False where the answer depends on the operands' format

    def reference(self, *operands: Array) -> Array:
        """The value at arrays of the op's own types. A float result is wider, and the caller rounds it."""
        arrays = np.broadcast_arrays(*operands)
        with np.errstate(all="ignore"):
            flat = [
                array.ravel().astype(np.float64) if kind == "float" and self.widens else array.ravel()
                for kind, array in zip(self.operands, arrays, strict=True)
            ]
            return np.asarray(self.formula(*flat)).reshape(arrays[0].shape)


def _real(formula: Callable[..., Array], arity: int = 1) -> Function:
    """A function from floats to a float. It runs in long double, so that f64 gets guard bits too."""
    return _exact(lambda *xs: formula(*(x.astype(np.longdouble) for x in xs)), arity)


def _exact(formula: Callable[..., Array], arity: int = 1) -> Function:
    kind: Kind = "float"
    return Function((kind,) * arity, kind, formula)


def _on_bits(formula: Callable[[int, int], int], result: Kind = "i32") -> Function:
    """A function of an integer's unsigned value and its width."""

    def run(x: Array) -> Array:
        bits = x.itemsize * 8
        return np.array([formula(int(n) % (1 << bits), bits) for n in x], np.uint64).astype(np.int64)

    return Function(("int",), result, run)


def _maximum(a: Array, b: Array) -> Array:
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def _round(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _to_i64(x: Array) -> Array:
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


_LDEXP = Function(("float", "i32"), "float", lambda x, n: np.ldexp(x, np.clip(n, -9999, 9999)))

FUNCTIONS: dict[str, Function] = {
    "div": _exact(np.divide, 2),
    "sqrt": _exact(np.sqrt),
    "rsqrt": _real(lambda x: 1 / np.sqrt(x)),
    "cbrt": _real(np.cbrt),
    "rcbrt": _real(lambda x: 1 / np.cbrt(x)),
    "hypot": _real(np.hypot, 2),
    "rhypot": _real(lambda x, y: 1 / np.hypot(x, y), 2),
    "maximum": _exact(_maximum, 2),
    "minimum": _exact(lambda a, b: -_maximum(-a, -b), 2),
    "fdim": _exact(lambda a, b: np.where(a <= b, 0, a - b), 2),
    "saturatef": _exact(lambda x: np.where(x > 0, np.minimum(x, 1), 0)),
    "fmod": _exact(np.fmod, 2),
    "remainder": _exact(_remainder, 2),
    "floor": _exact(np.floor),
    "ceil": _exact(np.ceil),
    "trunc": _exact(np.trunc),
    "rint": _exact(np.rint),
    "nearbyint": _exact(np.rint),
    "round": _exact(_round),
    "llrint": Function(("float",), "i64", lambda x: _to_i64(np.rint(x))),
    "llround": Function(("float",), "i64", lambda x: _to_i64(_round(x))),
    "isnan": Function(("float",), "i1", np.isnan),
    "isinf": Function(("float",), "i1", np.isinf),
    "isfinite": Function(("float",), "i1", np.isfinite),  # libdevice's finitef and isfinited
    "signbit": Function(("float",), "i1", np.signbit),
    "nextafter": Function(("float", "float"), "float", _nextafter, False),
    "ldexp": _LDEXP,
    "scalbn": _LDEXP,
    "ilogb": Function(("float",), "i32", _ilogb),
    "logb": _exact(_logb),
    "exp": _real(np.exp),
    "exp2": _real(np.exp2),
    "exp10": _real(lambda x: np.power(np.longdouble(10), x)),
    "expm1": _real(np.expm1),
    "log": _real(np.log),
    "log2": _real(np.log2),
    "log10": _real(np.log10),
    "log1p": _real(np.log1p),
    "pow": _real(np.power, 2),
    "powi": Function(("float", "i32"), "float", _powi),  # libdevice's pow with an integer exponent
    "sin": _real(np.sin),
    "cos": _real(np.cos),
    "tan": _real(np.tan),
    "sinpi": _real(special.sinpi),
    "cospi": _real(special.cospi),
    "asin": _real(np.arcsin),
    "acos": _real(np.arccos),
    "atan": _real(np.arctan),
    "atan2": _real(np.arctan2, 2),
    "sinh": _real(np.sinh),
    "cosh": _real(np.cosh),
    "tanh": _real(np.tanh),
    "asinh": _real(np.arcsinh),
    "acosh": _real(np.arccosh),
    "atanh": _real(np.arctanh),
    "erf": _real(special.erf),
    "erfc": _real(special.erfc),
    "erfcx": _real(special.erfcx),
    "erfinv": _real(special.erfinv),
    "erfcinv": _real(special.erfcinv),
    "normcdf": _real(lambda x: special.erfc(-x / special.SQRT2) / 2),
    "normcdfinv": _real(lambda p: -special.SQRT2 * special.erfcinv(2 * p)),
    "lgamma": _real(special.lgamma),
    "tgamma": _real(special.tgamma),
    "j0": _real(lambda x: special.bessel_j(0, x)),
    "j1": _real(lambda x: special.bessel_j(1, x)),
    "y0": _real(lambda x: special.bessel_y(0, x)),
    "y1": _real(lambda x: special.bessel_y(1, x)),
    "cyl_bessel_i0": _real(lambda x: special.bessel_i(0, x)),
    "cyl_bessel_i1": _real(lambda x: special.bessel_i(1, x)),
    "popc": _on_bits(lambda n, _: n.bit_count()),
    "clz": _on_bits(lambda n, bits: bits - n.bit_length()),
    "ffs": _on_bits(lambda n, _: (n & -n).bit_length()),
    "brev": _on_bits(lambda n, bits: int(f"{n:0{bits}b}"[::-1], 2), "int"),
}
