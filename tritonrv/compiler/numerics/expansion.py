"""Replaces each `math` op by primitive ops. A new function needs one entry here and one in `ir/functions.py`."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.types import F32
from tritonrv.compiler.numerics import integers
from tritonrv.compiler.numerics.functions import (
    bessel,
    division,
    error_function,
    exponential,
    gamma,
    logarithm,
    rounding,
    trigonometry,
)
from tritonrv.compiler.numerics.number import Num, where
from tritonrv.compiler.numerics.signs import is_at_most_zero
from tritonrv.machine.target import Target


def _keeping_nan(name: str, a: Num, b: Num) -> Num:
    """Applies `fmax` or `fmin`, which skip a NaN, and then gives NaN wherever an operand is one."""
    value = a.apply(name, b)
    nan_tests = [x.ne(x) for x in (a, b) if x.value.constant is None or math.isnan(x.value.constant)]
    return where(reduce(operator.or_, nan_tests), math.nan, value) if nan_tests else value


# These work in any float format. The rest see f32 or f64 only.
IN_ANY_FORMAT: dict[str, Callable[..., Num]] = {
    "maximum": partial(_keeping_nan, "fmax"),
    "minimum": partial(_keeping_nan, "fmin"),
    "nextafter": rounding.nextafter,
    "signbit": lambda x: x.bits() < 0,
}
EXPANSIONS: dict[str, Callable[..., Num]] = IN_ANY_FORMAT | {
    "div": division.divide,
    "sqrt": division.sqrt,
    "rsqrt": division.rsqrt,
    "hypot": division.hypot,
    "rhypot": division.rhypot,
    "cbrt": logarithm.cbrt,
    "rcbrt": lambda x: division.reciprocal(logarithm.cbrt(x)),
    "fdim": lambda a, b: where(a <= b, 0, a - b),
    "saturatef": lambda x: x.max(0).min(1),
    "fmod": rounding.fmod,
    "remainder": rounding.remainder,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "trunc": rounding.trunc,
    "rint": rounding.rint,
    "nearbyint": rounding.rint,
    "round": rounding.round_half_away,
    "llrint": rounding.llrint,
    "llround": lambda x: rounding.llrint(rounding.round_half_away(x)),
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: abs(x).eq(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "ldexp": rounding.ldexp,
    "scalbn": rounding.ldexp,
    "ilogb": rounding.ilogb,
    "logb": rounding.logb,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "exp10": exponential.exp10,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "pow": logarithm.power,
    "powi": logarithm.integer_power,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "sinpi": trigonometry.sinpi,
    "cospi": trigonometry.cospi,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "erfcx": error_function.erfcx,
    "erfinv": error_function.erfinv,
    "erfcinv": error_function.erfcinv,
    "normcdf": error_function.normcdf,
    "normcdfinv": error_function.normcdfinv,
    "lgamma": gamma.lgamma,
    "tgamma": gamma.tgamma,
    "j0": partial(bessel.bessel_j, 0),
    "j1": partial(bessel.bessel_j, 1),
    "y0": partial(bessel.bessel_y, 0),
    "y1": partial(bessel.bessel_y, 1),
    "cyl_bessel_i0": partial(bessel.bessel_i, 0),
    "cyl_bessel_i1": partial(bessel.bessel_i, 1),
    "popc": integers.popc,
    "clz": integers.clz,
    "ffs": integers.ffs,
    "brev": integers.brev,
}
_ROUNDING_FUNCTIONS = ("floor", "ceil", "trunc", "rint", "nearbyint", "round", "llrint", "llround")


def expand_math(kernel: Kernel, target: Target) -> Kernel:
    """Expands every `math` op. Narrow floats are computed in f32 and rounded once."""
    rounded_to_integers = _values_rounded_to_integers(kernel)

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if not isinstance(op, ops.Math):
            return None
        args = [Num(rewriter, operand) for operand in operands]
        if op.function not in IN_ANY_FORMAT:
            args = [x.convert(F32) if x.dtype.is_float and x.width < F32.bits else x for x in args]
        if op.function == "div" and op.result in rounded_to_integers:
            # In `floor(x / 49)` an error in the last place becomes a whole unit, so a reciprocal is not good enough.
            result = division.quotient(*args)
        elif op.function in ("exp", "exp2") and args[0].dtype is F32 and is_at_most_zero(op.arguments[0]):
            result = exponential.exp_up_to_one(args[0], base_two=op.function == "exp2")
        else:
            result = EXPANSIONS[op.function](*args)
        if result.dtype.is_float:
            result = result.convert(op.result.dtype)
        return rewriter.broadcast(result.value, op.result.shape)

    return rewrite(kernel, rule)


def _values_rounded_to_integers(kernel: Kernel) -> set[Value]:
    converted = {op.source for op in kernel.body.find(ops.FloatToInteger)}
    rounded = {op.arguments[0] for op in kernel.body.find(ops.Math) if op.function in _ROUNDING_FUNCTIONS}
    return converted | rounded
