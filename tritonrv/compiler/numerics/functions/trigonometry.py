"""The circular functions and their inverses.

sin, cos and tan write the angle as k steps plus a small angle r, and evaluate a polynomial in r. A step is pi for sin
and cos, and pi / 2 for tan. Only the lowest bit of k matters. `_reduce` finds k and r for ordinary angles. Huge angles
take a rare branch through `_reduce_huge`, which works in fixed point and can be skipped on a first reading.
"""

import math
from collections.abc import Callable
from itertools import pairwise

from tritonrv.compiler.ir.types import I32
from tritonrv.compiler.numerics.functions.division import quotient, reciprocal, sqrt
from tritonrv.compiler.numerics.functions.pair import Pair
from tritonrv.compiler.numerics.functions.rounding import rint
from tritonrv.compiler.numerics.number import Num, flip_sign, where

_HUGE = 2.0**17  # For angles up to this, three floats hold enough digits of pi.


def _reduce(x: Num, steps_per_turn: int, add_half_step: bool = False) -> tuple[Num, Num]:
    """Returns r and an integer whose low bits are k, such that x (plus half a step, if asked) is k steps plus r.

    This is Cody and Waite's method: it subtracts k times each part of pi in turn.
    """
    steps = x * (steps_per_turn / (2 * math.pi))
    if add_half_step:
        steps = steps + 0.5
    rounded = steps + x.rounder
    k = rounded - x.rounder
    if add_half_step:
        k = k - 0.5
    for part_of_pi in x.table("pi"):
        x = k.fma(-part_of_pi * 2 / steps_per_turn, x)
    return x, rounded.bits()


def _fraction_of_turn(angle: Num) -> tuple[Num, Num]:
    """The fractional part of angle / (2 pi), as the high and the low word of a fixed-point number.

    This is Payne and Hanek's method. The angle is an integer significand times a power of two. That power moves the
    leading digits of 1 / (2 pi) in front of the point, where they give only whole turns. So they are skipped, and the
    significand is multiplied by the next three words.
    """
    width, mantissa_bits = angle.width, angle.mantissa_bits
    bits = angle.max(_HUGE).bits()  # This keeps the lookups in range for the lanes that have an ordinary angle.
    leading_one = 1 << mantissa_bits
    significand = (bits & (leading_one - 1)) | leading_one

    # The table starts with one word for the integer part of 1 / (2 pi), so that word is skipped as well.
    skipped_bits = bits.lshr(mantissa_bits) + (width - angle.bias - mantissa_bits)
    log2_width = width.bit_length() - 1
    skipped_words = skipped_bits.lshr(log2_width).resize(I32.bits)
    table = tuple(bits.dtype.wrap(int(word)) for word in angle.table("turns_per_radian"))
    words = [(skipped_words + k).apply("lookup", dtype=bits.dtype, table=table) for k in range(4)]

    def aligned(word: Num, following: Num) -> Num:
        # Shifts are modulo the width. The right shift by `width - s` is done as 1 and `~s`, so that s may be 0.
        return (word << skipped_bits) | following.lshr(1).lshr(~skipped_bits)

    first, second, third = (aligned(word, following) for word, following in pairwise(words))
    middle = significand * second
    low = middle + significand.apply("umulhi", third)
    high = significand * first + significand.apply("umulhi", second)
    carries = middle.unsigned_above(low)
    return where(carries, high + 1, high), low


def _reduce_huge(angle: Num, steps_per_turn: int, add_half_step: bool = False) -> tuple[Num, Num]:
    """Does what `_reduce` does, for any angle from `_HUGE` up."""
    width = angle.width
    high, low = _fraction_of_turn(angle)

    # A whole turn is 2^width units of `high`. Take off the nearest number of steps, which leaves a signed rest.
    step_bits = width - (steps_per_turn.bit_length() - 1)
    half_step = 1 << (step_bits - 1)
    if add_half_step:
        high = high + half_step
    k = (high + half_step).lshr(step_bits)
    high = high - (k << step_bits)

    # Take the magnitude of the rest. The one's complement is off by only the last bit of `low`.
    sign = high >> (width - 1)
    high, low = high ^ sign, low ^ sign

    # Convert it to two floats. The head is short enough to be exact. `low` is halved, as `to_float` is signed.
    head = high & -(1 << (width - angle.mantissa_bits))
    tail = low.lshr(1).to_float().fma(2.0 ** (1 - width), (high - head).to_float())

    # One unit of `high` is 2 pi / 2^width radians.
    unit_high, unit_low = (part * 2.0 ** (1 - width) for part in angle.table("pi")[:2])
    r = head.to_float().fma(unit_high, head.to_float().fma(unit_low, tail * unit_high))
    return angle.fma(0, flip_sign(r, sign)), k  # Adding angle * 0 makes r a NaN if the angle is not finite.


