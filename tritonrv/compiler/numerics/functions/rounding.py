"""The functions whose result is exact: rounding to integers, remainders, exponents and neighbours."""

import math
from collections.abc import Callable

from tritonrv.compiler.ir.types import I32, I64, Type
from tritonrv.compiler.numerics.functions.division import finite_quotient
from tritonrv.compiler.numerics.number import Num, flip_sign, power_of_two, where

# `ilogb` gives these for an infinity, and for zero or NaN.
_I32_MAX = 2**31 - 1
_I32_MIN = -(2**31)


def _nearest(magnitude: Num) -> Num:
    """The nearest integer to a float that is not negative. A tie goes to the even one."""
    integers_from = 2.0**magnitude.mantissa_bits  # Every float from here up is an integer, so adding this rounds.
    return where(magnitude < integers_from, (magnitude + integers_from) - integers_from, magnitude)


def _floor_from_nearest(nearest: Num, x: Num) -> Num:
    return where(nearest > x, nearest - 1, nearest)


def rint(x: Num) -> Num:
    return _nearest(abs(x)).copysign(x)


def floor(x: Num) -> Num:
    return _floor_from_nearest(rint(x), x)


def ceil(x: Num) -> Num:
    return -floor(-x)


def trunc(x: Num) -> Num:
    magnitude = abs(x)
    return _floor_from_nearest(_nearest(magnitude), magnitude).copysign(x)


def round_half_away(x: Num) -> Num:
    magnitude = abs(x)
    nearest = _nearest(magnitude)
    is_tie_rounded_down = (magnitude - nearest).eq(0.5)
    return where(is_tie_rounded_down, nearest + 1, nearest).copysign(x)


def llrint(x: Num) -> Num:
    return x.apply("fptosi", dtype=I64, rounding="rne")


def _largest_quotient(x: Num) -> float:
    """Below this, a computed quotient rounds to within 1 of the true one, and `Num.rounder` can round it."""
    return 2.0 ** (x.mantissa_bits - 2)


def _reduce_once(a: Num, b: Num) -> Num:
    """a mod b for a >= 0, provided that a / b is under `_largest_quotient`."""
    nearest_quotient = (finite_quotient(a, b) + a.rounder) - a.rounder
    rest = (-nearest_quotient).fma(b, a)
    return where(rest < 0, rest + b, rest)


def _while_loop(state: list[Num], test: Callable[..., Num], step: Callable[..., list[Num]]) -> list[Num]:
    """Builds a loop over scalars that does `while test(*state): state = step(*state)`, and returns the last state."""
    builder, types = state[0].builder, [item.value.type for item in state]
    with builder.region(*types) as before:
        before.yields = [test(*(Num(builder, arg) for arg in before.args)).value, *before.args]
    with builder.region(*types) as body:
        body.yields = [item.value for item in step(*(Num(builder, arg) for arg in body.args))]
    loop = builder.emit("while", [item.value for item in state], types, [before, body])
    return [Num(builder, result) for result in loop.results]


def _long_division(a: Num, b: Num) -> Num:
    """a mod b for any magnitudes. It loops, so it works on one element at a time.

    It scales b by powers of two until that is within reach of a. It then reduces a by each scaled b on the way back.
    """
    builder, radix = a.builder, _largest_quotient(a)
    is_defined = (a < math.inf) & (b > 0)
    is_finite = is_defined & (b < math.inf)
    # The other elements compute 0 mod 1, so that their loops end.
    operands = [where(is_finite, a, 0).value, where(is_finite, b, 1).value]
    with builder.region(Type(a.dtype), Type(a.dtype)) as region:
        dividend, divisor = (Num(builder, arg) for arg in region.args)
        (scaled,) = _while_loop(
            [divisor],
            test=lambda scaled: scaled * radix <= dividend,
            step=lambda scaled: [scaled * radix],
        )
        rest, _ = _while_loop(
            [dividend, scaled],
            test=lambda _, scaled: scaled >= divisor,
            step=lambda rest, scaled: [_reduce_once(rest, scaled), scaled * (1 / radix)],
        )
        region.yields = [rest.value]
    reduced = Num(builder, builder.emit("map", operands, [Type(a.dtype, is_finite.value.shape)], [region]).result)
    return where(is_finite, reduced, where(is_defined, a, math.nan))


def _modulo(a: Num, b: Num) -> Num:
    """a mod b, where neither is negative. One step is enough unless the quotient is huge, or b is tiny or infinite."""
    limit = _largest_quotient(a)
    is_usual = (a < b * limit) & (b > b.tiny * limit) & (b < math.inf)
    return where(~is_usual, _long_division(a, b), _reduce_once(a, b), rare=True)


def fmod(x: Num, y: Num) -> Num:
    return _modulo(abs(x), abs(y)).copysign(x)


def remainder(x: Num, y: Num) -> Num:
    """IEEE's remainder, whose quotient is rounded to the nearest integer, and to the even one in a tie.

    Reducing modulo 2 y first takes off an even quotient. What is left of the quotient then rounds to 0, 1 or 2.
    """
    divisor = abs(y)
    rest = _modulo(abs(x), divisor * 2)
    after_one = rest - divisor
    at_least_one = rest * 2 > divisor
    is_two = after_one * 2 >= divisor
    return flip_sign(where(at_least_one, where(is_two, after_one - divisor, after_one), rest), x)


def normalised_bits(x: Num) -> Num:
    """The bits of x > 0, as if the exponent had no lower limit. A subnormal gets an exponent field of zero or less."""
    is_subnormal = x < x.tiny
    shift = x.mantissa_bits  # Scaling by 2^shift makes every subnormal normal. The exponent field then undoes that.
    normalised = (x * 2.0**shift).bits() - (shift << x.mantissa_bits)
    return where(is_subnormal, normalised, x.bits())


def _binary_exponent(x: Num) -> Num:
    return (normalised_bits(abs(x)) >> x.mantissa_bits) - x.bias


def ilogb(x: Num) -> Num:
    exponent = _binary_exponent(x).resize(I32.bits)
    return where(abs(x) > 0, where(abs(x) < math.inf, exponent, _I32_MAX), _I32_MIN)


def logb(x: Num) -> Num:
    return where(x.eq(0), -math.inf, where(abs(x) < math.inf, _binary_exponent(x).to_float(), abs(x)))


def ldexp(x: Num, n: Num) -> Num:
    """x * 2^n. Three normal powers of two cover every n. The largest step comes last, so that only it can round."""
    n = n.resize(x.width)
    steps = []
    for _ in range(3):
        step = n.max(1 - x.bias).min(x.bias)
        steps.append(step)
        n = n - step
    for step in reversed(steps):
        x = x * power_of_two(step)
    return x


def nextafter(x: Num, y: Num) -> Num:
    """The neighbour of x in the direction of y, in any float format. Neighbouring floats have neighbouring bits."""
    bits = x.bits()
    away_from_zero = (x < y) ^ (x < 0)
    stepped = where(away_from_zero, bits + 1, bits - 1)
    is_zero = x.eq(0)
    smallest_towards_y = (y.bits() & x.sign_bit) | 1
    neighbour = where(is_zero, smallest_towards_y, stepped).bitcast(x.dtype)
    return where(x.eq(y), y, where(x.ne(x) | y.ne(y), math.nan, neighbour))
