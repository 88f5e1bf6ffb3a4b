"""The rules for the types of each op of the tile IR. The loop IR shares those for scalars and for control flow."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.functions import FUNCTIONS
from tritonrv.compiler.ir.interpreter import round_to
from tritonrv.compiler.ir.nodes import Op, Value
from tritonrv.compiler.ir.schedule import Schedule
from tritonrv.compiler.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I32,
    I64,
    INTEGERS,
    PTR,
    DType,
    Shape,
    Symbol,
    Type,
    max_length,
)
from tritonrv.compiler.ir.verifier.checks import (
    Broken,
    require,
    require_elements,
    require_results,
    require_signature,
    scalar_types_of,
    types_of,
)

GRID_AXES = range(3)


@functools.singledispatch
def check_types(op: Op) -> None:
    raise Broken("the verifier has no rule for it")


def check_element_types(op: ops.Elementwise, operands: Sequence[Value]) -> None:
    """The rules that are the same for scalars, tiles and vectors. `operands` leaves out a `vl`."""
    dtype = op.results[0].dtype
    if isinstance(op, (ops.IntegerBinary, ops.FloatArithmetic)):
        require(dtype.kind == ("int" if isinstance(op, ops.IntegerBinary) else "float"), f"it can't work on {dtype}")
        require_elements(operands, *[dtype] * op.operand_count)
    elif isinstance(op, ops.Comparison):
        require(op.left.dtype.is_float == isinstance(op, ops.FCmp), f"it can't compare {op.left.dtype}")
        require_elements(operands, op.left.dtype, op.left.dtype)
        require(dtype is I1, "it should give i1")
    elif isinstance(op, ops.Cast):
        require(_can_cast(op, op.source.dtype, dtype), f"it can't turn {op.source.dtype} into {dtype}")
    elif isinstance(op, ops.Select):
        require_elements(operands, I1, dtype, dtype)
    elif isinstance(op, ops.AddPtr):
        require(op.pointer.dtype is dtype is PTR and op.offset.dtype.kind == "int", "it adds an integer to a pointer")
    elif isinstance(op, ops.Lookup):
        require_elements(operands, I32)
        require(op.table, "its table is empty")
    elif isinstance(op, ops.Math):
        _check_math(op)
    elif isinstance(op, ops.Map):
        require_signature(op.body, scalar_types_of(operands), scalar_types_of(op.results))
        require(not op.body.find(ops.Access), "its region touches memory")


def _can_cast(op: ops.Cast, old: DType, new: DType) -> bool:
    kinds = old.kind, new.kind
    match op:
        case ops.SExt() | ops.ZExt():
            return kinds == ("int", "int") and old.bits < new.bits
        case ops.Trunc():
            return kinds == ("int", "int") and old.bits > new.bits
        case ops.SIToFP() | ops.UIToFP():
            return kinds == ("int", "float")
        case ops.FExt():
            return kinds == ("float", "float") and old.bits < new.bits
        case ops.FTrunc():
            return kinds == ("float", "float") and old.bits >= new.bits and old is not new
        case ops.FloatToInteger():
            return old.is_float and new in (I32, I64)
    return old.bits == new.bits and set(kinds) != {"ptr", "float"}


def _check_math(op: ops.Math) -> None:
    require(op.function in FUNCTIONS, f"there is no function {op.function!r}")
    function = FUNCTIONS[op.function]
    families = {"float": (F16, BF16, F32, F64), "int": (I32, I64), "i1": (I1,), "i32": (I32,), "i64": (I64,)}
    chosen: dict[str, DType] = {}  # a call uses one type of each family throughout
    for family, value in zip((*function.operands, function.result), (*op.arguments, op.result), strict=True):
        fits = value.dtype in families[family] and chosen.setdefault(family, value.dtype) is value.dtype
        require(fits, f"the function goes from {function.operands} to {function.result}")


def _require_scalars_or_shaped_like(op: Op, like: Value) -> None:
    fits = all(operand.shape in ((), like.shape) for operand in op.operands)
    require(fits, "an operand is no scalar and has another shape")


def _require_axis(axis: int, tile: Value) -> None:
    require(axis in range(len(tile.shape)), f"its `axis` can't be {axis}")


def _resized(tile: Value, axis: int, *length: int | Symbol) -> Type:
    """The tile's type with another length on `axis`, or without that axis."""
    return Type(tile.dtype, (*tile.shape[:axis], *length, *tile.shape[axis + 1 :]))


def _size(shape: Shape) -> tuple[int, list[Symbol]]:
    """The product of the static lengths, and the symbolic ones in order."""
    static = [length for length in shape if isinstance(length, int)]
    return math.prod(static), [length for length in shape if isinstance(length, Symbol)]


