"""The rules for the types of each op of the loop IR."""

from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import OPS_BY_NAME, Op, Value
from tritonrv.compiler.ir.types import F16, I1, I32, I64, INTEGERS, PTR, DType, Type
from tritonrv.compiler.ir.verifier.checks import require, require_elements, require_results, require_signature, types_of
from tritonrv.compiler.ir.verifier.tile_rules import check_element_types, check_types
from tritonrv.machine.registers import MAX_LMUL


def check_loop_types(op: Op, level: Level) -> None:
    if not isinstance(op, (ops.Control, ops.Instruction, ops.PackedMultiplyAdd)):
        lengths = {value.type.lanes for value in op.operands + op.results if value.is_vector}
        require(len(lengths) <= 1, "it mixes the vectors of two nests")
    if isinstance(op, ops.Elementwise):
        _check_elementwise(op, level)
    elif isinstance(op, ops.VectorOp):
        _require_i64([op.vl])
        _check_vector_op(op)
    elif isinstance(op, ops.ScalarAccess):
        _check_scalar_access(op)
    else:
        _check_other(op)


def _require_i64(values: Sequence[Value]) -> None:
    require(all(value.type == Type(I64) for value in values), "an address, a position or a length is no scalar i64")


def _require_vectors(values: Sequence[Value]) -> None:
    require(values and all(value.is_vector for value in values), "a vector is needed where it has a scalar")
    require(len(set(types_of(values))) == 1, "its vectors need one type")


def _check_elementwise(op: ops.Elementwise, level: Level) -> None:
    operands = op.operands[: op.operand_count]
    require(op.result.is_vector == any(value.is_vector for value in operands), "only vectors give a vector")
    if op.result.is_vector and level is Level.RVV:
        require(isinstance(op, ops.Bitcast), "no instruction has been selected for it")
    _require_i64(op.operands[op.operand_count :])
    check_element_types(op, operands)


def _check_vector_op(op: ops.VectorOp) -> None:
    match op:
        case ops.Splat():
            _require_vectors(op.results)
            require(op.source.type == Type(op.result.dtype), "it takes a scalar of its result's type")
        case ops.LaneIndex():
            _require_vectors(op.results)
            require(op.result.dtype.kind == "int", "it gives integers")
        case ops.KeepTail():
            _require_vectors([op.old, op.result])
            require_elements([op.new], op.old.dtype)
        case ops.Slide():
            _require_vectors([op.source, op.result])
            _require_i64([op.distance])
        case ops.AnyLane():
            _require_vectors([op.mask])
            require_elements([op.mask], I1)
            require_results(op, Type(I1))
        case ops.VReduce():
            _require_vectors([op.source])
            require(issubclass(OPS_BY_NAME.get(op.combiner, Op), ops.Commutative), f"it can't apply {op.combiner!r}")
            require(op.start.type == Type(op.source.dtype), "it starts from a scalar of the vector's type")
            require_results(op, op.start.type)
            _check_reduction_steps(op)
        case ops.PackedMultiplyAdd():
            _check_packed_multiply_add(op)
        case ops.VectorAccess():
            _require_i64([op.address] if op.stride.is_vector else [op.address, op.stride])
            require_elements([op.mask], I1)
            _require_vectors(op.operands[3:-1] + op.results)
            if isinstance(op, ops.LoadFields):
                _check_load_of_fields(op)
            else:
                require(len(op.results) == isinstance(op, ops.VLoad), "only a load has a result")
            if isinstance(op, ops.StoreZipped):
                _check_zip(op, op.fields[0].dtype)
                require(op.stride.constant == len(op.fields) * op.fields[0].dtype.size, "it would write the gaps")


def _check_packed_multiply_add(op: ops.PackedMultiplyAdd) -> None:
    word = INTEGERS[op.instruction.word_bits]
    _require_vectors(op.sums + op.results)
    require_elements(op.operands[:-1], word, *[word] * len(op.results), *[I32] * len(op.results))
    require(op.right.type.lanes is op.results[0].type.lanes, "its right operand needs the lanes of its sums")
    require(all(left.is_vector == op.instruction.is_matrix for left in op.lefts), "only a matrix takes a left vector")


def _check_load_of_fields(op: ops.LoadFields) -> None:
    require(len(op.results) == len(op.positions), "it gives a vector for each position")
    require(list(op.positions) == sorted({0, *op.positions}), "its positions must rise from 0")
    require(op.stride.constant and not op.stride.constant % op.dtype.size, "its stride is a fixed number of elements")
    require(op.span <= op.record_length, "its fields must lie within one record")
    if isinstance(op, ops.LoadUnzipped):
        _check_zip(op, op.dtype)
    else:
        require(op.mask.constant == 1, "segments have no mask")
        require(2 <= op.span <= MAX_LMUL, f"a segment has from 2 to {MAX_LMUL} fields")


def _check_zip(op: ops.VectorAccess, dtype: DType) -> None:
    require(op.mask.is_vector or op.mask.constant == 1, "its mask is a vector, or true")
    require(dtype.bits < I64.bits, "a pair of its elements must fit in an integer")
    require(op.stride.constant in [length * dtype.size for length in (2, 4, 8)], "its records have 2, 4 or 8 elements")


def _check_reduction_steps(op: ops.VReduce) -> None:
    require(op.whole or not op.steps, "only a whole register group can be halved or widened")
    assert op.source.type.lanes
    halvings = len(op.steps) - op.steps.count("widen")
    require(not halvings or op.source.type.lanes.count >> halvings, "it halves its vector too often")
    widenings = len(op.steps) - op.steps.count("halve")
    is_sum_of_f16 = op.combiner == "fadd" and op.source.dtype is F16
    require(widenings <= is_sum_of_f16, "only a sum of f16 can be widened, and only once")


def _check_strip_layout(op: ops.Strips) -> None:
    require(op.layout == "loop" or not op.runs, "strips that may end early need a plain loop")
    if op.layout == "peel_last":
        require(op.body.yields[0].defined_by(ops.SetVl), "a peeled loop takes its length from a `setvl`")


def _check_scalar_access(op: ops.ScalarAccess) -> None:
    _require_i64([op.address])
    data = op.operands[1:] + op.results
    require(set(types_of(data)) == {Type(data[0].dtype)}, "its data need one scalar type")
    require(len(op.results) != isinstance(op, ops.ScalarStore), "all but a store have one result")
    if isinstance(op, ops.ScalarRmw):
        require_signature(op.combiner, [op.value.type] * 2, [op.value.type])


def _check_other(op: Op) -> None:
    match op:
        case ops.Strips():
            _require_i64([op.start, op.stop])
            require_signature(op.body, types_of([op.start, *op.inits]), types_of([op.start, *op.inits]))
            require_results(op, *types_of(op.inits))
            _check_strip_layout(op)
        case ops.Length() | ops.Table() | ops.Buffer():
            _require_i64([*op.operands, op.result])
        case ops.Extract():
            _require_vectors([op.source])
            _require_i64([op.position])
            require_results(op, Type(op.source.dtype))
        case ops.StoreSegments():
            _require_i64([op.address, op.stride, op.vl])
            _require_vectors(op.fields)
            require_results(op)
        case ops.ToPointer():
            _require_i64([op.address])
            require_results(op, Type(PTR))
        case ops.Undefined():
            require(len(op.results) == 1, "it gives one value")
        case ops.Instruction():  # LLVM's verifier checks the intrinsic's signature
            require(len(op.results) <= 1, "it gives at most one value")
        case _:
            check_types(op)
