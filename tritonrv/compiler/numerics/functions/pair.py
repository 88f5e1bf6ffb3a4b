"""Numbers of twice the precision, held as the sum of two floats. They let f32 functions do without f64."""

from dataclasses import dataclass

from tritonrv.compiler.numerics.number import Num, where


@dataclass(frozen=True)
class Pair:
    """The number high + low, where `low` is at most a few rounding errors of `high`. It can't hold an infinity."""

    high: Num
    low: Num

    @staticmethod
    def constant(like: Num, name: str) -> "Pair":
        """A constant from the tables, in the type of `like`."""
        high, low = like.table(name)[:2]
        return Pair(like.const(high), like.const(low))

    @staticmethod
    def product(a: Num, b: Num) -> "Pair":
        """The exact product. A fused multiply-add recovers what the multiply rounded off."""
        high = a * b
        return Pair(high, a.fma(b, -high))

    @staticmethod
    def ordered_sum(large: Num, small: Num) -> "Pair":
        """Dekker's exact sum. `large` must be zero, or have the higher exponent."""
        high = large + small
        return Pair(high, (large - high) + small)

    @staticmethod
    def sum(a: Num, b: Num) -> "Pair":
        """Knuth's exact sum, for terms in any order."""
        high = a + b
        b_rounded = high - a
        a_rounded = high - b_rounded
        return Pair(high, (a - a_rounded) + (b - b_rounded))

    @staticmethod
    def where(condition: Num, a: "Pair", b: "Pair") -> "Pair":
        return Pair(where(condition, a.high, b.high), where(condition, a.low, b.low))

    def __neg__(self) -> "Pair":
        return Pair(-self.high, -self.low)

    def __add__(self, other: "Pair | Num") -> "Pair":
        if isinstance(other, Num):
            return Pair.sum(self.high, other).plus_error(self.low)
        return Pair.sum(self.high, other.high).plus_error(self.low + other.low)

    def plus_smaller(self, other: "Pair") -> "Pair":
        """A cheaper sum, for when `other` is known not to have the higher exponent."""
        return Pair.ordered_sum(self.high, other.high).plus_error(self.low + other.low)

    def __mul__(self, other: "Pair | Num") -> "Pair":
        if isinstance(other, Num):
            product = Pair.product(self.high, other)
            return Pair(product.high, self.low.fma(other, product.low))
        product = self * other.high
        return Pair(product.high, self.high.fma(other.low, product.low))

    def plus_error(self, amount: Num) -> "Pair":
        return Pair(self.high, self.low + amount)

    def rounded(self) -> Num:
        return self.high + self.low
