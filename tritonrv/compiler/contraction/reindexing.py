"""Computes an operand of a product, or its epilogue, at any rows, columns and steps along K.

The kernel gives each element in terms of the program, the iteration of its loop and the position in its tile. Putting
positions in the whole product in place of these gives new code, in which the first two usually cancel:

    a + K * (64 * pid + i) + 32 * step + k        with  i = row - 64 * pid,  step = depth // 32,  k = depth - 32 * step
    ->  a + K * row + depth

What does not cancel is simply computed, so the new code is right for any operand. It takes just the values that the
kernel's own took for the same element, as long as it is asked only for elements that some program has.
"""

from collections.abc import Collection, Mapping
from typing import Any

from tritonrv.compiler.analysis.expressions import ZERO, Atom, Clamped, Expr, Index, Opaque, Quotient, Var
from tritonrv.compiler.analysis.indexing import MIN_INDEX_BITS, Condition
from tritonrv.compiler.analysis.strides import constant_divisor
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder
from tritonrv.compiler.contraction.product import Output, Product, Refusal, Term
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import I1, I32, I64, PTR, DType
from tritonrv.compiler.recursion import Recursive, solve

MAX_NESTED_INDICES = 40  # An index that is computed from another recurses on Python's stack.


class Reindexer:
    """`positions` has the position in the whole result along each axis that is needed, by its number.

    For an operand, `term` is its term and `depth` the position along all of that term's K. The `known` conditions hold
    for every element that will be asked for, as do the product's edges. `given` has the new tiles of some values,
    such as the sums.
    """

    def __init__(
        self,
        b: ProductBuilder,
        product: Product,
        positions: Mapping[int, Expr],
        term: Term | None = None,
        depth: Expr = ZERO,
        known: Collection[Condition] = (),
        given: Mapping[Value, Value] | None = None,
    ) -> None:
        self.b, self.product, self.indexer = b, product, product.indexer
        self.known = {*product.edges, *known}
        self.given = given or {}
        self.loop = term.loop if term else None
        self.substituted: list[Expr] = []  # the kernel's own index expressions that were needed
        self.loaded: list[Element] = []  # and its loads
        self.relies_on_signs = False  # An index was simplified because no row or column is negative.
        self._values: dict[Element, Value] = {}
        self._nesting = 0
        self._atoms: dict[Atom, Expr] = {}
        for number, position in positions.items():
            axis = product.axes[number]
            self._atoms |= {axis.counter: position} if axis.counter else {axis.var: position - axis.origin}
        self._coordinates = {atom for position in [*positions.values(), depth] for atom in position.atoms()}
        self._depth = term.depth if term else None
        self._iteration = ZERO
        if term:
            self._iteration = self._floor_divide(depth, term.depth.extent) if term.loop else ZERO
            self._atoms[term.depth] = depth - self._iteration * term.depth.extent

    def value(self, element: Element) -> Value:
        """The element as a scalar, or as a tile that can be broadcast over the positions."""
        return solve(element, self._find_value, self._values)

    def pointer(self, access: ops.Access, index: Index) -> Value:
        base, offset = self.base_and_offset(access, index)
        return self.b.apply("addptr", base, self.integer(offset), size=1)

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
        """One of the kernel's index expressions, in terms of the new positions and of scalars from before the loop."""
        self.substituted.append(expr)
        total = ZERO
        for monomial, coefficient in expr.terms.items():
            term = Expr.of(coefficient)
            for atom in monomial:
                term *= self._induction(atom, is_address) or self._atom(atom)
            total += term
        return total

    def integer(self, expr: Expr, dtype: DType = I64, is_exact: bool = False) -> Value:
        """Computes a new index expression. One that `is_exact` is marked as such, for the analyses that follow."""
        b = self.b
        marks: dict[str, Any] = {"no_wrap": True} if is_exact else {}
        total = b.const(0, dtype)
        for monomial, coefficient in sorted(expr.terms.items(), key=lambda term: term[0]):
            term = b.const(coefficient, dtype)
            for atom in monomial:
                term = b.apply("mul", term, b.resize(self._value_of(atom), dtype), **marks)
            total = b.apply("add", total, term, **marks)
        return total

    def _find_value(self, element: Element) -> Recursive[Element, Value]:
        b, indexer = self.b, self.indexer
        value, op = element.value, element.value.op
        if value in self.given:
            return self.given[value]
        if not self._varies(value):
            return value
        if value.constant is not None:
            return b.const(value.constant, value.dtype)
        if isinstance(op, ops.View) and value.shape:
            (source,) = yield [indexer.source(op, element.at)]
            return source
        if value.dtype is I1 and isinstance(op, (ops.ICmp, ops.And)) and not self._is_opaque_mask(element):
            return self._all_hold(indexer.conditions(element))
        if isinstance(op, ops.ICmp) and (margin := self._affine_margin(op, element)):
            return self._holds(margin)
        if _is_index(value) and (expr := self._looked_into(element)):
            return self.integer(expr, value.dtype)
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
        return bool(value.shape) or (self.loop is not None and value in self.loop.inside)

    def _load(self, load: ops.Load, element: Element, other: Value) -> Value:
        b = self.b
        self.loaded.append(element)
        pointer, mask = self.pointer(load, element.at), self.mask(load, element.at)
        if self.loop and load.result in self.loop.inside and not self._moves_along_k(load, element):
            # Later stages make such a load ahead of the loop, where it must still not happen if the loop is empty.
            mask = b.apply("and", mask, b.compare("slt", self.loop.op.start, self.loop.op.stop))
        b.loc = load.loc
        return b.shared_load(pointer, load.dtype, mask, other if mask.constant != 1 else b.const(0, load.dtype))

    def _moves_along_k(self, load: ops.Load, element: Element) -> bool:
        address = self.indexer.address(load, element.at)
        opaque = [atom.value for atom in address.atoms() if isinstance(atom, Opaque)]
        return self._depth in address.variables or (self.loop is not None and not self.loop.inside.isdisjoint(opaque))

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
                mask = b.apply("and", mask, self._nested_value(condition.source))
            elif not self._is_non_negative(condition.expr):
                mask = b.apply("and", mask, self._holds(self.substitute(condition.expr)))
        return mask

    def _holds(self, margin: Expr) -> Value:
        return self.b.compare("sge", self.integer(margin, is_exact=True), self.b.i64(0))

    def _affine_margin(self, comparison: ops.ICmp, element: Element) -> Expr | None:
        """A test such as `k // 8 < words` is opaque in the kernel, but may be a plain bound on the new positions."""
        relation = comparison.predicate
        if relation not in ("slt", "sle", "sgt", "sge") or comparison.left.dtype is not I32:
            return None
        if self.indexer.reads_data(element.value):
            return None
        left, right = (self.substitute(self.indexer.expr(side)) for side in self.indexer.inputs(comparison, element.at))
        margin = (right - left if relation in ("slt", "sle") else left - right) - (relation in ("slt", "sgt"))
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

    def _induction(self, atom: Atom, is_address: bool) -> Expr | None:
        is_plain = isinstance(atom, Opaque) and not isinstance(atom, Clamped)
        induction = self.loop.inductions.get(atom.value) if self.loop and isinstance(atom, Opaque) else None
        if induction and is_plain and (induction.is_exact or is_address):
            return self.substitute(induction.first) + self.substitute(induction.increment) * self._iteration
        return None

    def _atom(self, atom: Atom) -> Expr:
        if atom not in self._atoms:
            if isinstance(atom, Quotient):
                self._atoms[atom] = self._floor_divide(self.substitute(atom.dividend), atom.divisor)
            else:
                assert not isinstance(atom, Var), "an operand varies only along its own axis and along K"
                assert isinstance(atom, Opaque)
                self._atoms[atom] = self._opaque(atom)
        return self._atoms[atom]

    def _opaque(self, atom: Opaque) -> Expr:
        element = Element(atom.value, atom.index)
        if not self._varies(atom.value):
            return atom.expr
        if isinstance(atom, Clamped):
            return Computed(self._clamp(self._nested_value(element), atom), atom.low, atom.high).expr
        simpler = self._simplified(element) if _is_index(atom.value) else None
        return simpler or Computed(self._nested_value(element), atom.low, atom.high).expr

    def _nested_value(self, element: Element) -> Value:
        self._nesting += 1
        if self._nesting > MAX_NESTED_INDICES:
            raise Refusal("its indices depend on each other too deeply")
        value = self.value(element)
        self._nesting -= 1
        return value

    def _value_of(self, atom: Atom) -> Value:
        assert isinstance(atom, (Opaque, Computed))
        return self._clamp(atom.value, atom) if isinstance(atom, Clamped) else atom.value

    def _clamp(self, value: Value, atom: Clamped) -> Value:
        return self.b.number(value).min(atom.high).max(atom.low).value

    def _looked_into(self, element: Element) -> Expr | None:
        """The new expression of an integer, unless it is best computed by its own op from its own operands."""
        atom = self.indexer.opaque(element)
        if induction := self._induction(atom, is_address=True):  # this is computed in the value's own width
            return induction
        expr = self.indexer.expr(element)
        if expr is atom.expr:
            return self._simplified(element)
        return None if self.indexer.reads_data(element.value) else self.substitute(expr)

    def _simplified(self, element: Element) -> Expr | None:
        """An index that is wrapped, clamped or divided, where the new positions make that needless."""
        op = element.value.op
        if not isinstance(op, (ops.IntegerBinary, ops.Select)) or self.indexer.reads_data(element.value):
            return None
        *_, first, second = self.indexer.inputs(op, element.at)
        left, right = self.indexer.expr(first), self.indexer.expr(second)
        if isinstance(op, ops.Select):
            is_taken = self.known.issuperset(self.indexer.guards(op, element.at))
            return self.substitute(left) if is_taken else None
        if isinstance(op, ops.SMin):
            return self.substitute(left) if Condition(right - left) in self.known else None
        is_below_divisor = isinstance(op, ops.SRem) and Condition(right - left - 1) in self.known
        if is_below_divisor and self._is_non_negative(left):
            return self.substitute(left)
        divisor = constant_divisor(op)
        if not divisor or (not left.variables and not self.loop):
            return None
        return self._divided(left, divisor, is_remainder=isinstance(op, (ops.SRem, ops.URem, ops.And)))

    def _divided(self, old_dividend: Expr, divisor: int, is_remainder: bool) -> Expr | None:
        """Signed, unsigned and shifted quotients are all the same when the dividend is not negative."""
        dividend = self.substitute(old_dividend)
        multiples, rest = _split_multiples(dividend, divisor)
        gains = multiples is not ZERO or _common_factor(rest, divisor) > 1
        if not gains or divisor.bit_count() != 1 or not self._is_non_negative(old_dividend):
            return None
        quotient = self._floor_divide(dividend, divisor)
        return dividend - quotient * divisor if is_remainder else quotient

    def _floor_divide(self, dividend: Expr, divisor: int) -> Expr:
        """The dividend is never negative, though a part of it may be. Algebra does as much of the division as it can."""
        if divisor == 1:
            return dividend
        if (factor := _common_factor(dividend, divisor)) > 1:
            return self._floor_divide(_split_multiples(dividend, factor)[0], divisor // factor)
        is_power_of_two = divisor.bit_count() == 1
        multiples, rest = _split_multiples(dividend, divisor) if is_power_of_two else (ZERO, dividend)
        number = self.b.number(self.integer(rest, is_exact=True))
        quotient = number >> (divisor.bit_length() - 1) if is_power_of_two else number.apply("udiv", divisor)
        low, high = rest.bounds
        return multiples + Computed(quotient.value, low // divisor, high // divisor).expr


def _is_index(value: Value) -> bool:
    return value.dtype.kind == "int" and value.dtype.bits >= MIN_INDEX_BITS


def _split_multiples(expr: Expr, factor: int) -> tuple[Expr, Expr]:
    """`multiples` and `rest`, such that the expression is `factor * multiples + rest`."""
    multiples = Expr(
        {monomial: number // factor for monomial, number in expr.terms.items() if number % factor == 0 or not monomial}
    )
    return multiples, expr - multiples * factor


def _common_factor(dividend: Expr, divisor: int) -> int:
    """The largest power of two f that divides the divisor, and for which the dividend is f * a + b with 0 <= b < f."""
    factor = divisor & -divisor
    while factor > 1:
        low, high = _split_multiples(dividend, factor)[1].bounds
        if low >= 0 and high < factor:
            break
        factor //= 2
    return factor


def _why_not_recomputable(op: Op | None) -> str:
    if op is None:
        return "it uses a value that a loop carries, and that does not simply grow by a fixed step"
    if isinstance(op, (ops.Dot, ops.Combining)):
        return "an operand or the epilogue needs the result of a reduction or of another dot"
    return f"an operand or the epilogue comes out of a `{op.name}`"
