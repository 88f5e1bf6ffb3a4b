"""Divides a new index expression by a constant, by algebra as far as that goes.

(8 * step + 3) // 8    ->    step            (8 * step + 3) // 128    ->    step >> 4
"""

from tritonrv.compiler.analysis.expressions import ZERO, Expr
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder


def floor_divide(b: ProductBuilder, dividend: Expr, divisor: int) -> Expr:
    """The dividend must never be negative. A part of it may be, so only a shift is applied to a part."""
    if divisor == 1:
        return dividend
    if (factor := _common_factor(dividend, divisor)) > 1:
        multiples, _ = _split_multiples(dividend, factor)
        return floor_divide(b, multiples, divisor // factor)
    is_power_of_two = divisor.bit_count() == 1
    multiples, rest = _split_multiples(dividend, divisor) if is_power_of_two else (ZERO, dividend)
    number = b.number(b.integer(rest, is_exact=True))
    quotient = number >> (divisor.bit_length() - 1) if is_power_of_two else number.apply("udiv", divisor)
    low, high = rest.bounds
    return multiples + Computed(quotient.value, low // divisor, high // divisor).expr


def algebra_helps(dividend: Expr, divisor: int) -> bool:
    """Whether `floor_divide` would do any of the division at compile time."""
    multiples, _ = _split_multiples(dividend, divisor)
    return divisor.bit_count() == 1 and (multiples is not ZERO or _common_factor(dividend, divisor) > 1)


def _split_multiples(expr: Expr, factor: int) -> tuple[Expr, Expr]:
    """`multiples` and `rest`, such that the expression is `factor * multiples + rest`."""
    terms = expr.terms.items()
    multiples = Expr({atoms: number // factor for atoms, number in terms if number % factor == 0 or not atoms})
    return multiples, expr - multiples * factor


def _common_factor(dividend: Expr, divisor: int) -> int:
    """The largest f, the divisor or a power of two in it, for which the dividend is f * a + b with 0 <= b < f."""
    powers_of_two = [1 << shift for shift in reversed(range(1, (divisor & -divisor).bit_length()))]
    for factor in [divisor, *powers_of_two]:
        _, rest = _split_multiples(dividend, factor)
        low, high = rest.bounds
        if low >= 0 and high < factor:
            return factor
    return 1
