"""Builds the tile IR of a blocked product. Every tile here has two axes, and every position is an i64."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from tritonrv.compiler.analysis.expressions import Atom, Clamped, Expr, Opaque
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import result_dtype
from tritonrv.compiler.ir.control_builder import ControlBuilder
from tritonrv.compiler.ir.folding import fold, in_canonical_order
from tritonrv.compiler.ir.nodes import Block, Value
from tritonrv.compiler.ir.simplify import common_shape
from tritonrv.compiler.ir.types import I64, DType, Symbol, max_length
from tritonrv.compiler.numerics.number import Num
from tritonrv.errors import Location


class Computed(Atom):
    """An atom of an index expression that stands for an integer of the new code, which is a scalar or a tile."""

    def __init__(self, value: Value, low: int, high: int) -> None:
        super().__init__(low, high, frozenset())
        self.value = value


@dataclass(frozen=True)
class Span:
    """Some consecutive positions along the rows, the columns or K."""

    start: Num
    size: Num
    length: int | Symbol  # `size`, as the length of a tile's axis
    first: Expr | None = None  # `start` as an index expression, where that says more than its value does

    @property
    def stop(self) -> Num:
        return self.start + self.size

    @property
    def limit(self) -> int:
        return max_length(self.length)


class ProductBuilder(ControlBuilder):
    """It folds as it builds, and broadcasts the operands of an elementwise op to one shape."""

    def __init__(self, block: Block, loc: Location, symbols: Iterator[int] | None = None) -> None:
        super().__init__(block, loc)
        self._symbols = symbols or count()
        self._loads: dict[tuple[Block, Value, Value, Value], Value] = {}

    def apart(self) -> "ProductBuilder":
        """A builder of another block, for code that may be thrown away."""
        return ProductBuilder(Block(), self.loc, self._symbols)

    def inline(self, block: Block, replacements: Mapping[Value, Value]) -> list[Value]:
        """Copies a block's ops to here, and returns what it yields. It keeps its outer values, unless replaced."""
        new = dict(replacements)

        def copy(block: Block) -> list[Value]:
            for op in block.ops:
                regions = []
                for old in op.regions:
                    with self.region(*(arg.type for arg in old.args), conditional=isinstance(op, ops.If)) as region:
                        new.update(zip(old.args, region.args, strict=True))
                        region.yields = copy(old)
                    regions.append(region)
                self.loc, operands = op.loc, [new.get(operand, operand) for operand in op.operands]
                results = self.emit(op.name, operands, [each.type for each in op.results], regions, **op.attrs).results
                new.update(zip(op.results, results, strict=True))
            return [new.get(value, value) for value in block.yields]

        return copy(block)

    def number(self, value: Value | int) -> Num:
        return Num(self, self.i64(value) if isinstance(value, int) else value)

    def apply(self, name: str, *given: Value, dtype: DType | None = None, **attrs: Any) -> Value:
        operands = in_canonical_order(name, given)
        dtype = dtype or result_dtype(name, operands)
        folded = fold(name, operands, dtype, attrs)
        if folded is not None:
            return folded if isinstance(folded, Value) else self.const(folded, dtype)
        return super().apply(name, *self._of_one_shape(operands), dtype=dtype, **attrs)

    def integer(self, expr: Expr, dtype: DType = I64, is_exact: bool = False) -> Value:
        """Computes an expression in `Computed` atoms and the kernel's scalars. `is_exact` marks it as not wrapping."""
        marks: dict[str, Any] = {"no_wrap": True} if is_exact else {}
        total = self.const(0, dtype)
        for monomial, coefficient in sorted(expr.terms.items()):
            term = self.const(coefficient, dtype)
            for atom in monomial:
                assert isinstance(atom, (Opaque, Computed))
                factor = self.clamped(atom.value, atom) if isinstance(atom, Clamped) else atom.value
                term = self.apply("mul", term, self.resize(factor, dtype), **marks)
            total = self.apply("add", total, term, **marks)
        return total

    def clamped(self, value: Value, atom: Clamped) -> Value:
        return self.number(value).min(atom.high).max(atom.low).value

    def as_factor(self, value: Value, dtype: DType) -> Value:
        """Widen a float, or resize an integer, to a type that holds it. A tile stays a tile."""
        converted = self.apply("fext", value, dtype=dtype) if dtype.is_float else self.resize(value, dtype)
        return self.broadcast(converted, value.shape)  # Converting a constant tile folds it to a scalar.

    def shared_load(self, pointer: Value, dtype: DType, mask: Value, other: Value) -> Value:
        """A load of memory that does not change meanwhile, so that equal loads in one block are made once."""
        key = self.block, pointer, mask, other
        if key not in self._loads:
            shape = common_shape([pointer, mask, other])
            _, mask, other = self._of_one_shape([pointer, mask, other])
            self._loads[key] = self.load(self.broadcast(pointer, shape), dtype, mask, other)
        return self._loads[key]

    def span(self, start: Num, size: Num, limit: int) -> Span:
        """`size` is at most `limit`. It may be zero only if `limit` is more than one."""
        if limit == 1:
            return Span(start, self.number(1), 1)
        symbol = Symbol(next(self._symbols), limit)
        self.emit("extent", [size.value], symbol=symbol)
        return Span(start, size, symbol)

    def for_each(self, start: Num, stop: Num, body: Callable[[Num], object], step: int = 1) -> None:
        def one_iteration(counter: Value, carried: list[Value]) -> list[Value]:
            body(self.number(counter))
            return carried

        self.loop(start.value, stop.value, self.i64(step), [], one_iteration)

    def for_blocks(self, start: Num, stop: Num, length: int, body: Callable[[Span], object]) -> None:
        """Cuts an interval into spans of this length. The last one may be shorter."""
        self.for_each(start, stop, lambda at: body(self.span(at, (stop - at).min(length), length)), length)

    def when(
        self,
        condition: Num,
        then: Callable[[], object],
        otherwise: Callable[[], object] = lambda: None,
        rare: bool = False,
    ) -> None:
        """A branch that hands nothing on."""

        def side(write: Callable[[], object]) -> list[Value]:
            write()
            return []

        self.branch(condition.value, lambda: side(then), lambda: side(otherwise), rare)

    def coordinate(self, span: Span, axis: int, lowest: int = 0) -> Expr:
        """The span's positions as an index expression, for a tile that has them along this axis."""
        start = span.start.value
        plain = Computed(start, lowest, LARGEST_I64_INDEX).expr if start.constant is None else Expr.of(start.constant)
        first = span.first or plain
        if span.length == 1:
            return first
        return first + Computed(self.positions((span.length, span.length), axis), 0, span.limit - 1).expr

    def _of_one_shape(self, operands: Sequence[Value]) -> list[Value]:
        shape = common_shape(operands)
        return [self.broadcast(operand, shape) if operand.shape else operand for operand in operands]