@check_types.register
def _elementwise(op: ops.Elementwise) -> None:
    require(len({result.shape for result in op.results}) == 1, "its results need one shape")
    _require_scalars_or_shaped_like(op, op.results[0])
    require(op.results[0].shape or not isinstance(op, ops.Estimate), "it works on tiles only")
    check_element_types(op, op.operands)


@check_types.register
def _const(op: ops.Const) -> None:
    dtype, number = op.result.dtype, op.value
    require(op.result.type == Type(dtype), "a constant is a scalar")
    if isinstance(number, float):
        is_held = dtype.is_float and (not math.isfinite(number) or float(round_to(np.array(number), dtype)) == number)
    else:
        is_held = not dtype.is_float and dtype.wrap(number) == number
    require(is_held, f"the type doesn't hold {number!r}")


@check_types.register
def _iota(op: ops.Iota) -> None:
    require_results(op, Type(I32, (op.result.shape[0],)))


@check_types.register
def _view(op: ops.View) -> None:
    require_elements(op.operands, op.result.dtype)
    old, new = op.source.shape, op.result.shape
    if isinstance(op, ops.Broadcast):
        only_repeats = len(old) == len(new) and all(was in (1, now) for was, now in zip(old, new, strict=True))
        fits = not old or only_repeats
    elif isinstance(op, ops.Permute):
        fits = sorted(op.order) == list(range(len(old))) and new == tuple(old[axis] for axis in op.order)
    elif isinstance(op, ops.Slice):
        _require_axis(op.axis, op.source)
        ends = op.start, op.start + op.step * (max_length(new[op.axis]) - 1)
        is_inside = all(0 <= end < max_length(old[op.axis]) for end in ends)
        fits = is_inside and _resized(op.source, op.axis, new[op.axis]) == op.result.type
    else:
        fits = _size(old) == _size(new)
    require(fits, "the shapes don't fit")


@check_types.register
def _concat(op: ops.Concat) -> None:
    require(op.parts, "it has no parts")
    _require_axis(op.axis, op.result)
    length = sum(part.static_shape[op.axis] for part in op.parts)
    for part in op.parts:
        require_results(op, _resized(part, op.axis, length))


@check_types.register
def _gather(op: ops.Gather) -> None:
    _require_axis(op.axis, op.source)
    require(op.indices.dtype.kind == "int" and op.indices.shape == op.result.shape, "the indices don't fit")
    require_results(op, _resized(op.source, op.axis, op.indices.shape[op.axis]))


@check_types.register
def _histogram(op: ops.Histogram) -> None:
    require(op.values.dtype.kind == "int" and op.mask.dtype is I1, "it takes integers and a mask")
    _require_scalars_or_shaped_like(op, op.values)
    require_results(op, Type(I32, (op.result.shape[0],)))


@check_types.register
def _dot(op: ops.Dot) -> None:
    left, right, addend = op.left, op.right, op.addend
    require(len(addend.shape) in (2, 3), "its rank is neither 2 nor 3")
    *batch, rows, columns = addend.shape
    depth = left.shape[-1]
    require((left.shape, right.shape) == ((*batch, rows, depth), (*batch, depth, columns)), "the shapes don't fit")
    require(left.dtype.kind == right.dtype.kind == addend.dtype.kind != "ptr", "it mixes kinds of element")
    require(max(left.dtype.bits, right.dtype.bits) <= addend.dtype.bits, "an operand is wider than the sum")
    require_results(op, addend.type)


@check_types.register
def _packed_dot(op: ops.PackedDot) -> None:
    require(len(op.addend.shape) == 2, "its rank is not 2")
    (rows, lanes), instruction = op.addend.shape, op.instruction
    require((op.left.shape, op.right.shape) == ((rows, instruction.tile_lanes), (1, lanes)), "the shapes don't fit")
    has_whole_tiles = isinstance(lanes, int) and lanes % instruction.tile_lanes == 0
    require(has_whole_tiles or not instruction.is_matrix, "its lanes are no whole number of tiles")
    word = INTEGERS[instruction.word_bits]
    require_elements(op.operands, word, word, I32)
    require_results(op, op.addend.type)


@check_types.register
def _access(op: ops.Access) -> None:
    dtype = op.dtype
    if isinstance(op, ops.Load):
        require_elements(op.operands, PTR, I1, dtype)
    elif isinstance(op, ops.AtomicCas):
        require_elements(op.operands, PTR, dtype, dtype)
    else:
        require_elements(op.operands, PTR, dtype, I1)
    _require_scalars_or_shaped_like(op, op.pointer)
    require_results(op, *([] if isinstance(op, ops.Store) else [Type(dtype, op.pointer.shape)]))
    if isinstance(op, ops.AtomicRmw):
        require_signature(op.combiner, [Type(dtype)] * 2, [Type(dtype)])


