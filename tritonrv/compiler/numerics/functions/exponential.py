"""Exponentials and the hyperbolic functions. Each writes its value as 2^n (1 + m), with a polynomial for m."""

import math

from tritonrv.compiler.ir.types import F32
from tritonrv.compiler.numerics.functions.division import finite_quotient, reciprocal
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.number import Num, power_of_two, where

LOG2_E = 1 / math.log(2)


def _biased_round(x: Num) -> tuple[Num, Num]:
    """The integer n nearest to x, and a float whose low bits are the exponent field of 2^n."""
    carrier = x + (x.rounder + x.bias)
    return carrier - (x.rounder + x.bias), carrier


def _carried_power(carrier: Num) -> Num:
    return (carrier.bits() << carrier.mantissa).as_float()


def _assemble(m: Num, carrier: Num, usual: Num) -> Num:
    """2^n (1 + m) in f32, for n from -127, which gives zero. `usual` is false if n is over 127 or the input was NaN.

    The rare side doesn't look at the input, so that it needs no register while the polynomial runs.
    """
    origin = m.rounder + m.bias
    near_overflow = (m + 1) * 2 * _carried_power(carrier - 1)
    unusual = where(carrier > origin + 128, math.inf, where(carrier < origin, math.nan, near_overflow))
    power = _carried_power(carrier)
    return where(~usual, unusual, m.fma(power, power), rare=True)


def _negated(x: Num) -> Num | None:
    """u, if x is -u or 0 - u."""
    op = x.value.made_by("fneg", "fsub")
    return Num(x.builder, op.operands[-1]) if op and (op.name == "fneg" or op.operands[0].constant == 0) else None


def exp(x: Num) -> Num:
    if x.dtype is not F32:
        return scale(*exp_parts(x))
    if (u := _negated(x)) is None:
        usual, x = x < 88, x.max(-88)
        n, carrier = _biased_round(x * LOG2_E)
    else:  # the same numbers, with the sign folded into the constants and the fma
        usual, u = u > -88, u.min(88)
        x, (n, carrier) = -u, _biased_round(u * -LOG2_E)
    high, low = x.table("ln2")
    r = n.fma(-low, n.fma(-high, x))
    return _assemble(r.polynomial("exp") * r, carrier, usual)


def exp2(x: Num) -> Num:
    if x.dtype is not F32:
        x = _clamp(x, 1.5 * x.bias)
        whole, n = _round(x)
        return scale((x - whole).polynomial("exp2") * (x - whole), n)
    usual, x = x < 127, x.max(-127)
    n, carrier = _biased_round(x)
    f = x - n
    return _assemble(f.polynomial("exp2") * f, carrier, usual)


def exp_up_to_one(x: Num, binary: bool) -> Num:
    """exp or exp2 in f32, where `signs.is_at_most_zero` holds, so that no case is rare.

    Negative floats are ordered like their bits, so one integer minimum clamps them, and leaves a positive NaN alone.
    """
    x = x.bits().apply("umin", x.const(-127 if binary else -88).bits()).as_float()
    n, carrier = _biased_round(x if binary else x * LOG2_E)
    high, low = x.table("ln2")
    r = x - n if binary else n.fma(-low, n.fma(-high, x))
    power = _carried_power(carrier)
    return (r.polynomial("exp2" if binary else "exp") * r).fma(power, power)


def _clamp(x: Num, limit: float) -> Num:
    return where(abs(x) > limit, x.const(limit).copysign(x), x)  # unlike `min` and `max`, this keeps a NaN


def _round(x: Num) -> tuple[Num, Num]:
    """The nearest integer, as a float and as an integer."""
    carrier = x + x.rounder
    return carrier - x.rounder, carrier.bits() - x.bits_of(x.rounder)


def exp_parts(x: Num | Pair) -> tuple[Num, Num]:
    """m and the integer n with exp(x) = 2^n (1 + m). It is slower than `exp`, and leaves room for more roundings."""
    head = x.high if isinstance(x, Pair) else x
    clamped = _clamp(head, head.bias)
    whole, n = _round(clamped * LOG2_E)
    ln2, ln2_low = head.table("ln2")
    high, low = whole.fma(-ln2, clamped), whole * -ln2_low
    if isinstance(x, Pair):
        low = where(abs(head) > head.bias, low, low + x.low)
    r = high + low
    return high + (r * r).fma(r.polynomial("expm1"), low), n


def scale(m: Num, n: Num, factor: Num | None = None) -> Num:
    """2^n (1 + m) factor. Two steps reach both the subnormals and infinity."""
    half = n >> 1
    return (m + 1 if factor is None else m.fma(factor, factor)) * power_of_two(half) * power_of_two(n - half)


def exp10(x: Num) -> Num:
    return scale(*exp_parts(Pair.constant(x, "ln10") * x))


def _minus_one(m: Num, n: Num) -> Num:
    """2^n (1 + m) - 1, while 2^n is finite."""
    power = power_of_two(n.max(1 - n.bias))
    return m.fma(power, power - 1)


def expm1(x: Num) -> Num:
    m, n = exp_parts(x)
    return where(n > n.bias, scale(m, n), _minus_one(m, n), rare=True).copysign(x)


def exp2m1_of_negative(t: Num) -> Num:
    """2^t - 1 for t <= 0. If t is NaN it must come from arithmetic, which clears the sign bit on RISC-V."""
    t = t.bits().apply("umin", t.bits_of(-60)).as_float()
    n, carrier = _biased_round(t)
    f, power = t - n, _carried_power(carrier)
    return f.polynomial("exp2m1").fma(f * power, power - 1)


def tanh(x: Num) -> Num:
    m = exp2m1_of_negative(abs(x) * (-2 * LOG2_E))
    return finite_quotient(m, m + 2).copysign(x)


def sinh(x: Num) -> Num:
    m, n = exp_parts(abs(x))
    grown = _minus_one(m, n)
    return where(n > 60, scale(m, n - 1), (grown + finite_quotient(grown, grown + 1)) * 0.5, rare=True).copysign(x)


def cosh(x: Num) -> Num:
    m, n = exp_parts(abs(x))
    half = scale(m, n - 1)
    return reciprocal(half).fma(0.25, half)
