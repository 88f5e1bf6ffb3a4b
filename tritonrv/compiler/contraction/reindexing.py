"""Computes an operand of a product, or its epilogue, at any rows, columns and steps along K.

The kernel gives each element in terms of the program, the iteration of its loop and the position in its tile. Putting
positions in the whole product in place of these gives new code, in which the first two usually cancel:

    a + K * (64 * pid + i) + 32 * step + k        with  i = row - 64 * pid,  step = depth // 32,  k = depth - 32 * step
    ->  a + K * row + depth

What does not cancel is simply computed, so the new code is right for any operand. It takes just the values that the
kernel's own took for the same element, as long as it is asked only for elements that some program has.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from tritonrv.compiler.analysis.expressions import ZERO, Atom, Clamped, Expr, Index, Opaque, Quotient
from tritonrv.compiler.analysis.indexing import MIN_INDEX_BITS, Condition
from tritonrv.compiler.analysis.strides import constant_divisor
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder
from tritonrv.compiler.contraction.division import algebra_helps, floor_divide
from tritonrv.compiler.contraction.product import Loop, Output, Product, Refusal, Term
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import I1, I32, PTR
from tritonrv.compiler.recursion import Recursive, solve

MAX_NESTED_INDICES = 64  # An index that is computed from another recurses on Python's stack.


@dataclass(frozen=True)
class Coordinates:
    """Says which elements are wanted, in expressions whose atoms are `Computed`."""

    positions: Mapping[int, Expr] = field(default_factory=dict)  # in the whole result, along each axis that is needed
    iterations: Mapping[Loop, Expr] = field(default_factory=dict)  # of the recurrences round them, from 0
    term: Term | None = None  # for an operand
    depth: Expr = ZERO  # the position along all of that term's K
    known: Collection[Condition] = ()  # These hold for all of the elements, as the product's edges do.
    given: Mapping[Element, Value] = field(default_factory=dict)  # new tiles that exist already, such as the sums


class Reindexer:
    """Writes the new code, or raises `Refusal`. It also notes what that code needed, for a `Trial` to read."""

    def __init__(self, b: ProductBuilder, product: Product, at: Coordinates) -> None:
        self.b, self.product, self.indexer, self.at = b, product, product.indexer, at
        self.known = {*product.edges, *at.known}
        self.substituted: list[Expr] = []  # the kernel's own index expressions that were needed
        self.loaded: list[Element] = []  # and its loads
        self.relies_on_signs = False  # An index was simplified because no row or column is negative.
        self._values: dict[Element, Value] = {}
        self._nesting = 0
        self._coordinates = {atom for position in [*at.positions.values(), at.depth] for atom in position.atoms()}
        self._iterations = dict(at.iterations)
        self._atoms: dict[Atom, Expr] = {}  # what each of the kernel's atoms has become
        for number, position in at.positions.items():
            axis = product.axes[number]
            self._atoms |= {axis.counter: position} if axis.counter else {axis.var: position - axis.origin}
        if term := at.term:
            iteration = floor_divide(b, at.depth, term.depth.extent) if term.loop else ZERO
            self._atoms[term.depth] = at.depth - iteration * term.depth.extent
            self._iterations |= {term.loop: iteration} if term.loop else {}

    def value(self, element: Element) -> Value:
        """The element as a scalar, or as a tile that can be broadcast over the positions."""
        with self._deeper():
            return solve(element, self._find_value, self._values)

    def pointer(self, access: ops.Access, index: Index) -> Value:
        base, offset = self.base_and_offset(access, index)
        return self.b.apply("addptr", base, self.b.integer(offset), size=1)

    def base_and_offset(self, access: ops.Access, index: Index) -> tuple[Value, Expr]:
        """The pointer that an address starts from is kept apart, so that aliasing is still known."""
        address = self.substitute(self.indexer.address(access, index), is_address=True)
        bases = [atom for atom in address.atoms() if isinstance(atom, (Opaque, Computed)) and atom.value.dtype is PTR]
        if len(bases) != 1 or address.terms.get((bases[0],)) != 1:
            raise Refusal("one of its addresses is not a pointer plus an offset")
        return bases[0].value, address - bases[0].expr

    def mask(self, access: ops.Load | Output, index: Index) -> Value:
        return self._all_hold(self.indexer.guards(access, index))

    def substitute(self, expr: Expr, is_address: bool = False) -> Expr:
        """One of the kernel's index expressions, in terms of the new positions and of scalars from before its loops."""
        self.substituted.append(expr)
        total = ZERO
        for monomial, coefficient in expr.terms.items():
            term = Expr.of(coefficient)
            for atom in monomial:
                with self._deeper():
                    term *= self._induction(atom, is_address) or self._atom(atom)
            total += term
        return total

    # Values

    def _find_value(self, element: Element) -> Recursive[Element, Value]:
        b, indexer = self.b, self.indexer
        value, op = element.value, element.value.op
        if element in self.at.given:
            return self.at.given[element]
        if value.constant is not None:
            return b.const(value.constant, value.dtype)
        if not self._varies(value):
            return value
        if isinstance(op, ops.View) and value.shape:
            (source,) = yield [indexer.source(op, element.at)]
            return source
        if value.dtype is I1 and isinstance(op, (ops.ICmp, ops.And)) and not self._is_opaque_mask(element):
            return self._all_hold(indexer.conditions(element))
        if isinstance(op, ops.ICmp) and (margin := self._affine_margin(op, element)):
            return self._holds(margin)
        if _is_index(value) and (expr := self._looked_into(element)):
            return b.integer(expr, value.dtype)
        if isinstance(op, ops.Load):
            (other,) = yield [element_of(op.other, element.at)]
            return self._load(op, element, other)
        if not isinstance(op, ops.Elementwise) or op.regions:
            raise Refusal(_why_not_recomputable(op))
        operands = yield indexer.inputs(op, element.at)
        b.loc = op.loc
        if isinstance(op, ops.Estimate) and not operands[0].shape:  # it has no scalar form
            operands = [b.broadcast(operands[0], (1, 1))]
        return b.apply(op.name, *operands, dtype=value.dtype, **op.attrs)

    def _varies(self, value: Value) -> bool:
        """Any other value is a scalar that the new code can use as it is."""
        return bool(value.shape) or any(value in loop.inside for loop in self._iterations)

    def _load(self, load: ops.Load, element: Element, other: Value) -> Value:
        b, term = self.b, self.at.term
        self.loaded.append(element)
        pointer, mask = self.pointer(load, element.at), self.mask(load, element.at)
        if term and term.loop and load.result in term.loop.inside and not self._moves_along_k(load, element.at):
            # Later stages make such a load ahead of the loop, where it must still not happen if the loop is empty.
            start, stop = (self.value(Element(bound)) for bound in (term.loop.op.start, term.loop.op.stop))
            mask = b.apply("and", mask, b.compare("slt", start, stop))
        b.loc = load.loc
        return b.shared_load(pointer, load.dtype, mask, other if mask.constant != 1 else b.const(0, load.dtype))

    def _moves_along_k(self, load: ops.Load, index: Index) -> bool:
        term, address = self.at.term, self.indexer.address(load, index)
        assert term and term.loop
        opaque = [atom.value for atom in address.atoms() if isinstance(atom, Opaque)]
        return term.depth in address.variables or not term.loop.inside.isdisjoint(opaque)

    # Masks

    def _is_opaque_mask(self, mask: Element) -> bool:
        return self.indexer.conditions(mask) == (Condition(self.indexer.expr(mask) - 1),)

    def _all_hold(self, conditions: Collection[Condition]) -> Value:
        b = self.b
        mask = b.true()
        for condition in conditions:
            assert condition.source
            if condition in self.known:
                self.substituted.append(condition.expr)
            elif self._is_opaque_mask(condition.source):
                mask = b.apply("and", mask, self.value(condition.source))
            elif not self._is_non_negative(condition.expr):
                mask = b.apply("and", mask, self._holds(self.substitute(condition.expr)))
        return mask

    def _holds(self, margin: Expr) -> Value:
        return self.b.compare("sge", self.b.integer(margin, is_exact=True), self.b.i64(0))

    def _affine_margin(self, comparison: ops.ICmp, element: Element) -> Expr | None:
        """A test such as `k // 8 < words` is opaque in the kernel, but may be a plain bound on the new positions."""
        relation = comparison.predicate
        is_signed_ordering = relation in ("slt", "sle", "sgt", "sge") and comparison.left.dtype is I32
        if not is_signed_ordering or self.indexer.reads_data(element.value):
            return None
        left, right = (self.substitute(self.indexer.expr(side)) for side in self.indexer.inputs(comparison, element.at))
        margin = right - left if relation in ("slt", "sle") else left - right
        if relation in ("slt", "sgt"):
            margin -= 1
        tiles = [atom for atom in margin.atoms() if isinstance(atom, Computed) and atom.value.shape]
        return margin if self._coordinates.issuperset(tiles) else None

    def _is_non_negative(self, expr: Expr) -> bool:
        """Whether one of the kernel's expressions is, by its own bounds or by those of the new positions."""
        if expr.bounds[0] >= 0:
            return True
        if self.substitute(expr).bounds[0] < 0:
            return False
        may_be_negative = {axis.var for axis in self.product.axes if axis.origin.bounds[0] < 0}
        self.relies_on_signs |= bool(expr.variables & may_be_negative)
        return True

    # Index expressions

    def _induction(self, atom: Atom, may_wrap: bool) -> Expr | None:
        """With `may_wrap`, the result need only be right modulo 2**64."""
        if not isinstance(atom, Opaque) or isinstance(atom, Clamped):
            return None
        for loop, iteration in self._iterations.items():
            induction = loop.inductions.get(atom.value)
            if induction and (induction.is_exact or may_wrap):
                first, increment = (self.substitute(each, may_wrap) for each in (induction.first, induction.increment))
                return first + increment * iteration
        return None

    def _atom(self, atom: Atom) -> Expr:
        if atom not in self._atoms:
            if isinstance(atom, Quotient):
                self._atoms[atom] = floor_divide(self.b, self.substitute(atom.dividend), atom.divisor)
            else:
                assert isinstance(atom, Opaque), "an operand varies only along its own axis and along K"
                self._atoms[atom] = self._opaque(atom)
        return self._atoms[atom]

    def _opaque(self, atom: Opaque) -> Expr:
        element = Element(atom.value, atom.index)
        if not self._varies(atom.value):
            return atom.expr
        if isinstance(atom, Clamped):
            return Computed(self.b.clamped(self.value(element), atom), atom.low, atom.high).expr
        simpler = self._simplified(element) if _is_index(atom.value) else None
        return simpler or Computed(self.value(element), atom.low, atom.high).expr

    def _looked_into(self, element: Element) -> Expr | None:
        """The new expression of an integer, unless it is best computed by its own op from its own operands."""
        atom = self.indexer.opaque(element)
        if induction := self._induction(atom, may_wrap=True):
            return induction
        expr = self.indexer.expr(element)
        if expr is atom.expr:
            return self._simplified(element)
        return None if self.indexer.reads_data(element.value) else self.substitute(expr)

    def _simplified(self, element: Element) -> Expr | None:
        """An index that is clamped, wrapped or divided, where the edges or the new positions make that needless."""
        op = element.value.op
        is_candidate = op and (isinstance(op, (ops.Select, ops.SMin, ops.SRem)) or constant_divisor(op))
        if not op or not is_candidate or self.indexer.reads_data(element.value):
            return None
        *_, left, right = map(self.indexer.expr, self.indexer.inputs(op, element.at))
        if isinstance(op, ops.Select):
            return self.substitute(left) if self.known.issuperset(self.indexer.guards(op, element.at)) else None
        if isinstance(op, ops.SMin):
            return self.substitute(left) if Condition(right - left) in self.known else None
        if isinstance(op, ops.SRem) and Condition(right - left - 1) in self.known and self._is_non_negative(left):
            return self.substitute(left)
        # Signed, unsigned and shifted quotients are all the same when the dividend is not negative.
        divisor = constant_divisor(op)
        if (
            not divisor
            or not algebra_helps(dividend := self.substitute(left), divisor)
            or not self._is_non_negative(left)
        ):
            return None
        quotient = floor_divide(self.b, dividend, divisor)
        return dividend - quotient * divisor if isinstance(op, (ops.SRem, ops.URem, ops.And)) else quotient

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        self._nesting += 1
        if self._nesting > MAX_NESTED_INDICES:
            raise Refusal("its indices depend on each other too deeply")
        yield
        self._nesting -= 1


def _is_index(value: Value) -> bool:
    return value.dtype.kind == "int" and value.dtype.bits >= MIN_INDEX_BITS


def _why_not_recomputable(op: Op | None) -> str:
    if op is None:
        return "it uses a value that a loop carries, and that does not simply grow by a fixed step"
    if isinstance(op, (ops.Dot, ops.Combining)):
        return "it needs the result of a reduction or of another dot"
    return f"an operand or the epilogue comes out of a `{op.name}`"
