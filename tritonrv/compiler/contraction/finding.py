"""Finds the matrix product that a kernel stores. These all add a term to a sum, in a loop or outside one:

    sums = dot(a, b, sums)
    sums += sum(a[:, :, None] * b[None, :, :], axis=1)
    sums += sum(matrix * x[None, :], axis=1)
    sums += a[:, None] * b[None, :]                         only in a loop

The product will be computed in blocks, in another order, and later than the kernel loads its operands. That is sound
only if nothing in the kernel writes what it reads, which `_check_memory` makes sure of. The one exception is an element
of the result that is updated in place.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.expressions import ZERO, Index, Opaque, Var, variables_of
from tritonrv.compiler.analysis.indexing import MIN_INDEX_BITS, Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.ranges.intervals import Intervals
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.contraction.product import Axis, DepthLoop, Induction, Output, Product, Refusal, Sum, Term
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.types import BF16, F16, F32, F64, I16, I32, PTR, DType
from tritonrv.compiler.options import Options
from tritonrv.machine.product_costs import SHORTEST_SUM_TO_BLOCK
from tritonrv.machine.target import Target

MAX_TERMS = 3  # Each term gets microkernels of its own, so more would make the code long.
MAX_ROOTS = 4


def may_hold_product(kernel: Kernel) -> bool:
    """A quick test, at any level of the tile IR, that spares most kernels the search."""
    for op in kernel.body.walk():
        reduces_matrix = isinstance(op, ops.Reduce) and len(op.domain) > 1
        carries_matrix = isinstance(op, ops.For) and any(len(result.shape) > 1 for result in op.results)
        if isinstance(op, ops.Dot) or reduces_matrix or carries_matrix:
            return True
    return False


def find_product(kernel: Kernel, target: Target, options: Options) -> Product:
    """Raises `Refusal` unless the kernel stores just one product, with nothing in the way of blocking it."""
    indexer, uses, positions = Indexer(kernel), Uses(kernel.body), Positions(kernel)
    outputs = [op for op in kernel.body.walk() if isinstance(op, Output) and op.domain]
    roots = _roots_of_first_product([op for op in outputs if not indexer.is_in_fallback(op)], indexer, target, options)
    if len({(root.domain, positions.block_of(root)) for root in roots}) > 1 or len(roots) > MAX_ROOTS:
        raise Refusal("the kernel stores several products, or stores one in several ways")
    if any(isinstance(root, ops.AtomicRmw) and uses.count(root.result) for root in roots):
        raise Refusal("the kernel uses what its atomic gives back")

    finder = _SumFinder(indexer, roots[0], target, options)
    sums = finder.sums_under(element for root in roots for element in indexer.inputs(root, finder.index))
    sums.sort(key=lambda each: positions.of[each.result])
    for each in sums:
        if not _ends_only_in(roots, each.result, uses):
            raise Refusal("its result is used by something other than a store, such as a reduction or another dot")
    product = Product(indexer, positions.block_of(roots[0]), tuple(roots), finder.index, finder.axes, tuple(sums))
    in_place = _check_memory(kernel, product, Aliasing(kernel, options.overlapping), positions)
    if not all(_ends_only_in(roots, load.result, uses) for load in in_place):
        raise Refusal("the kernel has another use for the result's old values")
    return replace(product, in_place=tuple(in_place))


def _roots_of_first_product(
    outputs: Sequence[Output], indexer: Indexer, target: Target, options: Options
) -> list[Output]:
    """The search stops once there are too many, so that it stays short in a kernel with hundreds of stores."""
    roots: list[Output] = []
    for output in outputs:
        if len(roots) > MAX_ROOTS:
            break
        if sum(length != 1 for length in output.domain) in (1, 2):
            finder = _SumFinder(indexer, output, target, options)
            if finder.sums_under(indexer.inputs(output, finder.index)):
                roots.append(output)
    if not roots:
        raise Refusal("its sums don't go straight to a store of two axes: they are reduced, rescaled or reshaped first")
    return roots


class _SumFinder:
    """Matches sums at the index of one root. The axis along which that root is contiguous counts as the columns."""

    def __init__(self, indexer: Indexer, root: Output, target: Target, options: Options) -> None:
        self.indexer, self.target, self.fp_fusion = indexer, target, options.fp_fusion
        self.index = indexer.identity(root.domain)
        address = indexer.address(root, self.index)
        variables = [var for position in self.index if (var := position.variable)]
        variables.sort(key=lambda var: address.coefficient(var) == root.dtype.size)
        self.rows, self.columns = variables if len(variables) == 2 else (Var(1), *variables)
        self.axes = Axis(self.rows), Axis(self.columns)

    def sums_under(self, elements: Iterable[Element]) -> list[Sum]:
        """The sums that these elements need."""
        found: dict[Element, Sum] = {}
        pending, seen = list(elements), set[Element]()
        while pending:
            element = pending.pop()
            op = element.value.op
            if element in seen or not op or not element.value.shape:
                continue
            seen.add(element)
            if matched := self._sum(element):
                found[element] = matched
                pending += [matched.start] if matched.start else []
            elif self.indexer.is_lazy(op):
                pending += self.indexer.inputs(op, element.at)
            if sum(len(each.terms) for each in found.values()) > MAX_TERMS:
                raise Refusal(f"it is one of more than {MAX_TERMS} products that are stored together")
        if len({element.value for element in found}) < len(found):
            raise Refusal("its result is used both as it is and transposed")
        return list(found.values())

    def _sum(self, element: Element) -> Sum | None:
        result, index = element
        has_plain_index = all(position is ZERO or position.variable for position in index)
        if not has_plain_index or variables_of(index) != variables_of(self.index) or not self._can_add(result.dtype):
            return None
        if loop := result.defined_by(ops.For):
            return self._sum_in_loop(loop, element)
        if dot := result.defined_by(ops.Dot):
            left, right, addend = self.indexer.inputs(dot, index)
            term = self._term(left, right, self.indexer.depth(dot), dot, None)
            return Sum(result, addend, (term,)) if term else None
        term = self._reduced_product(element, None)
        return Sum(result, None, (term,)) if term and term.depth.extent >= SHORTEST_SUM_TO_BLOCK else None

    def _can_add(self, dtype: DType) -> bool:
        return dtype in (F32, I32) or (dtype is F64 and self.target.fp64_vectors)

    def _sum_in_loop(self, op: ops.For, element: Element) -> Sum | None:
        """Follows the yielded sum back through each term that the body adds, until it reaches the carried one."""
        if op.has_effects():
            return None
        position, loop = op.results.index(element.value), _depth_loop(op, self.indexer)
        carried, so_far = Element(op.carried[position], element.at), Element(op.body.yields[position], element.at)
        terms: list[Term] = []
        while (so_far := self.indexer.behind_views(so_far)) != carried:
            step = self._last_term(so_far, loop) if so_far.value in loop.inside else None
            if not step:
                return None
            term, so_far = step
            terms.insert(0, term)
        return Sum(element.value, Element(op.inits[position], element.at), tuple(terms)) if terms else None

    def _last_term(self, total: Element, loop: DepthLoop) -> tuple[Term, Element] | None:
        """The term that was added last to make this total, and what it was added to."""
        op = total.value.op
        if not isinstance(op, (ops.Dot, ops.Fma, ops.Add, ops.FAdd)):
            return None
        inputs = self.indexer.inputs(op, total.at)
        if isinstance(op, (ops.Dot, ops.Fma)):
            left, right, addend = inputs
            depth = self.indexer.depth(op) if isinstance(op, ops.Dot) else None
            term = self._term(left, right, depth, op, loop)
            return (term, addend) if term else None
        for addend, rest in (inputs, inputs[::-1]):
            addend = self.indexer.behind_views(addend)
            multiply = addend.value.defined_by(ops.Mul)
            if multiply and (term := self._term(*self._sides(multiply, addend.at), None, multiply, loop)):
                return term, rest
            if term := self._reduced_product(addend, loop):
                return term, rest
        return None

    def _reduced_product(self, element: Element, loop: DepthLoop | None) -> Term | None:
        reduction = element.value.defined_by(ops.Reduce)
        if not reduction or not element.value.shape or plain_combiner(reduction) not in ("add", "fadd"):
            return None
        (tile,), axis = reduction.tiles, reduction.axis
        depth = Var(tile.static_shape[axis])
        product = self.indexer.behind_views(Element(tile, (*element.at[:axis], depth.expr, *element.at[axis:])))
        multiply = product.value.defined_by(ops.Mul, ops.FMul)
        if not multiply or (isinstance(multiply, ops.FMul) and not self.fp_fusion):
            return None
        return self._term(*self._sides(multiply, product.at), depth, reduction, loop)

    def _sides(self, multiply: Op, index: Index) -> tuple[Element, Element]:
        left, right = self.indexer.inputs(multiply, index)
        return left, right

    def _term(self, first: Element, second: Element, depth: Var | None, op: Op, loop: DepthLoop | None) -> Term | None:
        """With no `depth`, each iteration adds a single outer product."""
        first, second = self.indexer.behind_views(first), self.indexer.behind_views(second)
        if self.columns in variables_of(first.at) or self.rows in variables_of(second.at):
            first, second = second, first
        along_rows, along_columns = variables_of(first.at), variables_of(second.at)
        if self.columns in along_rows or self.rows in along_columns:
            return None
        # Other sums are left to the passes for reductions and lazy loops, unless both operands are used many times.
        is_matrix = self.columns in along_columns
        if not isinstance(op, ops.Dot) and not (is_matrix and (depth or self.rows) in along_rows):
            return None
        if not isinstance(op, ops.Dot) and depth and depth not in along_columns:
            return None
        factors, dtype = self._narrowest((first, second), op.result.dtype)
        return Term(factors, dtype, depth or Var(1), loop, op.loc)

    def _narrowest(self, factors: tuple[Element, Element], total: DType) -> tuple[tuple[Element, Element], DType]:
        """A widening multiply-add takes factors of half the sum's width, so conversions to that width are dropped."""
        if not total.is_float:
            return factors, I16 if all(Intervals().fits(factor.value, I16) for factor in factors) else total
        first, second = (self._before_widening(factor) for factor in factors)
        narrow = first.value.dtype
        can_widen = (narrow is F16 and self.target.has("zvfh")) or (narrow is BF16 and self.target.has("zvfbfwma"))
        if total is F32 and can_widen and second.value.dtype is narrow:
            return (first, second), narrow
        return factors, total

    def _before_widening(self, factor: Element) -> Element:
        widening = factor.value.defined_by(ops.FExt)
        return self.indexer.behind_views(self.indexer.source(widening, factor.at)) if widening else factor


