"""Fills in a product's origins and periods, and describes its operands to the cost model.

It learns by trial: each operand is reindexed into a block that is thrown away, and the result is analysed.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Opaque, Quotient, Var
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.strides import LaneStrides, constant_divisor
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder, Span
from tritonrv.compiler.contraction.depth import find_depth
from tritonrv.compiler.contraction.origins import find_origin
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product, Term
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import I64, MAX_SYMBOLIC_LENGTH, Type
from tritonrv.machine.cost_model import AccessPattern
from tritonrv.machine.product_costs import MAX_FUSED_EPILOGUE_OPS, MAX_PERIOD, Factor, Read

TRIAL_SHAPE = (1 << 20, 1 << 20)  # Any lengths will do, as long as they hide no run of a divided index.


@dataclass(frozen=True)
class Survey:
    """The operands are those of the first term. A plan that suits them is at least right for any others."""

    factors: tuple[Factor, Factor]
    pitches: tuple[Expr | None, Expr | None]  # the bytes between the contiguous lines of each factor
    has_light_epilogue: bool  # It can run on a microkernel's registers.
    relies_on_signs: bool  # as in `Reindexer`
    scalars: frozenset[Value]  # those of the kernel that the new code uses


def locate(product: Product, per_program: Collection[Value]) -> Product:
    """The product with its origins and periods. Raises `Refusal` if some part of it can't be reindexed."""
    exprs = [expr for reindexer in _Trial(product).everything() for expr in reindexer.substituted]
    before_loops = set(per_program).difference(*(term.loop.inside for term in product.terms if term.loop))
    axes = []
    for number, axis in enumerate(product.axes):
        period = max(_period(term.factors[number], axis.var, product.indexer) for term in product.terms)
        axes.append(replace(axis, origin=find_origin(axis.var, exprs, before_loops), period=period))

    def with_period(term: Term) -> Term:
        return replace(term, period=max(_period(factor, term.depth, product.indexer) for factor in term.factors))

    sums = [replace(each, terms=tuple(map(with_period, each.terms))) for each in product.sums]
    return replace(product, axes=(axes[ROWS], axes[COLUMNS]), sums=tuple(sums))


def survey(product: Product) -> Survey:
    trial = _Trial(product)
    relies_on_signs = any(reindexer.relies_on_signs for reindexer in trial.everything())
    (left, left_pitch), (right, right_pitch) = (_describe(product, axis) for axis in (ROWS, COLUMNS))
    scalars = frozenset(value for op in trial.b.block.walk() for value in op.operands)
    return Survey((left, right), (left_pitch, right_pitch), _has_light_epilogue(product), relies_on_signs, scalars)


def _period(factor: Element, var: Var, indexer: Indexer) -> int:
    """How many neighbours along `var` share the widest-ranging of the factor's loads, if that is a few."""
    divisors = []
    for load, index in indexer.lazy_ops([factor], ops.Load):
        for atom in indexer.address(load, index).atoms():
            division = atom.value.defined_by(ops.SDiv, ops.UDiv, ops.AShr, ops.LShr) if isinstance(atom, Opaque) else None
            if atom.variables == {var}:
                divisors.append(atom.divisor if isinstance(atom, Quotient) else division and constant_divisor(division))
    periods = [each for each in divisors if each and 1 < each <= MAX_PERIOD and each.bit_count() == 1]
    return min((period for period in periods if var.extent % period == 0), default=1)


class _Trial:
    """Reindexes parts of a product over a tile that starts at some unknown position."""

    def __init__(self, product: Product) -> None:
        self.product, self.b = product, ProductBuilder(Block(), product.loc)

    def everything(self) -> Iterator[Reindexer]:
        for term in self.product.terms:
            for axis in (ROWS, COLUMNS):
                yield from (reindexer for reindexer, _ in self.factor(term, axis))
        yield self.epilogue()[0]

    def factor(self, term: Term, axis: int) -> list[tuple[Reindexer, Value]]:
        """A tile for each phase along K, with the factor's own axis first and K second."""
        positions, steps = {axis: self._position(axis, along=0)}, self._span(along=1)
        known, phases = find_depth(self.b, self.product, term).known, []
        for phase in range(term.period):
            reindexer = Reindexer(self.b, self.product, positions, term, steps * term.period + phase, known)
            phases.append((reindexer, reindexer.value(term.factors[axis])))
        return phases

    def epilogue(self) -> tuple[Reindexer, list[ops.Store]]:
        b, product = self.b, self.product
        sums = {each.result: Value(Type(each.result.dtype, TRIAL_SHAPE)) for each in product.sums}
        reindexer = Reindexer(b, product, {axis: self._position(axis, axis) for axis in (ROWS, COLUMNS)}, sums=sums)
        for each in product.sums:
            if each.start:
                reindexer.value(each.start)
        stores = []
        for root in product.roots:
            value = reindexer.value(element_of(root.value, product.index))
            operands = [b.broadcast(each, TRIAL_SHAPE) for each in (reindexer.pointer(root, product.index), value)]
            stores.append(ops.Store([*operands, reindexer.mask(root, product.index)], root.loc))
        b.block.ops += stores
        return reindexer, stores

    def analysed(self) -> tuple[Indexer, Var, Var]:
        indexer = Indexer(Kernel("trial", self.b.block, self.b.loc))
        first, second = (position.variable for position in indexer.identity(TRIAL_SHAPE))
        assert first and second
        return indexer, first, second

    def _position(self, axis: int, along: int) -> Expr:
        period = self.product.axes[axis].period
        return self._span(along) * period + (Computed(Value(Type(I64)), 0, period - 1).expr if period > 1 else ZERO)

    def _span(self, along: int) -> Expr:
        b = self.b
        return b.coordinate(Span(b.number(Value(Type(I64))), b.number(TRIAL_SHAPE[along]), TRIAL_SHAPE[along]), along)


