"""Describes a product's operands and its epilogue to the cost model, from a trial of the code for them."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tritonrv.compiler.analysis.expressions import ZERO, Expr, Opaque
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.analysis.tile_graph import Element
from tritonrv.compiler.contraction.product import COLUMNS, ROWS, Product, Sum, Term
from tritonrv.compiler.contraction.reindexing import Reindexer
from tritonrv.compiler.contraction.trial import TRIAL_SHAPE, Trial, unknown
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Value
from tritonrv.machine.cost_model import AccessPattern
from tritonrv.machine.product_costs import LONGEST_ITERATION, MAX_FUSED_EPILOGUE_OPS, Factor, Read

LONGEST_GROUP = 1024
MAX_CASTS_OF_A_PLAIN_LOAD = 2
VECTOR_OPERATIONS_OF_A_TEST = 2  # the comparison, and the addition before it or the `and` after it


@dataclass(frozen=True)
class Survey:
    """`factors` are those of the first term. A plan that suits them is at least right for any others."""

    factors: tuple[Factor, Factor]
    pitches: tuple[Expr | None, Expr | None]  # the bytes between the contiguous lines of each factor
    staged_loads: Mapping[tuple[Term, int], Mapping[Element, int]]  # by term and axis, each with its `Read.group`
    iterations: Mapping[tuple[Term, int], int]  # by term and axis, as `Factor.iteration`
    has_light_epilogue: bool  # It can run on a microkernel's registers.
    relies_on_signs: bool  # as in `Reindexer`
    scalars: frozenset[Value]  # Among these are all the kernel's scalars that the new code uses.


class _Description(NamedTuple):
    factor: Factor
    pitch: Expr | None
    staged_loads: dict[Element, int]


def survey(product: Product) -> Survey:
    trial = Trial(product)
    sides = [(term, axis) for term in product.terms for axis in (ROWS, COLUMNS)]
    phases = {side: trial.factor(*side) for side in sides}
    reindexers = [*trial.outside_terms(), *(reindexer for each in phases.values() for reindexer, _ in each)]
    scalars = frozenset(value for op in trial.b.block.ops for value in op.operands)
    described = {side: _describe(trial, *side, phases[side]) for side in sides}
    left, right, *_ = described.values()
    return Survey(
        (left.factor, right.factor),
        (left.pitch, right.pitch),
        {side: description.staged_loads for side, description in described.items()},
        {side: description.factor.iteration for side, description in described.items()},
        _has_light_epilogue(product, trial),
        any(reindexer.relies_on_signs for reindexer in reindexers),
        scalars,
    )


def _describe(trial: Trial, term: Term, axis: int, phases: list[tuple[Reindexer, Value]]) -> _Description:
    tiles = [trial.b.broadcast(trial.b.as_factor(tile, term.dtype), TRIAL_SHAPE) for _, tile in phases]
    first_phase, _ = phases[0]
    uses = Counter(element.value for element in first_phase.loaded)
    originals = {first_phase.value(element): element for element in first_phase.loaded if uses[element.value] == 1}
    indexer, *variables = trial.analysed()
    elements = [Element(tile, indexer.identity(TRIAL_SHAPE)) for tile in tiles]
    lane_strides = [LaneStrides(indexer, var, may_run=lambda _: True) for var in variables]

    loads = indexer.lazy_ops(elements, ops.Load)
    reads, pitches, staged_loads = [], [], {}
    for load, index in loads:
        strides, size = [each.of(indexer.address(load, index)) for each in lane_strides], load.dtype.size
        along_own_axis, along_depth = (_pattern(stride, size, Expr.of(size) in strides) for stride in strides)
        read = Read(8 * size, along_own_axis, along_depth)
        if read.is_slow and (original := originals.get(load.result)):
            read = replace(read, group=_group_of(trial, original, term, axis))
            if read.is_staged:
                staged_loads[original] = read.group
        reads.append(read)
        pitches += [each for each in strides if each and each.constant not in (0, size) and not each.variables]
    addresses = [indexer.address(*load) for load in loads]
    masks = [guard.expr for load in loads for guard in indexer.guards(*load)]
    row_strides = [address.coefficient(variables[0]) for address in addresses]

    work = _arithmetic(elements, indexer)
    only_converts = all(isinstance(op, ops.Cast) for op in work)
    is_one_load = only_converts and len(work) <= MAX_CASTS_OF_A_PLAIN_LOAD * term.period and len(reads) <= term.period
    is_plain = is_one_load and not masks and all(each.derivative(var) for each in addresses for var in variables)
    has_plain_rows = is_plain or (is_one_load and term.period == 1 and _has_stride_along_k(trial, tiles[0]))
    iteration = _plain_iteration(trial, term, axis) if is_one_load and not has_plain_rows else 0
    if not is_plain and (has_plain_rows or iteration):
        pitches.append(ZERO)  # Rows that are not evenly spaced are taken to spread over the sets of a cache.

    instructions = [op for op in work if not isinstance(op, ops.Bitcast)]
    widths = tuple(max(value.dtype.bits for value in op.operands + op.results) for op in instructions)
    own_run, depth_run = (each.longest_strip for each in lane_strides)
    indexing = _index_arithmetic(addresses + masks, indexer)
    on_vectors = [op for op in indexing if isinstance(op, (ops.ICmp, ops.And)) and 1 not in op.result.shape]
    factor = Factor(
        term.dtype.bits, tuple(reads), widths, term.period, is_plain, own_run, depth_run,
        index_operations=len(indexing), vector_mask_operations=VECTOR_OPERATIONS_OF_A_TEST * len(on_vectors),
        has_plain_rows=has_plain_rows or bool(iteration), iteration=iteration,
        row_stride=max((math.inf if stride is None else abs(stride) for stride in row_strides), default=math.inf),
    )  # fmt: skip
    return _Description(factor, next(iter(pitches), None), staged_loads)


def _has_stride_along_k(trial: Trial, tile: Value) -> bool:
    """Whether each load behind a trial's tile has no mask, and an address that is linear along K."""
    element = Element(trial.b.broadcast(tile, TRIAL_SHAPE))
    indexer, _, along_k = trial.analysed()
    loads = indexer.lazy_ops([element._replace(at=indexer.identity(TRIAL_SHAPE))], ops.Load)
    strides = [None if indexer.guards(*load) else indexer.address(*load).derivative(along_k) for load in loads]
    return all(stride and not stride.variables for stride in strides)


