"""Write tritonrv/compiler/numerics/coefficients.py: `python scripts/make_coefficients.py`.

Each polynomial is a weighted minimax fit (Lawson's algorithm). Its coefficients are rounded one at a time from the
lowest, and the higher ones make up for each rounding. The error printed is the fit's own, in units of 2^-precision.

`FITS` and `CONSTANTS` say what each table holds. To add a polynomial, you need only those and `Fit`.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.prec = 320
OUTPUT = Path(__file__).parent.parent / "tritonrv/compiler/numerics/coefficients.py"
PRECISION = {32: 24, 64: 53}  # the significant bits of each float width
NODES = 160  # the Chebyshev nodes at which a fit is measured
LAWSON_STEPS = 60
LEAST_EMPHASIS = 1e-3  # A node whose emphasis reached 0 could never get it back.
Curve = Callable[[mp.mpf], mp.mpf]


@dataclass
class Fit:
    """Asks for a polynomial P(v) that approximates curve(v) on [low, high].

    An error in P is multiplied by `weight(v, curve(v))`. The default makes it a relative error.
    """

    curve: Curve
    low: float
    high: float
    terms: tuple[int, int]  # for f32 and f64
    weight: Callable[[mp.mpf, mp.mpf], mp.mpf] = lambda _, p: 1 / p


def rounded(value: mp.mpf, bits: int) -> mp.mpf:
    with mp.workprec(PRECISION[bits]):
        return +value


def split(value: mp.mpf, bits: int, parts: int) -> list[float]:
    """Writes a constant as a sum of floats, each of which holds what the ones before it left over."""
    head = rounded(value, bits)
    return [float(head), *(split(value - head, bits, parts - 1) if parts > 1 else [])]


def least_squares(columns: list[list[mp.mpf]], goal: list[mp.mpf], round_coefficient: Curve) -> list[mp.mpf]:
    """Solves the normal equations by elimination from the highest power down.

    Substitution then starts at the lowest power, so each coefficient is found with the lower ones already rounded.
    """
    rows = [[mp.fdot(a, b) for b in [*columns, goal]] for a in columns]
    for k in reversed(range(len(rows))):
        for i in range(k):
            factor = rows[i][k] / rows[k][k]
            rows[i] = [a - factor * b for a, b in zip(rows[i], rows[k], strict=True)]
    found: list[mp.mpf] = []
    for k, row in enumerate(rows):
        found.append(round_coefficient((row[-1] - mp.fdot(row[:k], found)) / row[k]))
    return found


def minimax(fit: Fit, bits: int) -> tuple[list[float], float]:
    """Returns the coefficients and the largest error.

    Lawson's algorithm repeats a least-squares fit, each time with more emphasis on the nodes whose error was large.
    """
    terms = fit.terms[1] if bits == 64 else fit.terms[0]
    nodes = np.cos(np.pi * (np.arange(NODES) + 0.5) / NODES)  # on [-1, 1]
    points = [mp.mpf(fit.low + (fit.high - fit.low) * (node + 1) / 2) for node in nodes]
    values = [fit.curve(v) for v in points]
    weights = [abs(fit.weight(v, p)) for v, p in zip(points, values, strict=True)]

    def solve(emphasis: np.ndarray, round_coefficient: Curve) -> tuple[list[mp.mpf], np.ndarray]:
        scales = [w * float(e) for w, e in zip(weights, emphasis, strict=True)]
        columns = [[s * v**k for s, v in zip(scales, points, strict=True)] for k in range(terms)]
        found = least_squares(columns, [s * p for s, p in zip(scales, values, strict=True)], round_coefficient)
        errors = [w * (mp.polyval(found[::-1], v) - p) for w, v, p in zip(weights, points, values, strict=True)]
        return found, np.array(errors, float)

    # The residual of a first fit is small, so doubles are enough to find where the emphasis belongs.
    emphasis = np.ones(NODES)
    _, residual = solve(emphasis, lambda c: c)
    weighted_chebyshev = np.polynomial.chebyshev.chebvander(nodes, terms - 1) * np.array(weights, float)[:, None]
    basis, _ = np.linalg.qr(weighted_chebyshev)
    for _ in range(LAWSON_STEPS):
        correction = np.linalg.lstsq(basis * emphasis[:, None], residual * emphasis)[0]
        emphasis *= np.sqrt(abs(residual - basis @ correction))
        emphasis = np.maximum(emphasis / emphasis.max(), LEAST_EMPHASIS)
    found, errors = solve(np.round(emphasis, 3), lambda c: rounded(c, bits))
    return [float(c) for c in found], abs(errors).max() * 2.0 ** PRECISION[bits]


def odd_tail(function: Curve, reach: float, terms: tuple[int, int]) -> Fit:
    """Fits the P in function(x) = x + x^3 P(x^2), for |x| up to `reach`."""
    return Fit(lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, reach**2, terms, lambda z, p: z / (1 + z * p))


def erfcx(x: mp.mpf) -> mp.mpf:
    return mp.erfc(x) * mp.exp(x * x)


def scaled_erfcx(q: mp.mpf) -> mp.mpf:
    """erfcx(x) (1 + 2 x) - 1, at q = (x - 3) / (x + 3)."""
    x = 3 * (1 + q) / (1 - q)
    return erfcx(x) * (1 + 2 * x) - 1


@cache
def erfinv_at(w: mp.mpf) -> tuple[mp.mpf, mp.mpf]:
    """Returns the y with w = -log(1 - y^2), and erfinv(y), which it finds by Newton's method."""
    with mp.workprec(100):
        y = mp.sqrt(-mp.expm1(-w))
        x = mp.sqrt(w)
        for _ in range(7):
            scaled = erfcx(x)
            x += (mp.log(scaled * (1 + y)) + w - x * x) * scaled * mp.sqrt(mp.pi) / 2
        return y, x