def _describe(product: Product, axis: int) -> tuple[Factor, Expr | None]:
    trial, term = _Trial(product), product.terms[0]
    tiles = [trial.b.broadcast(trial.b.as_factor(tile, term.dtype), TRIAL_SHAPE) for _, tile in trial.factor(term, axis)]
    indexer, *variables = trial.analysed()
    elements = [Element(tile, indexer.identity(TRIAL_SHAPE)) for tile in tiles]
    strides = [LaneStrides(indexer, var, may_run=lambda _: True) for var in variables]
    reads, pitches, is_regular = [], [], True
    for load, index in indexer.lazy_ops(elements, ops.Load):
        address = indexer.address(load, index)
        along = [each.of(address) for each in strides]
        has_contiguous_axis = Expr.of(load.dtype.size) in along
        own, depth = (_pattern(stride, load.dtype.size, has_contiguous_axis) for stride in along)
        reads.append(Read(8 * load.dtype.size, own, depth))
        pitches += [stride for stride in along if stride and stride.constant not in (0, load.dtype.size)]
        is_regular &= not indexer.guards(load, index) and all(address.derivative(var) for var in variables)
    work = _arithmetic(elements, indexer)
    is_plain = is_regular and len(reads) == term.period and all(isinstance(op, (ops.SExt, ops.FExt)) for op in work)
    widths = tuple(max(value.dtype.bits for value in op.operands + op.results) for op in work if not isinstance(op, ops.Bitcast))
    own_run, depth_run = (min(each.longest_strip, MAX_SYMBOLIC_LENGTH) for each in strides)
    factor = Factor(term.dtype.bits, tuple(reads), widths, term.period, is_plain, own_run, depth_run)
    scalar_pitches = (pitch for pitch in pitches if all(not atom.variables for atom in pitch.atoms()))
    return factor, next(scalar_pitches, None)


def _pattern(stride: Expr | None, size: int, has_contiguous_axis: bool) -> AccessPattern:
    if stride is None:
        return AccessPattern.INDEXED
    if stride.constant in (0, size):
        return AccessPattern.CONTIGUOUS if stride.constant else AccessPattern.UNIFORM
    is_unknown = stride.constant is None and not has_contiguous_axis
    return AccessPattern.PERHAPS_CONTIGUOUS if is_unknown else AccessPattern.STRIDED


def _arithmetic(elements: Collection[Element], indexer: Indexer) -> list[ops.Elementwise]:
    """The ops on loaded data between the loads and these elements."""
    found: dict[ops.Elementwise, None] = {}
    pending, seen = list(elements), set(elements)
    while pending:
        value, index = pending.pop()
        op = value.defined_by(ops.Elementwise, ops.View)
        if op and indexer.reads_data(value):
            if isinstance(op, ops.Elementwise):
                found[op] = None
            further = [element for element in indexer.inputs(op, index) if element not in seen]
            pending += further
            seen.update(further)
    return list(found)


def _has_light_epilogue(product: Product) -> bool:
    """A register tile leaves one vector spare, and its epilogue is written out once for each row."""
    if len(product.sums) > 1 or product.in_place or not all(isinstance(root, ops.Store) for root in product.roots):
        return False
    trial = _Trial(product)
    _, stores = trial.epilogue()
    indexer, _, lane = trial.analysed()
    index = indexer.identity(TRIAL_SHAPE)
    values = [Element(store.value, index) for store in stores]
    loads = [(load, at) for load, at in indexer.lazy_ops(values, ops.Load) if lane in at[COLUMNS].variables]
    for access, at in [*loads, *((store, index) for store in stores)]:
        if indexer.guards(access, at) or indexer.address(access, at).coefficient(lane) != access.dtype.size:
            return False
    return len(loads) <= 1 and len(_arithmetic(values, indexer)) <= MAX_FUSED_EPILOGUE_OPS