def _sine_of_magnitude(angle: Num, add_quarter_turn: bool) -> Num:
    """sin(angle) or sin(angle + pi / 2), for an angle that is not negative."""

    def reduced_by(reduce: Callable[[Num, int, bool], tuple[Num, Num]]) -> Num:
        # sin(k pi + r) is sin(r) for an even k, and sin(-r) for an odd one.
        r, k = reduce(angle, 2, add_quarter_turn)
        return (r.bits() ^ (k << (r.width - 1))).as_float()

    ordinary, huge = reduced_by(_reduce), reduced_by(_reduce_huge)
    return _sine_polynomial(where(angle > _HUGE, huge, ordinary, rare=True))


def _sine_polynomial(r: Num) -> Num:
    """sin(r), for |r| up to about pi / 2.

    Rounding could take the polynomial past 1. So it is evaluated at -|r|, where an unsigned minimum of the bits clamps
    it at -1 and, unlike `fmax`, keeps a NaN.
    """
    value = r.copysign(r.const(-1)).odd_polynomial("sin")
    return value.bits().unsigned_min(r.bits_of(-1)).as_float().copysign(r)


def sin(x: Num) -> Num:
    return flip_sign(_sine_of_magnitude(abs(x), add_quarter_turn=False), x)


def cos(x: Num) -> Num:
    return _sine_of_magnitude(abs(x), add_quarter_turn=True)


def tan(x: Num) -> Num:
    def tangent(r: Num, k: Num) -> Num:
        # tan(k pi / 2 + r) is tan(r) for an even k, and -1 / tan(r) for an odd one.
        value = r.odd_polynomial("tan")
        return where((k & 1).ne(0), -reciprocal(value), value)

    angle = abs(x)
    is_huge = angle > _HUGE
    huge = tangent(*_reduce_huge(angle, steps_per_turn=4))
    ordinary = tangent(*_reduce(angle, steps_per_turn=4))
    return flip_sign(where(is_huge, huge, ordinary, rare=True), x)


def _sine_of_half_turns(r: Num) -> Num:
    """sin(pi r), for |r| up to 1/2."""
    pi_high, pi_low = r.table("pi")[:2]
    return _sine_polynomial(r.fma(pi_high, r * pi_low))


def _minus_nearest_even(x: Num) -> Num:
    """Subtracts the nearest even integer, which is exact and leaves a number from -1 to 1."""
    return rint(x * 0.5).fma(-2, x)


def sinpi(x: Num) -> Num:
    r = _minus_nearest_even(abs(x))
    mirrored = abs(r).min(1 - abs(r)).copysign(r)  # sin(pi r) = sin(pi (1 - r))
    value = _sine_of_half_turns(mirrored) + 0  # Adding 0 turns -0 into +0, so a zero gets the sign of x.
    return flip_sign(value, x)


def cospi(x: Num) -> Num:
    return _sine_of_half_turns(0.5 - abs(_minus_nearest_even(abs(x))))


def _subtract_from_pi(fraction: float, angle: Num) -> Num:
    """fraction * pi - angle, with pi in twice the precision. The fraction must be a power of two."""
    pi = Pair.constant(angle, "pi")
    return pi.high * fraction - (angle - pi.low * fraction)


def _arcsine_parts(x: Num) -> tuple[Num, Num]:
    """Returns whether |x| > 1/2, and an angle. That is acos(|x|) / 2 where it is, and asin(|x|) elsewhere.

    One polynomial serves both, as acos(x) / 2 = asin(sqrt((1 - x) / 2)).
    """
    magnitude = abs(x)
    is_outer = magnitude > 0.5
    square = where(is_outer, (1 - magnitude) * 0.5, magnitude * magnitude)
    sine = where(is_outer, sqrt(square), magnitude)
    return is_outer, (square.polynomial("asin") * square).fma(sine, sine)


def asin(x: Num) -> Num:
    is_outer, angle = _arcsine_parts(x)
    return where(is_outer, _subtract_from_pi(0.5, angle * 2), angle).copysign(x)


def acos(x: Num) -> Num:
    is_outer, angle = _arcsine_parts(x)
    outer = where(x < 0, _subtract_from_pi(1, angle * 2), angle * 2)
    inner = _subtract_from_pi(0.5, angle.copysign(x))
    return where(is_outer, outer, inner)


def _arctangent(ratio: Num, inverted: Num) -> Num:
    """atan(ratio) for a ratio from 0 to 1, or atan(1 / ratio) where `inverted` holds."""
    angle = ratio.odd_polynomial("atan")
    return where(inverted, _subtract_from_pi(0.5, angle), angle)


def atan(x: Num) -> Num:
    magnitude = abs(x)
    return _arctangent(magnitude.min(reciprocal(magnitude)), inverted=magnitude > 1).copysign(x)


def atan2(y: Num, x: Num) -> Num:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = quotient(where(is_steep, run, rise), where(is_steep, rise, run))
    ratio = where(rise.eq(run), where(run.eq(0), run, 1), ratio)  # This makes 0 / 0 give 0, and inf / inf give 1.
    angle = _arctangent(ratio, inverted=is_steep)
    return where(x.bits() < 0, _subtract_from_pi(1, angle), angle).copysign(y)
