"""Matches the sums of products behind a store. These all add a term to a sum, in a loop or outside one:

    sums = dot(a, b, sums)
    sums += sum(a[:, :, None] * b[None, :, :], axis=1)
    sums += sum(matrix * x[None, :], axis=1)
    sums += a[:, None] * b[None, :]                         only in a loop

A loop that does nothing else to the sum becomes part of K. Any other loop round such sums is a `Recurrence`.
"""

from collections.abc import Iterable, Sequence

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.expressions import ZERO, Opaque, Var, variables_of
from tritonrv.compiler.analysis.indexing import MIN_INDEX_BITS, Indexer
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.ranges.intervals import Intervals
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.contraction.finding.periods import period_along
from tritonrv.compiler.contraction.product import Induction, Loop, Output, Recurrence, Refusal, Sum, Term, Total
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.types import BF16, F16, F32, F64, I8, I16, I32, PTR, DType
from tritonrv.machine.dot_instructions import Signs
from tritonrv.machine.product_costs import SHORTEST_SUM_TO_BLOCK
from tritonrv.machine.target import Target

MAX_TERMS = 3  # Each term gets microkernels of its own, so more would make the code long.
MAX_NESTED_LOOPS = 4


class SumFinder:
    """Matches sums at the index of one root. The axis along which that root is contiguous counts as the columns."""

    def __init__(self, indexer: Indexer, positions: Positions, root: Output, target: Target, fp_fusion: bool) -> None:
        self.indexer, self.positions, self.target, self.fp_fusion = indexer, positions, target, fp_fusion
        self.index = indexer.identity(root.domain)
        address = indexer.address(root, self.index)
        variables = [var for position in self.index if (var := position.variable)]
        variables.sort(key=lambda var: address.coefficient(var) == root.dtype.size)
        self.rows, self.columns = variables if len(variables) == 2 else (Var(1), *variables)
        self._terms_found = 0

    def totals_of(self, roots: Sequence[Output]) -> list[Total]:
        """The totals that these roots need, in the order of the kernel's text."""
        return self._totals_under((element for root in roots for element in self.indexer.inputs(root, self.index)), {})

    def _totals_under(self, elements: Iterable[Element], carried: dict[Value, Element]) -> list[Total]:
        """`carried` has the tiles of the recurrences round this code, each with the one element that may be read."""
        found: dict[Element, Total] = {}
        pending, seen = list(elements), set[Element]()
        while pending:
            element = pending.pop()
            value, op = element.value, element.value.op
            if element in seen or not value.shape:
                continue
            seen.add(element)
            if total := self._total(element, carried):
                found[element] = total
                pending += [total.start] if total.start else []
            elif op and self.indexer.is_lazy(op):
                pending += self.indexer.inputs(op, element.at)
        readable = carried | {element.value: element for element in found}
        if any(readable.get(element.value, element) != element for element in seen):
            raise Refusal("one element of its sums depends on others, as it does on their transpose")
        return sorted(found.values(), key=lambda total: self.positions.of[total.result.value])

    def _total(self, element: Element, carried: dict[Value, Element]) -> Total | None:
        result, index = element
        has_plain_index = all(position is ZERO or position.variable for position in index)
        if not has_plain_index or variables_of(index) != variables_of(self.index):
            return None
        op = result.defined_by(ops.For)
        if not op:
            return self._counted(self._single_term(element))
        if op.has_effects() or len(carried) >= MAX_NESTED_LOOPS:
            return None
        position, loop = op.results.index(result), _analyse_loop(op, self.indexer)
        start, before, after = (Element(values[position], index) for values in (op.inits, op.carried, op.body.yields))
        if terms := self._terms_between(before, after, loop):
            return self._counted(Sum(element, start, terms))
        parts = self._totals_under([after], carried | {before.value: before})
        if not parts or not all(part.result.value in loop.inside for part in parts):
            return None
        goes_through_one = len(parts) == 1 and parts[0].start == before and parts[0].result == after
        only_continues = goes_through_one and Uses(op.body).count(before.value) == 1
        return Recurrence(element, start, loop, before, after, tuple(parts), only_continues)

    def _counted(self, found: Sum | None) -> Sum | None:
        self._terms_found += len(found.terms) if found else 0
        if self._terms_found > MAX_TERMS:
            raise Refusal(f"it is one of more than {MAX_TERMS} products that are stored together")
        return found

    def _single_term(self, element: Element) -> Sum | None:
        if dot := element.value.defined_by(ops.Dot):
            left, right, addend = self.indexer.inputs(dot, element.at)
            term = self._term(dot, [left, right], self.indexer.depth(dot), None)
            return Sum(element, addend, (term,)) if term else None
        term = self._reduced_product(element, None)
        return Sum(element, None, (term,)) if term and term.depth.extent >= SHORTEST_SUM_TO_BLOCK else None

    def _terms_between(self, before: Element, after: Element, loop: Loop) -> tuple[Term, ...]:
        """Follows the yielded sum back through each term that the body adds. It must end at the carried one."""
        terms: list[Term] = []
        while (after := self.indexer.behind_views(after)) != before:
            last = self._last_term(after, loop) if after.value in loop.inside else None
            if not last:
                return ()
            term, after = last
            terms.insert(0, term)
        return tuple(terms)

    def _last_term(self, total: Element, loop: Loop) -> tuple[Term, Element] | None:
        """The term that was added last to make this total, and what it was added to."""
        op = total.value.op
        if isinstance(op, (ops.Dot, ops.Fma)):
            *factors, addend = self.indexer.inputs(op, total.at)
            term = self._term(op, factors, self.indexer.depth(op) if isinstance(op, ops.Dot) else None, loop)
            return (term, addend) if term else None
        if not isinstance(op, (ops.Add, ops.FAdd)):
            return None
        sides = self.indexer.inputs(op, total.at)
        for added, rest in (sides, sides[::-1]):
            added = self.indexer.behind_views(added)
            if multiply := added.value.defined_by(ops.Mul):
                term = self._term(multiply, self.indexer.inputs(multiply, added.at), None, loop)
            else:
                term = self._reduced_product(added, loop)
            if term:
                return term, rest
        return None

    def _reduced_product(self, element: Element, loop: Loop | None) -> Term | None:
        reduction = element.value.defined_by(ops.Reduce)
        if not reduction or not element.value.shape or plain_combiner(reduction) not in ("add", "fadd"):
            return None
        (tile,), axis = reduction.tiles, reduction.axis
        depth = Var(tile.static_shape[axis])
        product = self.indexer.behind_views(Element(tile, (*element.at[:axis], depth.expr, *element.at[axis:])))
        multiply = product.value.defined_by(ops.Mul, ops.FMul)
        if not multiply or (isinstance(multiply, ops.FMul) and not self.fp_fusion):
            return None
        return self._term(reduction, self.indexer.inputs(multiply, product.at), depth, loop)

    def _term(self, op: Op, factors: Sequence[Element], depth: Var | None, loop: Loop | None) -> Term | None:
        """With no `depth`, each iteration adds a single outer product."""
        total = op.result.dtype
        if total not in (F32, I32) and not (total is F64 and self.target.fp64_vectors):
            return None
        left, right = map(self.indexer.behind_views, factors)
        if self.columns in variables_of(left.at) or self.rows in variables_of(right.at):
            left, right = right, left
        in_left, in_right = variables_of(left.at), variables_of(right.at)
        if self.columns in in_left or self.rows in in_right:
            return None
        # A sum in which one side is a mere scale is left to the passes for reductions and lazy loops.
        has_matrix = self.columns in in_right and (depth in in_left & in_right if depth else self.rows in in_left)
        if not (has_matrix or isinstance(op, ops.Dot)):
            return None
        left, right, dtype = self._narrowest(left, right, total)
        depth = depth or Var(1)
        periods = period_along(depth, left, self.indexer), period_along(depth, right, self.indexer)
        is_compensated = total.is_float and isinstance(op, ops.Reduce)
        byte_signs = None if total.is_float else _byte_signs(left.value, right.value)
        return Term((left, right), dtype, total, depth, loop, op.loc, periods, is_compensated, byte_signs)

    def _narrowest(self, left: Element, right: Element, total: DType) -> tuple[Element, Element, DType]:
        """A widening multiply-add takes factors of half the sum's width, so conversions to that width are dropped."""
        if not total.is_float:
            intervals = Intervals()
            return left, right, I16 if intervals.fits(left.value, I16) and intervals.fits(right.value, I16) else total
        narrow_left, narrow_right = self._before_widening(left), self._before_widening(right)
        narrow = narrow_left.value.dtype
        can_widen = (narrow is F16 and self.target.has("zvfh")) or (narrow is BF16 and self.target.has("zvfbfwma"))
        if total is F32 and can_widen and narrow_right.value.dtype is narrow:
            return narrow_left, narrow_right, narrow
        return left, right, total

    def _before_widening(self, factor: Element) -> Element:
        widening = factor.value.defined_by(ops.FExt)
        return self.indexer.behind_views(self.indexer.source(widening, factor.at)) if widening else factor


