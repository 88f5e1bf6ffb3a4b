"""Selects instructions for vector loads and stores: contiguous, strided, indexed, or in segments."""

import itertools

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import PTR, Type
from tritonrv.compiler.rvv.instructions import UNDISTURBED, Instructions


def carry_last_loads(kernel: Kernel) -> None:
    """Lets the first load of a chain take its tail from the last one of the iteration before.

    Nothing reads that tail, so it may as well start out undefined. The loops are changed in place.
    """
    for block in kernel.body.blocks():
        for loop in [op for op in block.ops if isinstance(op, ops.For)]:
            loads = _loads_of_factors(loop.body)
            if len(loads) < 2 or loads[0].result.type != loads[-1].result.type:
                continue
            first, last = loads[0], loads[-1]
            if first.other.defined_by(ops.Undefined) and first.other not in loop.defined_inside():
                carried = Value(last.result.type)
                loop.operands.append(first.other)
                loop.body.args.append(carried)
                loop.body.yields.append(last.result)
                loop.results.append(Value(carried.type, loop))
                first.other = carried


def chain_loads(kernel: Kernel) -> dict[ops.VLoad, Value]:
    """For each load that feeds multiply-adds in place, finds the one before it, from which it may take its tail.

    The two then share a register and a tail policy with those multiply-adds, so no `vsetvli` comes between them.
    """
    tails: dict[ops.VLoad, Value] = {}
    for block in kernel.body.blocks():
        loads = _loads_of_factors(block)
        if not loads:
            continue
        position_of = {op: position for position, op in enumerate(block.ops)}
        last_use = {value: position_of[op] for op in block.ops for value in op.operands}
        for earlier, later in itertools.pairwise(loads):
            is_register_free = last_use[earlier.result] < position_of[later]
            if is_register_free and earlier.result.type == later.result.type and later.other.defined_by(ops.Undefined):
                tails[later] = earlier.result
    return tails


def _loads_of_factors(block: Block) -> list[ops.VLoad]:
    factors = {factor for op in block.ops if isinstance(op, ops.Fma) and op.in_place for factor in (op.left, op.right)}
    return [op for op in block.ops if isinstance(op, ops.VLoad) and op.result in factors]


def load(rvv: Instructions, op: ops.VLoad, tail: Value) -> Value:
    """The lanes that are not loaded come from `tail`, a value of the old kernel."""
    (loaded,) = _access(rvv, op, rvv.new(tail))
    return loaded


def store(rvv: Instructions, op: ops.VStore) -> None:
    fields = [rvv.new(field) for field in op.fields]
    if len(fields) == 1:
        _access(rvv, op, *fields)
        return
    assert op.mask.constant, "a nest stores segments only where no mask is left"
    is_contiguous = op.stride.constant == len(fields) * fields[0].dtype.size
    operands = [rvv.new(op.address), rvv.new(op.stride), *fields, rvv.vl]
    rvv.builder.emit("store_segments", operands, contiguous=is_contiguous)


def _access(rvv: Instructions, op: ops.VectorAccess, vector: Value) -> list[Value]:
    """The intrinsics for loads and stores take the same operands. `vector` is a load's tail, or what a store writes."""
    is_load = isinstance(op, ops.VLoad)
    stride, mask, dtype = rvv.new(op.stride), rvv.new(op.mask), vector.dtype
    pointer = rvv.builder.emit("to_pointer", [rvv.new(op.address)], [Type(PTR)]).result

    if stride.is_vector:
        intrinsic = "vluxei" if is_load else "vsoxei"  # A store is ordered, as two lanes may have the same address.
        mnemonic, operands = f"{intrinsic}64.v", [vector, pointer, stride]
    elif stride.constant == dtype.size:
        intrinsic = "vle" if is_load else "vse"
        mnemonic, operands = f"{intrinsic}{dtype.bits}.v", [vector, pointer]
    else:
        intrinsic = "vlse" if is_load else "vsse"
        mnemonic, operands = f"{intrinsic}{dtype.bits}.v", [vector, pointer, stride]

    if mask.constant == 1:
        operands.append(rvv.vl)
    else:
        intrinsic += ".mask"
        operands += [rvv.splat(mask), rvv.vl]
        if is_load:
            operands.append(rvv.i64(UNDISTURBED))
    return rvv.emit(intrinsic, mnemonic, operands, vector.type if is_load else None, dtype.bits).results