def _depth_loop(loop: ops.For, indexer: Indexer) -> DepthLoop:
    inside = frozenset(loop.defined_inside())
    inductions = {loop.counter: Induction(indexer.expr(Element(loop.start)), indexer.expr(Element(loop.step)), True)}
    for carried, init, yielded in zip(loop.carried, loop.inits, loop.body.yields, strict=True):
        if carried.shape or carried.dtype.is_float or carried.dtype.bits < MIN_INDEX_BITS:
            continue
        # An i32 will be sign-extended, so it must grow without wrapping. For an i64 its value modulo 2**64 will do.
        for is_exact in [True] if carried.dtype is I32 else [False] if carried.dtype is PTR else [True, False]:
            expr_of = indexer.expr if is_exact else indexer.residue
            increment = expr_of(Element(yielded)) - expr_of(Element(carried))
            if not any(isinstance(atom, Opaque) and atom.value in inside for atom in increment.atoms()):
                inductions.setdefault(carried, Induction(expr_of(Element(init)), increment, is_exact))
    return DepthLoop(loop, inside, inductions)


def _ends_only_in(roots: Sequence[Output], tile: Value, uses: Uses) -> bool:
    """Whether all that is computed from the tile goes to these roots, so that it is dead once they are gone."""
    pending, seen = [tile], {tile}
    while pending:
        for user in uses.users(pending.pop()):
            if user in roots:
                continue
            further = [result for result in user.results if result.shape and result not in seen]
            if not isinstance(user, (ops.Elementwise, ops.View, ops.Dot, ops.Load, ops.For)) or user.has_effects():
                return False
            if isinstance(user, ops.Reshape) and not user.result.shape:
                return False
            pending += further
            seen.update(further)
    return True


