"""A tile is a function of its indices. This file says which elements each op reads to make one of its own."""

import math
from collections.abc import Callable, Iterable

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Index, Iteration, Quotient, Var
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.ops import ATOMICS, CONTROL, VIEWS
from tritonrv.compiler.ir.types import Shape, Symbol, max_length

Use = tuple[Value, Index]
ROOTS = ATOMICS | {"store", "reduce", "scan"}  # the ops that get a loop nest, and pull their producers into it


def at(value: Value, index: Index) -> Use:
    """An operand of an elementwise op: a scalar has no index."""
    return value, index if value.shape else ()


def _defined_inside(op: Op) -> list[Value]:
    blocks = [block for region in op.regions for block in region.blocks()]
    return [value for block in blocks for value in (*block.args, *(v for inner in block.ops for v in inner.results))]


def _new_variable(length: int | Symbol) -> Expr:
    if isinstance(length, Symbol):
        return Var(max_length(length), length).expr
    return Var(length).expr if length > 1 else ZERO


class TileGraph:
    """A *lazy* op runs not where it stands but wherever one of its elements is wanted."""

    def __init__(self, kernel: Kernel) -> None:
        self.within: dict[Value, frozenset[Var]] = {}  # the lazy control ops around a value, by their `inner`
        self._identities: dict[Shape, Index] = {}
        self._inner: dict[Op, Var] = {}
        self._quotients: dict[tuple[Expr, int], Quotient] = {}
        self._inputs: dict[tuple[Op, Index], list[Use]] = {}
        self._reached: dict[tuple[Use, ...], list[Use]] = {}
        self._reads_data: dict[Value, bool] = {}
        self.fallback: set[Op] = set()  # the ops that run only if a check of `overflow/` fails
        for op in kernel.body.walk():
            if op.attrs.get("fallback"):
                self.fallback.update(op.regions[0].walk())
        self._find_lazy_regions(kernel.body.walk())

    def refresh(self, changed: Op) -> None:
        """Forgets all that may be out of date after a change to one op that is in no lazy op, or to those inside it.

        A pass that changes many ops calls this, since to survey the whole kernel again for each would be quadratic.
        """
        for value in _defined_inside(changed):
            self.within.pop(value, None)
        self._find_lazy_regions(changed.walk())
        for cache in (self._inputs, self._reached, self._reads_data):
            cache.clear()

    def _find_lazy_regions(self, ops: Iterable[Op]) -> None:
        """Notes that what a lazy `for` or `if` holds is evaluated only as part of it."""
        for op in ops:
            # One that gives only scalars has no mark, but is lazy too if it stands in one that has.
            if op.name in ("for", "if") and self.is_lazy(op):
                for value in _defined_inside(op):
                    self.within[value] = self.within.get(value, frozenset()) | {self.inner(op)}

    def is_lazy(self, op: Op) -> bool:
        if not op.results or op.name in ROOTS:
            return False
        if op.results[0] in self.within:
            return True
        return bool(op.attrs.get("lazy") if op.name in CONTROL else op.results[0].shape)

    def identity(self, shape: Shape) -> Index:
        """A variable for each axis longer than one. Equal shapes get the same variables."""
        if shape not in self._identities:
            self._identities[shape] = tuple(_new_variable(length) for length in shape)
        return self._identities[shape]

    def flattened(self, shape: Shape, groups: list[list[int]]) -> Index:
        lengths = tuple(math.prod(max_length(shape[axis]) for axis in group) for group in groups)
        symbols = [first if isinstance(first := shape[group[0]], Symbol) else None for group in groups]
        return self.reshape(tuple(Var(*pair).expr for pair in zip(lengths, symbols, strict=True)), lengths, shape)

    def inner(self, op: Op) -> Var:
        """The variable that a dot sums over, or that stands for 'this pass through' a `for` or an `if`."""
        if op not in self._inner:
            self._inner[op] = Var(op.operands[0].static_shape[-1]) if op.name == "dot" else Iteration()
        return self._inner[op]

    def inputs(self, op: Op, index: Index) -> list[Use]:
        """What the op's results at `index` are computed from, in the order of its operands."""
        if (op, index) not in self._inputs:
            self._inputs[op, index] = self._find_inputs(op, index)
        return self._inputs[op, index]

    def reach(self, uses: Iterable[Use]) -> list[Use]:
        """All that must be evaluated for `uses`, themselves included. Scalars made beforehand end the search."""
        start = tuple(uses)
        if start not in self._reached:
            self._reached[start] = self._search(start)
        return self._reached[start]

    def reach_within(self, control: Op, index: Index) -> list[Use]:
        """As `reach`, for the results of a lazy `for` or `if`. Values from outside it end the search."""
        inside = self.inner(control)
        return self._search(tuple(self.inputs(control, index)), lambda value: inside in self.within.get(value, ()))

    def reads_data(self, value: Value) -> bool:
        """Whether the value is a tile that depends on more than its indices and on scalars."""
        if value not in self._reads_data:
            op = value.op
            is_source = op is None or op.name == "load" or bool(op.regions)
            from_operands = (self.reads_data(operand) for operand in (op.operands if op else ()))
            self._reads_data[value] = bool(value.shape) and (is_source or True in from_operands)
        return self._reads_data[value]

    def _search(self, start: tuple[Use, ...], may_enter: Callable[[Value], bool] = lambda _: True) -> list[Use]:
        seen: dict[Use, None] = {}
        pending = list(start)[::-1]
        while pending:
            use = pending.pop()
            if use not in seen:
                seen[use] = None
                op = use[0].op
                if op and self.is_lazy(op) and may_enter(use[0]):
                    pending += self.inputs(op, use[1])[::-1]
        return list(seen)

    def made_by(self, uses: Iterable[Use], *names: str) -> list[tuple[Op, Index]]:
        """The lazy ops of these kinds that `uses` reach, each with the index that it is wanted at."""
        reached = [(op, index) for value, index in self.reach(uses) if (op := value.op) and op.name in names]
        return [(op, index) for op, index in dict.fromkeys(reached) if self.is_lazy(op)]

    def _find_inputs(self, op: Op, index: Index) -> list[Use]:
        if op.name in VIEWS:
            return [(op.operands[0], self._through_view(op, index))]
        if op.name == "dot":
            *batch, row, column = index
            depth = self.inner(op).expr if self.inner(op).extent > 1 else ZERO
            return list(zip(op.operands, [(*batch, row, depth), (*batch, depth, column), index], strict=True))
        yields = [value for region in op.regions for value in region.yields] if op.name in ("for", "if") else []
        return [at(value, index) for value in op.operands + yields if not (yields and value.shape and not index)]

    def _through_view(self, op: Op, index: Index) -> Index:
        source = op.operands[0].shape
        if op.name == "broadcast":
            return tuple(position if extent != 1 else ZERO for extent, position in zip(source, index, strict=False))
        if op.name == "permute":
            return tuple(index[op.attrs["order"].index(axis)] for axis in range(len(source)))
        if op.name == "slice":
            axis = op.attrs["axis"]
            return (*index[:axis], index[axis] * op.attrs["step"] + op.attrs["start"], *index[axis + 1 :])
        return self.reshape(index, op.result.shape, source)

    def reshape(self, index: Index, shape: Shape, new_shape: Shape) -> Index:
        """The index in `new_shape` of the element at `index` in `shape`.

        Axes are taken in the smallest groups of equal size, so that an axis that is left alone keeps its index.
        """
        axes = [
            (extent, position) for extent, position in zip(map(max_length, shape), index, strict=True) if extent > 1
        ]
        result: list[Expr] = []
        group: list[int] = []
        flat, size = ZERO, 1
        for new_extent in map(max_length, new_shape):
            group.append(new_extent)
            while size < math.prod(group):
                extent, position = axes.pop(0)
                flat, size = flat * extent + position, size * extent
            if size == math.prod(group):
                above = ZERO
                for extent in group:
                    size //= extent
                    level = self._quotient(flat, size)
                    result.append(level - above * extent if extent > 1 else ZERO)
                    above = level if extent > 1 else above
                group, flat = [], ZERO
        return tuple(result)

    def _quotient(self, dividend: Expr, divisor: int) -> Expr:
        """Remainders are written as x - c * (x // c), so flattening again cancels them by plain algebra."""
        if divisor == 1:
            return dividend
        for step in sorted({math.gcd(factor, divisor) for factor in dividend.terms.values()} | {divisor}, reverse=True):
            whole = Expr({m: factor // step for m, factor in dividend.terms.items() if factor % step == 0})
            low, high = (dividend - whole * step).bounds
            if step > 1 and low >= 0 and high < step:
                return self._quotient(whole, divisor // step)
        atom = next(dividend.atoms(), None)
        if atom is None:
            return Expr.of(dividend.terms.get((), 0) // divisor)
        if isinstance(atom, Quotient) and dividend == atom.expr:
            dividend, divisor = atom.dividend, atom.divisor * divisor
        if (dividend, divisor) not in self._quotients:
            self._quotients[dividend, divisor] = Quotient(dividend, divisor)
        return self._quotients[dividend, divisor].expr