@check_types.register
def _combining(op: ops.Combining) -> None:
    require(len({tile.shape for tile in op.tiles}) == 1, "its tiles need one shape")
    _require_axis(op.axis, op.tiles[0])
    require_signature(op.combiner, scalar_types_of(op.tiles) * 2, scalar_types_of(op.tiles))
    require_results(op, *(tile.type if isinstance(op, ops.Scan) else _resized(tile, op.axis) for tile in op.tiles))


@check_types.register
def _print(op: ops.Print) -> None:
    require(len(op.signed) == len(op.values), "`signed` needs a bool for each value")
    require_results(op)


@check_types.register
def _assert(op: ops.Assert) -> None:
    require_elements(op.operands, I1)
    require_results(op)


@check_types.register
def _for(op: ops.For) -> None:
    require(types_of(op.bounds) == [Type(op.start.dtype)] * 3, "its bounds need one scalar type")
    require(op.start.dtype.kind == "int", "it must count in integers")
    require_signature(op.body, types_of([op.start, *op.inits]), types_of(op.inits))
    require_results(op, *types_of(op.inits))


@check_types.register
def _while(op: ops.While) -> None:
    require_signature(op.test, types_of(op.inits), [Type(I1), *types_of(op.results)])
    require_signature(op.body, types_of(op.results), types_of(op.inits))


@check_types.register
def _if(op: ops.If) -> None:
    require(op.condition.type == Type(I1), "its condition must be a scalar i1")
    for region in op.regions:
        require_signature(region, [], types_of(op.results))


@check_types.register
def _nest(op: ops.Nest) -> None:
    require(op.roots and all(root.domain == op.shape for root in op.roots), "its roots need its shape")
    require(all(isinstance(store, ops.Store) for store in op.epilogue.ops), "its epilogue holds only stores")
    for region in op.regions:
        require_signature(region, [], [])
    require_results(op)
    if op.schedule:
        _check_schedule(op, op.schedule)


def _check_schedule(nest: ops.Nest, schedule: Schedule) -> None:
    order, tile = schedule.loop_order, schedule.register_tile
    covered = [*order, *(axis for group in schedule.flattened for axis in group[1:])]
    long_axes = [axis for axis, length in enumerate(nest.shape) if length != 1]
    require(sorted(covered) == long_axes, "its loops must cover each axis longer than 1 once")
    require(bool(schedule.reduction) == (nest.combined_axis is not None), "its `reduction` does not suit its roots")
    if nest.combined_axis is not None:
        require(order[-1] == nest.combined_axis, "the combined axis must be the innermost loop")
        order = order if schedule.vector_axis == nest.combined_axis else order[:-1]
    if schedule.vector_axis is not None:
        require(order[-1] == schedule.vector_axis, "only a combined axis may lie inside the vector axis")
    if schedule.cache_block is not None:
        is_blockable = schedule.vector_axis not in (None, nest.combined_axis) and not nest.body.find(ops.Atomic)
        require(schedule.cache_block > 0 and is_blockable, "its vector axis can't be cut into cache blocks")
    if tile:
        require(tile.axis is None or order[-2] == tile.axis, "a register tile's axis lies just outside the vector axis")
        require(tile.heights[-1] == 1, "a register tile's last blocks must be single rows")


@check_types.register
def _extent(op: ops.Extent) -> None:
    require(op.length.type == Type(I64), "it takes a scalar i64")
    require_results(op)


@check_types.register
def _grid(op: ops.ProgramId | ops.NumPrograms | ops.GridSize) -> None:
    require(op.axis in GRID_AXES, f"its `axis` can't be {op.axis}")
    require_results(op, Type(I64 if isinstance(op, ops.GridSize) else I32))


@check_types.register
def _program_range(op: ops.ProgramRange) -> None:
    require_results(op, Type(I64))


@check_types.register
def _buffer(op: ops.Buffer) -> None:
    require_results(op, Type(PTR))


@check_types.register
def _fence(op: ops.Fence) -> None:
    require_results(op)


@check_types.register
def _report(op: ops.Report) -> None:
    require(types_of(op.program) == [Type(I32)] * len(GRID_AXES), "it takes the program's three ids")
    require(op.data.type in (Type(PTR), Type(I64)) and op.size.type == Type(I64), "it takes an address and a size")
    require_results(op)