def _plain_iteration(trial: Trial, term: Term, axis: int) -> int:
    """As `Factor.iteration`. A loop over a convolution's taps has such iterations, and so has one over pages."""
    at, length = trial.at_term(term, axis), term.depth.extent
    are_all_whole = term.period == 1 and not at.known
    if not (term.loop and are_all_whole and length <= LONGEST_ITERATION):
        return 0
    within_iteration = replace(at, depth=unknown() * length + trial.counting(along=1, length=length))
    tile = Reindexer(trial.b, trial.product, within_iteration).value(term.factors[axis])
    return length if _has_stride_along_k(trial, tile) else 0


def _pattern(stride: Expr | None, size: int, has_contiguous_axis: bool) -> AccessPattern:
    if stride is None:
        return AccessPattern.INDEXED
    if stride.constant in (0, size):
        return AccessPattern.CONTIGUOUS if stride.constant else AccessPattern.UNIFORM
    is_unknown = stride.constant is None and not has_contiguous_axis
    return AccessPattern.PERHAPS_CONTIGUOUS if is_unknown else AccessPattern.STRIDED


def _group_of(trial: Trial, load: Element, term: Term, axis: int) -> int:
    """As `Read.group`. A load that does not vary within a group comes out as a tile of length 1 along K."""
    at, group = trial.at_term(term, axis), LONGEST_GROUP
    while group >= max(term.period, 2):
        within_group = replace(at, depth=unknown() * group + trial.counting(along=1, length=group))
        if Reindexer(trial.b, trial.product, within_group).value(load).shape[1:] == (1,):
            return group
        group //= 2
    return 1


def _arithmetic(elements: Collection[Element], indexer: Indexer) -> list[ops.Elementwise]:
    """The ops on data between the loads, or the sums, and these elements."""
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


def _index_arithmetic(exprs: Collection[Expr], indexer: Indexer) -> list[ops.Elementwise]:
    """The ops behind the parts of these addresses and conditions that the index analysis can't look into."""
    atoms = [atom for expr in exprs for atom in expr.atoms() if isinstance(atom, Opaque) and atom.value.shape]
    behind = indexer.lazy_ops([Element(atom.value, atom.index) for atom in atoms], ops.Elementwise)
    return [op for op, _ in behind if not isinstance(op, ops.Cast)]


def _has_light_epilogue(product: Product, trial: Trial) -> bool:
    """A register tile leaves one vector spare, and its epilogue is written out once for each row."""
    has_one_sum = len(product.totals) == 1 and isinstance(product.totals[0], Sum)
    ends_in_registers = has_one_sum and not any(term.is_compensated for term in product.terms)
    if not ends_in_registers or product.old_values or not all(isinstance(root, ops.Store) for root in product.roots):
        return False
    indexer, _, lane = trial.analysed()
    index = indexer.identity(TRIAL_SHAPE)
    values = [Element(store.value, index) for store in trial.stores]
    loads = [(load, at) for load, at in indexer.lazy_ops(values, ops.Load) if lane in at[COLUMNS].variables]
    for access, at in [*loads, *((store, index) for store in trial.stores)]:
        if indexer.guards(access, at) or indexer.address(access, at).coefficient(lane) != access.dtype.size:
            return False
    instructions = [op for op in _arithmetic(values, indexer) if not isinstance(op, ops.Bitcast)]
    return len(loads) <= 1 and len(instructions) <= MAX_FUSED_EPILOGUE_OPS
