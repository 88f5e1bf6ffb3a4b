"""Quotients and roots. On f32 tiles, refining a 7-bit estimate costs a fifth of `vfdiv` or `vfsqrt`."""

import math

from tritonrv.compiler.ir.types import F32, Type
from tritonrv.compiler.numerics.number import Num, where


def _has_estimates(x: Num) -> bool:
    return x.dtype is F32 and bool(x.value.shape)


def reciprocal(d: Num) -> Num:
    if not _has_estimates(d):
        return d.const(1).apply("fdiv", d)
    r = d.apply("frec7")
    e = (-d).fma(r, 1)
    square = e * e
    # 1 / d = r (1 + e + e^2 + e^3 + ...). The cube makes 1 / 1 exact. Where r is zero or infinite it is already
    # right and the series is NaN, which `min` replaces.
    return r.fma((square.fma(e, square) + e).min(1), r)


def finite_quotient(x: Num, d: Num) -> Num:
    """x / d, exact if it can be. NaN if anything is infinite or d is zero; a zero may lose its sign."""
    return _refine(x, d)[1] if _has_estimates(d) else x.apply("fdiv", d)


def _refine(x: Num, d: Num) -> tuple[Num, Num]:
    """The quotient to 14 bits, and to 28."""
    r = d.apply("frec7")
    r = r.fma(1 - d * r, r)
    rough = x * r
    return rough, (-d).fma(rough, x).fma(r, rough)


def quotient(x: Num, d: Num) -> Num:
    """x / d for any operands, exact if it can be."""
    if not _has_estimates(d):
        if not _has_estimates(x):
            return x.apply("fdiv", d)
        r = reciprocal(d)
        rough = x * r
        fine = (-d).fma(rough, x).fma(r, rough)
    else:
        rough, fine = _refine(x, d)
    return where(fine.ne(fine), x.apply("fdiv", d), fine.copysign(rough), rare=True)


def divide(x: Num, d: Num) -> Num:
    """The `/` operator. Elements that share a divisor share its reciprocal."""
    known = float(d.value.constant or 0)
    if d.tiny <= abs(known) <= 1 / d.tiny and (abs(math.frexp(known)[0]) == 0.5 or _has_estimates(x)):
        return x * (1 / known)
    if x.value.constant == 1:
        return reciprocal(d)
    spread = d.value.made_by("broadcast")
    shared = Num(d.builder, spread.operands[0]) if spread else d
    shape = max(x.value.shape, d.value.shape)
    if d.dtype is not F32 or shared.value.type.elements == Type(F32, shape).elements:
        return quotient(x, d)

    def spread_out(value: Num) -> Num:
        return Num(d.builder, d.builder.broadcast(value.value, d.value.shape))

    r = reciprocal(shared)
    # A subnormal reciprocal has lost bits, and an infinite one of a subnormal has lost everything.
    unusable = (abs(shared) > 1 / d.tiny) | ((abs(shared) < d.tiny) & shared.ne(0))
    return where(spread_out(unusable), x.apply("fdiv", d), x * spread_out(r), rare=True)


def sqrt(x: Num) -> Num:
    if not _has_estimates(x):
        return x.apply("fsqrt")
    r = x.apply("frsqrt7")
    root, half = x * r, r * 0.5
    own_root = half.eq(r)  # r is infinite or zero, so x is zero or infinite
    step = 1.5 - root * half
    root, half = root * step, half * step
    return where(own_root, x, (-root).fma(root, x).fma(half, root))


def rsqrt(x: Num) -> Num:
    if not _has_estimates(x):
        return reciprocal(x.apply("fsqrt"))
    r = x.apply("frsqrt7")
    e = (-(x * r)).fma(r, 1)
    # The binomial series of (1 - e)^-0.5, guarded as in `reciprocal`.
    return r.fma((e.polynomial([1 / 2, 3 / 8, 5 / 16]) * e).min(1), r)


def _scaled_square_sum(x: Num, y: Num) -> tuple[Num, Num]:
    """(s x)^2 + (s y)^2 and s, a power of two that keeps the squares in range."""
    larger = abs(x).max(abs(y))
    edge, step = 2.0 ** (x.bias // 3), 2.0 ** (x.bias * 3 // 4)
    scale = where(larger > edge, 1 / step, where(larger < 1 / edge, step, x.const(1)))
    x, y = x * scale, y * scale
    return where(larger.eq(math.inf), math.inf, x.fma(x, y * y)), scale


def hypot(x: Num, y: Num) -> Num:
    total, scale = _scaled_square_sum(x, y)
    return sqrt(total) * (2 * x.bits_of(1) - scale.bits()).as_float()


def rhypot(x: Num, y: Num) -> Num:
    total, scale = _scaled_square_sum(x, y)
    return rsqrt(total) * scale
