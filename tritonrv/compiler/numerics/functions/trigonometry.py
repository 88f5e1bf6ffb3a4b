"""The circular functions and their inverses."""

import math

from tritonrv.compiler.ir.types import I32
from tritonrv.compiler.numerics.functions.division import quotient, reciprocal, sqrt
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.functions.rounding import rint
from tritonrv.compiler.numerics.number import Num, flip_sign, where

HUGE = 2.0**17  # below this, three floats hold enough of pi


def _reduce(x: Num, steps: int, shifted: bool = False) -> tuple[Num, Num]:
    """The small r and the integer k (its low bits) with x = k * 2 pi / steps + r. `shifted` adds half a step to x."""
    count = x * (steps / (2 * math.pi))
    carrier = (count + 0.5 if shifted else count) + x.rounder
    k = carrier - x.rounder
    if shifted:
        k = k - 0.5
    for part in x.table("pi"):
        x = k.fma(-part * 2 / steps, x)
    return x, carrier.bits()


def _turns(size: Num) -> tuple[Num, Num]:
    """The fraction of size / (2 pi) in two words, by Payne and Hanek's method.

    The digits of 1 / (2 pi) that would give whole turns are skipped, and the next three words are multiplied.
    """
    width, mantissa = size.width, size.mantissa
    bits = size.max(HUGE).bits()
    digits = (bits & ((1 << mantissa) - 1)) | (1 << mantissa)
    position = bits.lshr(mantissa) + (width - size.bias - mantissa)
    index = position.lshr(width.bit_length() - 1).resize(I32.bits)
    table = tuple(bits.dtype.wrap(int(word)) for word in size.table("turns_per_radian"))
    words = [(index + k).apply("lookup", dtype=bits.dtype, table=table) for k in range(4)]
    first, second, third = ((words[k] << position) | words[k + 1].lshr(1).lshr(~position) for k in range(3))
    middle = digits * second
    low = middle + digits.apply("umulhi", third)
    high = digits * first + digits.apply("umulhi", second)
    return where(middle.unsigned_above(low), high + 1, high), low


def _reduce_huge(size: Num, steps: int, shifted: bool = False) -> tuple[Num, Num]:
    """As `_reduce`, for any size from HUGE up."""
    width = size.width
    high, low = _turns(size)
    step = width - (steps.bit_length() - 1)
    if shifted:
        high = high + (1 << step - 1)
    k = (high + (1 << step - 1)).lshr(step)
    high = high - (k << step)
    sign = high >> width - 1
    high, low = high ^ sign, low ^ sign
    head = high & -(1 << width - size.mantissa)  # short enough to be a float exactly
    tail = low.lshr(1).to_float().fma(2.0 ** (1 - width), (high - head).to_float())
    pi, pi_low = (part * 2.0 ** (1 - width) for part in size.table("pi")[:2])
    r = head.to_float().fma(pi, head.to_float().fma(pi_low, tail * pi))
    return size.fma(0, flip_sign(r, sign)), k  # NaN for infinity


def _sine_of(size: Num, shifted: bool) -> Num:
    """sin(size), or sin(size + pi / 2)."""

    def signed(r: Num, k: Num) -> Num:
        return (r.bits() ^ (k << r.width - 1)).as_float()

    near, far = signed(*_reduce(size, 2, shifted)), signed(*_reduce_huge(size, 2, shifted))
    return _sine(where(size > HUGE, far, near, rare=True))


def _sine(r: Num) -> Num:
    """Rounding could take it past 1. On the negative side, `umin` of the bits stops that and keeps a NaN."""
    value = r.copysign(r.const(-1)).odd_polynomial("sin")
    return value.bits().apply("umin", r.bits_of(-1)).as_float().copysign(r)


def sin(x: Num) -> Num:
    return flip_sign(_sine_of(abs(x), shifted=False), x)


def cos(x: Num) -> Num:
    return _sine_of(abs(x), shifted=True)


def tan(x: Num) -> Num:
    def tangent(r: Num, k: Num) -> Num:
        value = r.odd_polynomial("tan")
        return where((k & 1).ne(0), -reciprocal(value), value)

    size = abs(x)
    return flip_sign(where(size > HUGE, tangent(*_reduce_huge(size, 4)), tangent(*_reduce(size, 4)), rare=True), x)


def _sine_of_half_turns(r: Num) -> Num:
    pi, pi_low = r.table("pi")[:2]
    return _sine(r.fma(pi, r * pi_low))


def _within_one(size: Num) -> Num:
    """size less the nearest even integer, exactly."""
    return rint(size * 0.5).fma(-2, size)


def sinpi(x: Num) -> Num:
    r = _within_one(abs(x))
    return flip_sign(_sine_of_half_turns(abs(r).min(1 - abs(r)).copysign(r)) + 0, x)


def cospi(x: Num) -> Num:
    return _sine_of_half_turns(0.5 - abs(_within_one(abs(x))))


def _from_pi(fraction: float, angle: Num) -> Num:
    """fraction * pi - angle, where the fraction is a power of two."""
    pi = Pair.constant(angle, "pi")
    return pi.high * fraction - (angle - pi.low * fraction)


def _arcsine_parts(x: Num) -> tuple[Num, Num]:
    """Whether |x| > 1/2, and asin(|x|) if it isn't, or acos(|x|) / 2 if it is."""
    size = abs(x)
    outer = size > 0.5
    square = where(outer, (1 - size) * 0.5, size * size)
    root = where(outer, sqrt(square), size)
    return outer, (square.polynomial("asin") * square).fma(root, root)


def asin(x: Num) -> Num:
    outer, angle = _arcsine_parts(x)
    return where(outer, _from_pi(0.5, angle * 2), angle).copysign(x)


def acos(x: Num) -> Num:
    outer, angle = _arcsine_parts(x)
    return where(outer, where(x < 0, _from_pi(1, angle * 2), angle * 2), _from_pi(0.5, angle.copysign(x)))


def _arctangent(ratio: Num, inverted: Num) -> Num:
    angle = ratio.odd_polynomial("atan")
    return where(inverted, _from_pi(0.5, angle), angle)


def atan(x: Num) -> Num:
    size = abs(x)
    return _arctangent(size.min(reciprocal(size)), size > 1).copysign(x)


def atan2(y: Num, x: Num) -> Num:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = quotient(where(steep, run, rise), where(steep, rise, run))
    angle = _arctangent(where(rise.eq(run), where(run.eq(0), run, 1), ratio), steep)  # 0 / 0 and inf / inf too
    return where(x.bits() < 0, _from_pi(1, angle), angle).copysign(y)
