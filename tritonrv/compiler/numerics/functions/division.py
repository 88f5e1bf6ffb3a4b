"""Quotients and square roots.

On f32 tiles these refine a 7-bit estimate, which costs a fifth as much as `vfdiv` or `vfsqrt`. Scalars and f64 use the
divide and square root instructions. There are three ways to divide:

    finite_quotient    is exact whenever the quotient is representable, but is only for ordinary operands
    quotient           adds a rare branch for infinities, NaNs and zeros
    divide             is the user's `/`, and may multiply by a reciprocal instead
"""

import math

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import F32, Type
from tritonrv.compiler.numerics.number import Num, where


def _has_estimates(x: Num) -> bool:
    return x.dtype is F32 and bool(x.value.shape)


def reciprocal(divisor: Num) -> Num:
    if not _has_estimates(divisor):
        return divisor.const(1).apply("fdiv", divisor)
    estimate = divisor.apply("frec7")
    # With e as the error, 1 / divisor = estimate * (1 + e + e^2 + e^3 + ...). The cube is what makes 1 / 1 exact.
    error = (-divisor).fma(estimate, 1)
    square = error * error
    series = square.fma(error, square) + error
    # An estimate of zero or infinity is already right, but its series is NaN. `min` replaces that NaN by 1.
    return estimate.fma(series.min(1), estimate)


def _rough_and_fine_quotient(x: Num, divisor: Num) -> tuple[Num, Num]:
    """The quotient to at least 14 bits, and to 28 bits before its rounding."""
    if _has_estimates(divisor):
        estimate = divisor.apply("frec7")
        inverse = estimate.fma(1 - divisor * estimate, estimate)  # one Newton step
    else:
        inverse = reciprocal(divisor)
    rough = x * inverse
    residual = (-divisor).fma(rough, x)
    return rough, residual.fma(inverse, rough)


def finite_quotient(x: Num, divisor: Num) -> Num:
    """x / divisor. It may be NaN if an operand is infinite or the divisor is zero, and a zero may lose its sign."""
    if not _has_estimates(divisor):
        return x.apply("fdiv", divisor)
    _, fine = _rough_and_fine_quotient(x, divisor)
    return fine


def quotient(x: Num, divisor: Num) -> Num:
    """x / divisor for any operands. Wherever refining gives NaN, the divide instruction has the last word."""
    if not _has_estimates(divisor) and not _has_estimates(x):
        return x.apply("fdiv", divisor)
    rough, fine = _rough_and_fine_quotient(x, divisor)
    return where(fine.ne(fine), x.apply("fdiv", divisor), fine.copysign(rough), rare=True)


def divide(x: Num, divisor: Num) -> Num:
    """The `/` operator. Elements that share a divisor share its reciprocal."""
    constant = float(divisor.value.constant or 0)
    has_normal_reciprocal = divisor.tiny <= abs(constant) <= 1 / divisor.tiny
    is_power_of_two = abs(math.frexp(constant)[0]) == 0.5
    if has_normal_reciprocal and (is_power_of_two or _has_estimates(x)):
        return x * (1 / constant)
    if x.value.constant == 1:
        return reciprocal(divisor)

    broadcast = divisor.value.defined_by(ops.Broadcast)
    distinct = Num(divisor.builder, broadcast.source) if broadcast else divisor
    result_type = Type(divisor.dtype, x.value.shape or divisor.value.shape)
    if divisor.dtype is not F32 or distinct.value.type.elements == result_type.elements:
        return quotient(x, divisor)

    def like_divisor(value: Num) -> Num:
        return Num(divisor.builder, divisor.builder.broadcast(value.value, divisor.value.shape))

    inverse = reciprocal(distinct)
    # The reciprocal of a huge divisor is subnormal and has lost bits. That of a subnormal one may be infinite.
    is_huge = abs(distinct) > 1 / divisor.tiny
    is_subnormal = (abs(distinct) < divisor.tiny) & distinct.ne(0)
    return where(like_divisor(is_huge | is_subnormal), x.apply("fdiv", divisor), x * like_divisor(inverse), rare=True)


def sqrt(x: Num) -> Num:
    """One step of Goldschmidt's iteration refines sqrt(x) and 0.5 / sqrt(x) together. A Newton step follows."""
    if not _has_estimates(x):
        return x.apply("fsqrt")
    estimate = x.apply("frsqrt7")
    root, half_inverse = x * estimate, estimate * 0.5
    is_own_root = half_inverse.eq(estimate)  # The estimate is infinite or zero, so x is zero or infinite.
    step = 1.5 - root * half_inverse
    root, half_inverse = root * step, half_inverse * step
    residual = (-root).fma(root, x)
    return where(is_own_root, x, residual.fma(half_inverse, root))


def rsqrt(x: Num) -> Num:
    if not _has_estimates(x):
        return reciprocal(x.apply("fsqrt"))
    estimate = x.apply("frsqrt7")
    error = (-(x * estimate)).fma(estimate, 1)
    # This is the binomial series of (1 - error)^-0.5, less 1. `min` replaces a NaN, as in `reciprocal`.
    series = error.polynomial([1 / 2, 3 / 8, 5 / 16]) * error
    return estimate.fma(series.min(1), estimate)


def _scaled_square_sum(x: Num, y: Num) -> tuple[Num, Num]:
    """Returns (s x)^2 + (s y)^2 and s, where s is a power of two that keeps the squares in range."""
    larger = abs(x).max(abs(y))
    # Between 1 / limit and limit a square is safe. The factor brings any other float to where its square is normal.
    limit, factor = 2.0 ** (x.bias // 3), 2.0 ** (x.bias * 3 // 4)
    scale = where(larger > limit, 1 / factor, where(larger < 1 / limit, factor, x.const(1)))
    x, y = x * scale, y * scale
    return where(larger.eq(math.inf), math.inf, x.fma(x, y * y)), scale


def hypot(x: Num, y: Num) -> Num:
    total, scale = _scaled_square_sum(x, y)
    root = sqrt(total)
    inverse_scale = (2 * x.bits_of(1) - scale.bits()).as_float()  # This negates the exponent.
    return root * inverse_scale


def rhypot(x: Num, y: Num) -> Num:
    total, scale = _scaled_square_sum(x, y)
    return rsqrt(total) * scale
