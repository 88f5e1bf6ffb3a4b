"""Fills in a product's origins and periods, and describes its operands to the cost model.

It learns by trial: each operand is reindexed into a block that is thrown away, and the result is analysed.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Opaque, Quotient, Var
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.strides import LaneStrides, constant_divisor
from tritonrv.compiler.analysis.tile_graph import Element, element_of
from tritonrv.compiler.contraction.builder import Computed, ProductBuilder, Span
from tritonrv.compiler.contraction.depth import find_depth
from tritonrv.compiler.contraction.origins import find_origin, find_row_counter
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product, Term
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import I64, MAX_SYMBOLIC_LENGTH, Type
from tritonrv.machine.cost_model import AccessPattern
from tritonrv.machine.product_costs import MAX_FUSED_EPILOGUE_OPS, MAX_PERIOD, Factor, Read

TRIAL_SHAPE = (1 << 20, 1 << 20)  # Any lengths will do, as long as they hide no run of a divided index.
LONGEST_GROUP = 1024


@dataclass(frozen=True)
class Survey:
    """The operands are those of the first term. A plan that suits them is at least right for any others."""

    factors: tuple[Factor, Factor]
    staged_loads: Mapping[tuple[Term, int], Mapping[Element, int]]  # by term and axis, each with its `Read.group`
    pitches: tuple[Expr | None, Expr | None]  # the bytes between the contiguous lines of each factor
    has_light_epilogue: bool  # It can run on a microkernel's registers.
    relies_on_signs: bool  # as in `Reindexer`
    scalars: frozenset[Value]  # those of the kernel that the new code uses


def locate(product: Product, per_program: Collection[Value]) -> Product:
    """The product with its origins and periods. Raises `Refusal` if some part of it can't be reindexed."""
    trial, loops = _Trial(product), [term.loop for term in product.terms if term.loop]
    left, right = (
        [expr for term in product.terms for reindexer, _ in trial.factor(term, axis) for expr in reindexer.substituted]
        for axis in (ROWS, COLUMNS)
    )
    exprs = left + right + trial.epilogue()[0].substituted
    before_loops = set(per_program).difference(*(loop.inside for loop in loops))
    axes = []
    for number, axis in enumerate(product.axes):
        if axis.var.extent > 1:
            origin = find_origin(axis.var, exprs, before_loops)
        else:
            origin = find_row_counter(left, right, before_loops)
        period = max(_period(term.factors[number], axis.var, product.indexer) for term in product.terms)
        axes.append(replace(axis, origin=origin, period=period))

    def with_period(term: Term) -> Term:
        left, right = (_period(factor, term.depth, product.indexer) for factor in term.factors)
        return replace(term, periods=(left, right))

    sums = [replace(each, terms=tuple(map(with_period, each.terms))) for each in product.sums]
    return replace(product, axes=(axes[ROWS], axes[COLUMNS]), sums=tuple(sums))


def survey(product: Product) -> Survey:
    trial = _Trial(product)
    relies_on_signs = any(reindexer.relies_on_signs for reindexer in trial.everything())
    described = {(term, axis): _describe(product, term, axis) for term in product.terms for axis in (ROWS, COLUMNS)}
    left, right, *_ = described.values()
    loads = {key: each.staged_loads for key, each in described.items()}
    scalars = frozenset(value for op in trial.b.block.walk() for value in op.operands)
    return Survey((left.factor, right.factor), loads, (left.pitch, right.pitch), _has_light_epilogue(product), relies_on_signs, scalars)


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
        reindexer = Reindexer(b, product, {axis: self._position(axis, axis) for axis in (ROWS, COLUMNS)}, given=sums)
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

    def group_of(self, load: Element, term: Term, axis: int) -> int:
        """As `Read.group`. A load that does not vary along K comes out as a tile of length 1 there."""
        b, known = self.b.apart(), find_depth(self.b, self.product, term).known
        positions, which = {axis: self._position(axis, along=0)}, Computed(Value(Type(I64)), 0, MAX_SYMBOLIC_LENGTH)
        group = LONGEST_GROUP
        while group >= max(term.period, 2):
            within = Computed(b.positions(TRIAL_SHAPE, 1), 0, group - 1)
            tile = Reindexer(b, self.product, positions, term, which.expr * group + within.expr, known).value(load)
            if tile.shape[1:] == (1,):
                return group
            group //= 2
        return 1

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


class _Description(NamedTuple):
    factor: Factor
    staged_loads: dict[Element, int]
    pitch: Expr | None


def _describe(product: Product, term: Term, axis: int) -> _Description:
    trial = _Trial(product)
    phases = trial.factor(term, axis)
    tiles = [trial.b.broadcast(trial.b.as_factor(tile, term.dtype), TRIAL_SHAPE) for _, tile in phases]
    first_phase, _ = phases[0]
    uses = Counter(element.value for element in first_phase.loaded)
    originals = {first_phase.value(element): element for element in first_phase.loaded if uses[element.value] == 1}
    indexer, *variables = trial.analysed()
    elements = [Element(tile, indexer.identity(TRIAL_SHAPE)) for tile in tiles]
    strides = [LaneStrides(indexer, var, may_run=lambda _: True) for var in variables]
    reads, loads, pitches, is_regular = [], dict[Element, int](), [], True
    for load, index in indexer.lazy_ops(elements, ops.Load):
        address, size = indexer.address(load, index), load.dtype.size
        along = [each.of(address) for each in strides]
        own, depth = (_pattern(stride, size, has_contiguous_axis=Expr.of(size) in along) for stride in along)
        read = Read(8 * size, own, depth)
        if read.is_slow and (original := originals.get(load.result)):
            read = replace(read, group=trial.group_of(original, term, axis))
            loads |= {original: read.group} if read.is_staged else {}
        reads.append(read)
        pitches += [stride for stride in along if stride and stride.constant not in (0, size)]
        is_regular &= not indexer.guards(load, index) and all(address.derivative(var) for var in variables)
    work = _arithmetic(elements, indexer)
    is_plain = is_regular and len(reads) <= term.period and all(isinstance(op, ops.Cast) for op in work)
    instructions = [op for op in work if not isinstance(op, ops.Bitcast)]
    widths = tuple(max(value.dtype.bits for value in op.operands + op.results) for op in instructions)
    own_run, depth_run = (each.longest_strip for each in strides)
    factor = Factor(term.dtype.bits, tuple(reads), widths, term.period, is_plain and len(work) <= 2 * term.period, own_run, depth_run)
    return _Description(factor, loads, next((pitch for pitch in pitches if not pitch.variables), None))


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