def _check_memory(kernel: Kernel, product: Product, aliasing: Aliasing, positions: Positions) -> list[ops.Load]:
    """Returns the loads that read an element of the result before it is stored, and refuses any other hazard."""
    indexer = product.indexer
    effects = [op for op in kernel.body.walk() if op.has_own_effect and not indexer.is_in_fallback(op)]
    others = [op for op in effects if op not in product.roots]
    if any(isinstance(op, (ops.Fence, ops.Atomic, ops.Load)) for op in others):
        raise Refusal("the kernel also has an atomic, a barrier or a volatile load, which fix the order of its accesses")
    for root in product.roots:
        if any(write is not root and write in effects for write in aliasing.aliasing_writes(root)):
            raise Refusal(f"another store may overlap {aliasing.describe(root)}")
    between_roots = range(positions.of[product.roots[0]], positions.of[product.roots[-1]])
    if any(positions.of[op] in between_roots for op in others):
        raise Refusal("something else happens between its stores")

    factors = [factor for term in product.terms for factor in term.factors]
    for load, _ in _loads_under(factors, product):
        if aliasing.aliasing_writes(load):
            raise Refusal(f"a store may overlap {aliasing.describe(load)}, which it multiplies")
    starts = [each.start for each in product.sums if each.start]
    stored = [element for root in product.roots for element in indexer.inputs(root, product.index)]
    in_place = []
    for load, index in _loads_under(starts + stored, product):
        for write in aliasing.aliasing_writes(load):
            if indexer.is_in_fallback(write):
                continue
            is_same_element = write in product.roots and write.dtype.size == load.dtype.size
            is_same_element &= is_same_element and indexer.address(write, product.index) is indexer.address(load, index)
            comes_first = positions.block_of(load) is product.block and positions.of[load] < positions.of[write]
            if not (isinstance(write, ops.Store) and is_same_element and comes_first):
                raise Refusal(f"a store may overlap {aliasing.describe(load)}, which its result depends on")
            in_place.append(load)
    return in_place


def _loads_under(elements: Sequence[Element], product: Product) -> list[tuple[ops.Load, Index]]:
    """The loads that will be made again: those of tiles, and those of scalars in a loop along K."""
    in_loops = {value for term in product.terms if term.loop for value in term.loop.inside}
    sums = {each.result for each in product.sums}
    loads, pending, seen = [], list(elements), set(elements)
    while pending:
        value, index = pending.pop()
        op = value.op
        if not op or value in sums or not (value.shape or value in in_loops) or op.regions:
            continue
        if isinstance(op, ops.Load):
            loads.append((op, index))
        further = [element for element in product.indexer.inputs(op, index) if element not in seen]
        pending += further
        seen.update(further)
    return loads
