"""A tile is a function of its indices. This file says which elements each op reads to compute one of its own.

    c = a + permute(b)    at (i, j)    reads    a at (i, j)  and  b at (j, i)

Most ops on tiles are *lazy*: they do not run where they stand, but inside the loops of each *root* that needs one of
their elements. The roots are the stores, reductions, scans and atomics.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Index, Iteration, Quotient, Var
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import AnOp, Kernel, Op, Value
from tritonrv.compiler.ir.types import Shape, Symbol, max_length
from tritonrv.compiler.recursion import Recursive, solve


class Element(NamedTuple):
    """One element of a tile, or a scalar with the empty index."""

    value: Value
    at: Index = ()


def element_of(operand: Value, index: Index) -> Element:
    """What an elementwise op or an access reads of one operand, which may be a tile or a scalar."""
    return Element(operand, index if operand.shape else ())


class TileGraph:
    def __init__(self, kernel: Kernel) -> None:
        self.stores = kernel.body.find(ops.Store)
        self._in_fallback = {op for branch in kernel.body.find(ops.If) if branch.fallback for op in branch.then.walk()}
        self._iterations_around: dict[Value, frozenset[Var]] = {}
        self._identities: dict[Shape, Index] = {}
        self._depths: dict[Value | ops.Dot, Var] = {}
        self._iterations: dict[Op, Iteration] = {}
        self._quotients: dict[tuple[Expr, int], Quotient] = {}
        self._inputs: dict[tuple[Op, Index], list[Element]] = {}
        self._reached: dict[tuple[Element, ...], list[Element]] = {}
        self._reads_data: dict[Value, bool] = {}
        self._find_lazy_regions(kernel.body.walk())

    def refresh(self, changed: Op) -> None:
        """Forgets what may be out of date after a change to an op, or to those inside it. The op is in no lazy region.

        A pass that changes many ops calls this, since to survey the whole kernel again for each would be quadratic.
        """
        for value in changed.defined_inside():
            self._iterations_around.pop(value, None)
        self._find_lazy_regions(changed.walk())
        for cache in (self._inputs, self._reached, self._reads_data):
            cache.clear()

    def is_lazy(self, op: Op) -> bool:
        """Whether the op runs wherever one of its elements is needed. All that a lazy `for` or `if` holds is lazy."""
        if not op.results or isinstance(op, ops.Root):
            return False
        if op.results[0] in self._iterations_around:
            return True
        return op.lazy if isinstance(op, ops.Control) else bool(op.results[0].shape)

    def is_in_fallback(self, op: Op) -> bool:
        """Whether the op runs only if a check against overflow fails."""
        return op in self._in_fallback

    def iterations_around(self, value: Value) -> frozenset[Var]:
        """The `iteration` of each lazy `for` and `if` that the value is defined in."""
        return self._iterations_around.get(value, frozenset())

    def is_inside(self, value: Value, control: Op) -> bool:
        """Whether the value is defined in this lazy `for` or `if`."""
        return self.iteration(control) in self.iterations_around(value)

    def iteration(self, control: Op) -> Iteration:
        if control not in self._iterations:
            self._iterations[control] = Iteration()
        return self._iterations[control]

    def depth(self, dot: ops.AnyDot) -> Var:
        """The variable that a dot sums over, which is usually called K.

        That of a packed dot runs over the words of its left operand, and is shared by all that have this operand.
        """
        owner = dot if isinstance(dot, ops.Dot) else dot.left
        if owner not in self._depths:
            self._depths[owner] = _variable_over([dot.left.shape[-1]])
        return self._depths[owner]

    def identity(self, shape: Shape) -> Index:
        """The index that has a variable for each axis longer than one. Equal shapes get the same variables."""
        if shape not in self._identities:
            self._identities[shape] = tuple(_new_variable([length]) for length in shape)
        return self._identities[shape]

    def flattened(self, shape: Shape, groups: Sequence[Sequence[int]]) -> Index:
        """The index that has one variable for each group of neighbouring axes, counting through it in row-major order.

        The groups cover every axis longer than one. Only the first axis of a group may have a symbolic length.
        """
        if all(len(group) == 1 for group in groups):
            return self.identity(shape)
        variables = tuple(_new_variable([shape[axis] for axis in group]) for group in groups)
        lengths = tuple(variable.bounds[1] + 1 for variable in variables)
        return self.reshape(variables, lengths, shape)

    def inputs(self, op: Op, index: Index) -> list[Element]:
        """What the op's results at `index` are computed from: its operands in order, then what its regions yield."""
        if (op, index) not in self._inputs:
            self._inputs[op, index] = self._find_inputs(op, index)
        return self._inputs[op, index]

    def source(self, op: ops.View | ops.Unary, index: Index) -> Element:
        return self.inputs(op, index)[0]

    def behind_views(self, element: Element) -> Element:
        """The same element, in the tile that a chain of views starts from."""
        while view := element.value.defined_by(ops.View):
            element = self.source(view, element.at)
        return element

    def reach(self, elements: Iterable[Element]) -> list[Element]:
        """All that must be evaluated for these elements, themselves included. What is not lazy ends the search."""
        start = tuple(elements)
        if start not in self._reached:
            self._reached[start] = self._search(start, may_enter=lambda _: True)
        return self._reached[start]

    def reach_within(self, control: Op, index: Index) -> list[Element]:
        """As `reach`, for the results of a lazy `for` or `if`. The values from outside it end the search."""
        return self._search(self.inputs(control, index), may_enter=lambda value: self.is_inside(value, control))

    def lazy_ops(self, elements: Iterable[Element], *kinds: type[AnOp]) -> list[tuple[AnOp, Index]]:
        """The lazy ops of these kinds that the elements reach, each with the index at which it is needed."""
        reached = [(value.op, index) for value, index in self.reach(elements) if isinstance(value.op, kinds)]
        return [(op, index) for op, index in dict.fromkeys(reached) if self.is_lazy(op)]

    def mixes_lanes(self, nest: ops.Nest) -> bool:
        """Whether the nest holds a matrix instruction, and so can leave out no part of its last axis."""
        inputs = [element for root in nest.roots for element in self.inputs(root, self.identity(nest.shape))]
        return any(dot.instruction.is_matrix for dot, _ in self.lazy_ops(inputs, ops.PackedDot))

    def reads_data(self, value: Value) -> bool:
        """Whether the value is a tile that depends on more than its own indices and on scalars."""
        return solve(value, _reads_data, self._reads_data)

    def reshape(self, index: Index, shape: Shape, new_shape: Shape) -> Index:
        """The index in `new_shape` of the element at `index` in `shape`.

        The axes of both shapes are taken in the smallest groups of equal size, so that an axis that is left alone keeps
        its index. A symbolic axis is always left alone, so its upper bound can stand for its length.
        """
        old_axes = [(max_length(length), at) for length, at in zip(shape, index, strict=True) if length != 1]
        new_index: list[Expr] = []
        group: list[int] = []
        flat, size = ZERO, 1  # the row-major position in the old axes of the current group, and their size
        for new_length in new_shape:
            group.append(max_length(new_length))
            while size < math.prod(group):
                length, position = old_axes.pop(0)
                flat, size = flat * length + position, size * length
            if size == math.prod(group):
                new_index += self._delinearise(flat, group)
                group, flat, size = [], ZERO, 1
        return tuple(new_index)

    def _delinearise(self, flat: Expr, lengths: list[int]) -> list[Expr]:
        """A remainder is written as x - c * (x // c), so that flattening again cancels it by plain algebra."""
        positions, outer_quotient, size = [], ZERO, math.prod(lengths)
        for length in lengths:
            size //= length
            quotient = self._quotient(flat, size)
            if length > 1:
                positions.append(quotient - outer_quotient * length)
                outer_quotient = quotient
            else:
                positions.append(ZERO)
        return positions

    def _quotient(self, dividend: Expr, divisor: int) -> Expr:
        """`dividend // divisor`, with a new atom only where algebra can't do the division."""
        if divisor == 1:
            return dividend
        # (factor * a + b) // (factor * c) is a // c, if b is from 0 to factor - 1.
        factors = {math.gcd(coefficient, divisor) for coefficient in dividend.terms.values()} | {divisor}
        for factor in sorted(factors - {1}, reverse=True):
            terms = dividend.terms.items()
            multiples = Expr({monomial: number // factor for monomial, number in terms if number % factor == 0})
            low, high = (dividend - multiples * factor).bounds
            if low >= 0 and high < factor:
                return self._quotient(multiples, divisor // factor)
        if dividend.constant is not None:
            return Expr.of(dividend.constant // divisor)
        atom = next(dividend.atoms())
        if isinstance(atom, Quotient) and dividend == atom.expr:
            dividend, divisor = atom.dividend, atom.divisor * divisor
        if (dividend, divisor) not in self._quotients:
            self._quotients[dividend, divisor] = Quotient(dividend, divisor)
        return self._quotients[dividend, divisor].expr

    def _find_lazy_regions(self, candidates: Iterable[Op]) -> None:
        """Outer ops come first, so a `for` that has no mark is still seen to be lazy if it stands in one that has."""
        for op in candidates:
            if isinstance(op, (ops.For, ops.If)) and self.is_lazy(op):
                for value in op.defined_inside():
                    self._iterations_around[value] = self.iterations_around(value) | {self.iteration(op)}

    def _search(self, start: Sequence[Element], may_enter: Callable[[Value], bool]) -> list[Element]:
        seen: dict[Element, None] = {}
        pending = list(reversed(start))
        while pending:
            element = pending.pop()
            if element not in seen:
                seen[element] = None
                op = element.value.op
                if op and self.is_lazy(op) and may_enter(element.value):
                    pending += reversed(self.inputs(op, element.at))
        return list(seen)

    def _find_inputs(self, op: Op, index: Index) -> list[Element]:
        if isinstance(op, ops.View):
            return [Element(op.source, self._index_in_source(op, index))]
        if isinstance(op, ops.AnyDot):
            *batch, row, column = index
            k = self.depth(op).expr if self.depth(op).extent > 1 else ZERO
            row_of_right = k if isinstance(op, ops.Dot) else ZERO
            left, right = Element(op.left, (*batch, row, k)), Element(op.right, (*batch, row_of_right, column))
            return [left, right, Element(op.addend, index)]
        values = op.operands
        if isinstance(op, (ops.For, ops.If)):
            values = values + [value for region in op.regions for value in region.yields]
            if not index:  # only its scalar results are needed
                values = [value for value in values if not value.shape]
        return [element_of(value, index) for value in values]

    def _index_in_source(self, view: ops.View, index: Index) -> Index:
        shape = view.source.shape
        if isinstance(view, ops.Broadcast):
            return tuple(ZERO if length == 1 else position for length, position in zip(shape, index, strict=False))
        if isinstance(view, ops.Permute):
            return tuple(index[view.order.index(axis)] for axis in range(len(shape)))
        if isinstance(view, ops.Slice):
            return (*index[: view.axis], index[view.axis] * view.step + view.start, *index[view.axis + 1 :])
        return self.reshape(index, view.result.shape, shape)


def _variable_over(lengths: Sequence[int | Symbol]) -> Var:
    """A counter that runs through all the positions of some axes."""
    symbol = lengths[0] if isinstance(lengths[0], Symbol) else None
    return Var(math.prod(map(max_length, lengths)), symbol)


def _new_variable(lengths: Sequence[int | Symbol]) -> Expr:
    """The position on some axes. Where there is just one, it is zero."""
    variable = _variable_over(lengths)
    return variable.expr if variable.extent > 1 else ZERO


def _reads_data(value: Value) -> Recursive[Value, bool]:
    op = value.op
    if not value.shape:
        return False
    if op is None or isinstance(op, ops.Load) or op.regions:
        return True
    return any((yield op.operands))