def stirling_tail(z: mp.mpf) -> mp.mpf:
    """x times what Stirling's formula lacks of lgamma(x), at z = 1 / x^2."""
    x = 1 / mp.sqrt(z)
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def bessel_fits(n: int) -> dict[str, Fit]:
    """The fits for the Bessel functions of order n.

    Up to x = 4:    J(x) = x^n P(x^2 - 4), and Y(x) = x^n P(x^2 - 4) + 2 / pi * (log(x) J(x) - n / x)
    From there:     J(x) + i Y(x) = (P(1 / x^2) + i Q(1 / x^2) / x) sqrt(2 / x) exp(i (x - (2 n + 1) pi / 4))
    Up to x = 8:    I(x) = x^n P(x^2)
    From there:     I(x) = P(1 / x - 0.0625) exp(x) / sqrt(x)
    """

    @cache
    def hankel(z: mp.mpf) -> mp.mpc:
        with mp.workprec(100):
            x = 1 / mp.sqrt(z)
            wave = mp.mpc(mp.besselj(n, x), mp.bessely(n, x))
            return wave * mp.sqrt(x / 2) * mp.expj((2 * n + 1) * mp.pi / 4 - x)

    def regular_y(x: mp.mpf) -> mp.mpf:
        with mp.workprec(140):
            return (mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)) / x**n

    def scaled_i(x: mp.mpf) -> mp.mpf:
        return mp.besseli(n, x) * mp.sqrt(x) / mp.exp(x)

    def absolute(*_: mp.mpf) -> mp.mpf:
        return mp.mpf(1)

    return {
        f"j{n}": Fit(lambda v: mp.besselj(n, mp.sqrt(v + 4)) / mp.sqrt(v + 4) ** n, -4, 12, (8, 12), absolute),
        f"y{n}": Fit(lambda v: regular_y(mp.sqrt(v + 4)), -4, 12, (8, 13), absolute),
        f"hankel{n}_real": Fit(lambda z: hankel(z).real, 0, 1 / 16, (5, 18)),
        f"hankel{n}_imaginary": Fit(lambda z: hankel(z).imag / mp.sqrt(z), 0, 1 / 16, (5, 18), lambda z, _: mp.sqrt(z)),
        f"i{n}": Fit(lambda z: mp.besseli(n, mp.sqrt(z)) / mp.sqrt(z) ** n, 0, 64, (10, 15)),
        f"i{n}_far": Fit(lambda v: scaled_i(1 / (v + 0.0625)), -0.0615, 0.0625, (6, 22)),
    }