def _byte_signs(left: Value, right: Value) -> Signs | None:
    intervals = Intervals()

    def fits_a_byte(factor: Value) -> bool:
        least, most = intervals.of(factor)
        return intervals.fits(factor, I8) or (least >= 0 and most < 1 << I8.bits)

    if not (fits_a_byte(left) and fits_a_byte(right)):
        return None
    return Signs(intervals.fits(left, I8), intervals.fits(right, I8))


def _analyse_loop(loop: ops.For, indexer: Indexer) -> Loop:
    inside = frozenset(loop.defined_inside())
    start, step = indexer.expr(Element(loop.start)), indexer.expr(Element(loop.step))
    inductions = {loop.counter: Induction(start, step, is_exact=True)}
    for carried, init, yielded in zip(loop.carried, loop.inits, loop.body.yields, strict=True):
        if carried.shape or carried.dtype.is_float or carried.dtype.bits < MIN_INDEX_BITS:
            continue
        # An i32 will be sign-extended, so it must grow without wrapping. For an address, its residue will do.
        readings = [] if carried.dtype is PTR else [(indexer.expr, True)]
        readings += [] if carried.dtype is I32 else [(indexer.residue, False)]
        for expr_of, is_exact in readings:
            increment = expr_of(Element(yielded)) - expr_of(Element(carried))
            if not any(isinstance(atom, Opaque) and atom.value in inside for atom in increment.atoms()):
                inductions.setdefault(carried, Induction(expr_of(Element(init)), increment, is_exact))
    return Loop(loop, inside, inductions)
