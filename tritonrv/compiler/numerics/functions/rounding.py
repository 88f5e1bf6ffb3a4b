"""The functions whose result is exact: rounding to integers, remainders, exponents and neighbours."""

import math
from collections.abc import Callable

from tritonrv.compiler.ir.types import I32, I64, Type
from tritonrv.compiler.numerics.functions.division import finite_quotient
from tritonrv.compiler.numerics.number import Num, flip_sign, power_of_two, where


def _nearest(size: Num) -> Num:
    """The nearest integer to a float that is not negative."""
    whole = 2.0**size.mantissa  # from here up, every float is an integer
    return where(size < whole, (size + whole) - whole, size)


def _down(nearest: Num, x: Num) -> Num:
    return where(nearest > x, nearest - 1, nearest)


def rint(x: Num) -> Num:
    return _nearest(abs(x)).copysign(x)


def floor(x: Num) -> Num:
    return _down(rint(x), x)


def ceil(x: Num) -> Num:
    return -floor(-x)


def trunc(x: Num) -> Num:
    size = abs(x)
    return _down(_nearest(size), size).copysign(x)


def round_half_away(x: Num) -> Num:
    size = abs(x)
    nearest = _nearest(size)
    return where((size - nearest).eq(0.5), nearest + 1, nearest).copysign(x)


def llrint(x: Num) -> Num:
    return x.apply("fptosi", dtype=I64, rounding="rne")


def _reduce_once(a: Num, b: Num) -> Num:
    """a mod b for a >= 0, while the quotient is under `_reach`."""
    rest = (-((finite_quotient(a, b) + a.rounder) - a.rounder)).fma(b, a)
    return where(rest < 0, rest + b, rest)


def _reach(x: Num) -> float:
    return 2.0 ** (x.mantissa - 2)


def _repeat(state: list[Num], test: Callable[..., Num], step: Callable[..., list[Num]]) -> list[Num]:
    """A `while` loop over scalars."""
    builder, types = state[0].builder, [item.value.type for item in state]
    with builder.region(*types) as before:
        before.yields = [test(*(Num(builder, arg) for arg in before.args)).value, *before.args]
    with builder.region(*types) as body:
        body.yields = [item.value for item in step(*(Num(builder, arg) for arg in body.args))]
    loop = builder.emit("while", [item.value for item in state], types, [before, body])
    return [Num(builder, result) for result in loop.results]


def _long_division(a: Num, b: Num) -> Num:
    """a mod b for any magnitudes, an element at a time: scale b up to a, then reduce on the way back down."""
    builder, reach = a.builder, _reach(a)
    valid = (a < math.inf) & (b > 0)
    proper = valid & (b < math.inf)
    operands = [where(proper, a, 0).value, where(proper, b, 1).value]
    with builder.region(Type(a.dtype), Type(a.dtype)) as region:
        top, bottom = (Num(builder, arg) for arg in region.args)
        (unit,) = _repeat([bottom], lambda unit: unit * reach <= top, lambda unit: [unit * reach])
        rest, _ = _repeat(
            [top, unit],
            lambda _, unit: unit >= bottom,
            lambda rest, unit: [_reduce_once(rest, unit), unit * (1 / reach)],
        )
        region.yields = [rest.value]
    reduced = Num(builder, builder.emit("map", operands, [Type(a.dtype, proper.value.shape)], [region]).result)
    return where(proper, reduced, where(valid, a, math.nan))


def _modulo(a: Num, b: Num) -> Num:
    usual = (a < b * _reach(a)) & (b > b.tiny * _reach(a)) & (b < math.inf)
    return where(~usual, _long_division(a, b), _reduce_once(a, b), rare=True)


def fmod(x: Num, y: Num) -> Num:
    return _modulo(abs(x), abs(y)).copysign(x)


def remainder(x: Num, y: Num) -> Num:
    """Taking the rest modulo 2 y first sends a tie to the even quotient."""
    b = abs(y)
    rest = _modulo(abs(x), b * 2)
    once = rest - b
    return flip_sign(where(rest * 2 > b, where(once * 2 >= b, once - b, once), rest), x)


def normalised_bits(x: Num) -> Num:
    """The bits of x > 0. A subnormal gets a leading one, and an exponent field of zero or less."""
    return where(x < x.tiny, (x * 2.0**x.mantissa).bits() - (x.mantissa << x.mantissa), x.bits())


def _binary_exponent(x: Num) -> Num:
    return (normalised_bits(abs(x)) >> x.mantissa) - x.bias


def ilogb(x: Num) -> Num:
    exponent = _binary_exponent(x).resize(I32.bits)
    return where(abs(x) > 0, where(abs(x) < math.inf, exponent, 2**31 - 1), -(2**31))


def logb(x: Num) -> Num:
    return where(x.eq(0), -math.inf, where(abs(x) < math.inf, _binary_exponent(x).to_float(), abs(x)))


def ldexp(x: Num, n: Num) -> Num:
    """Three steps cover every n. The largest comes last, so that only it can round."""
    n, steps = n.resize(x.width), []
    for _ in range(3):
        steps.append(n.max(1 - x.bias).min(x.bias))
        n = n - steps[-1]
    for step in reversed(steps):
        x = x * power_of_two(step)
    return x


def nextafter(x: Num, y: Num) -> Num:
    bits = x.bits()
    stepped = where((x < y) ^ (x < 0), bits + 1, bits - 1)
    moved = where(x.eq(0), (y.bits() & (1 << x.width - 1)) | 1, stepped).bitcast(x.dtype)
    return where(x.eq(y), y, where(x.ne(x) | y.ne(y), math.nan, moved))