HALF_LN2 = 0.3467  # a little over ln(2) / 2, as the reduction of exp's argument is not exact
FITS = {
    # exp(r) = 1 + r P(r)
    "exp": Fit(lambda r: mp.expm1(r) / r, -HALF_LN2, HALF_LN2, (5, 11), lambda r, _: r / mp.exp(r)),
    # 2^f = 1 + f P(f), with the error measured against 2^f, and against 2^f - 1
    "exp2": Fit(lambda f: (2**f - 1) / f, -0.5, 0.5, (5, 11), lambda f, _: f / 2**f),
    "exp2m1": Fit(lambda f: (2**f - 1) / f, -0.5, 0.5, (6, 12)),
    # exp(r) = 1 + r + r^2 P(r)
    "expm1": Fit(lambda r: (mp.expm1(r) - r) / r**2, -HALF_LN2, HALF_LN2, (6, 11), lambda r, _: r * r / mp.expm1(r)),
    # log(1 + f) = f + f^2 P(f)
    "log": Fit(lambda f: (mp.log1p(f) - f) / f**2, -0.293, 0.4143, (8, 20), lambda f, _: f * f / mp.log1p(f)),
    # 2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2); pow magnifies its error by up to 2^10
    "atanh": Fit(
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        0,
        0.0295,
        (3, 7),
        lambda z, _: 512 * z * z,
    ),
    "sin": odd_tail(mp.sin, 1.59, (4, 8)),
    "tan": odd_tail(mp.tan, 0.8, (7, 15)),
    "asin": odd_tail(mp.asin, 0.5, (5, 12)),
    "atan": odd_tail(mp.atan, 1, (8, 20)),
    # erfc(x) = 2^(x P(x)), up to where erf(x) rounds to 1
    "erf": {
        bits: Fit(lambda x: mp.log(mp.erfc(x), 2) / x, 0, high, (8, 24), lambda x, _: x * mp.erfc(x) / mp.erf(x))
        for bits, high in ((32, 4), (64, 6))
    },
    # erfcx(x) (1 + 2 x) = 1 + P((x - 3) / (x + 3))
    "erfcx": Fit(scaled_erfcx, -1, 1, (12, 25), lambda _, p: 1 / (1 + p)),
    # With w = -log(1 - y^2): erfinv(y) = y P(w - 3) up to w = 6, and sqrt(w) P(w^-0.25 - 0.4375) from there
    "erfinv": Fit(lambda v: erfinv_at(v + 3)[1] / erfinv_at(v + 3)[0], -3, 3, (11, 25)),
    "erfinv_tail": Fit(lambda v: erfinv_at((v + 0.4375) ** -4)[1] * (v + 0.4375) ** 2, -0.247, 0.202, (11, 39)),
    # lgamma(x) = (x - 1) (x - 2) P(x - 1.875) on [0.75, 3], and Stirling's formula plus P(1 / x^2) / x from there
    "lgamma": Fit(lambda v: mp.loggamma(v + 1.875) / ((v + 0.875) * (v - 0.125)), -1.125, 1.125, (15, 33)),
    "stirling": Fit(stirling_tail, 0, 1 / 9, (4, 12), lambda z, _: mp.sqrt(z)),
    **bessel_fits(0),
    **bessel_fits(1),
}
# Each constant is written as a sum of this many floats, each far smaller than the one before.
CONSTANTS = {
    "pi": (+mp.pi, 3),
    "ln2": (mp.log(2), 2),
    "ln10": (mp.log(10), 2),
    "two_thirds": (mp.mpf(2) / 3, 2),
    "stirling_constant": ((mp.log(2 * mp.pi) - 1) / 2, 2),
}


def turns_per_radian(bits: int) -> list[int]:
    """The words of 1 / (2 pi) from its integer part on, as far as the largest exponent reaches."""
    largest_exponent = {32: 128, 64: 1024}[bits]
    words = largest_exponent // bits + 5  # with room for the integer part, and for the four that a reduction reads
    with mp.workprec(bits * (words + 1)):
        return [int(mp.ldexp(1 / (2 * mp.pi), bits * k)) % 2**bits for k in range(words)]


def entry(name: str, numbers: list[str]) -> str:
    text = f'"{name}": ({", ".join(numbers)}),'
    return textwrap.fill(text, 120, initial_indent=" " * 8, subsequent_indent=" " * 12, break_on_hyphens=False)


def main() -> None:
    lines = ['"""Written by scripts/make_coefficients.py, which says what each table is. Lowest powers come first."""']
    lines += ["", "# fmt: off", "TABLES: dict[int, dict[str, tuple[float, ...]]] = {"]
    for bits in PRECISION:
        lines.append(f"    {bits}: {{")
        for name, (value, parts) in CONSTANTS.items():
            lines.append(entry(name, [repr(part) for part in split(value, bits, parts)]))
        lines.append(entry("turns_per_radian", [hex(word) for word in turns_per_radian(bits)]))
        for name, fit in FITS.items():
            found, error = minimax(fit[bits] if isinstance(fit, dict) else fit, bits)
            print(f"f{bits} {name:18} {len(found):2} terms, error {error:.2f}")
            lines.append(entry(name, [str(np.float32(c)) if bits == 32 else repr(c) for c in found]))
        lines.append("    },")
    OUTPUT.write_text("\n".join([*lines, "}", ""]))


if __name__ == "__main__":
    main()
