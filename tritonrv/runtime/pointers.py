"""What a kernel does with its pointers, as far as the runtime needs to know before it runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from tritonrv.compiler.analysis.pointers import PointerFlow
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.types import PTR
from tritonrv.errors import Location

SIZES_THAT_NEED_ALIGNMENT = (2, 4, 8)


@dataclass(frozen=True)
class PointerUse:
    makes_pointers: bool  # from integers, or by loading them
    shows_addresses: bool  # It matters to the kernel what its pointers' values are.
    stored_to: frozenset[int]  # the parameters through which it may write
    alignments: Mapping[int, int]  # the widest element that it may reach through each parameter
    keeps_alignment: bool  # Every access is aligned if the parameters are.


def pointer_use(kernel: Kernel) -> PointerUse:
    flow, accesses = PointerFlow(kernel), kernel.body.find(ops.Access)
    makes_pointers = any(op.result.dtype is PTR for op in kernel.body.find(ops.Bitcast, ops.Load))
    shows_addresses = makes_pointers or any(map(_shows_an_address, kernel.body.walk()))

    alignments: dict[int, int] = {}
    keeps_alignment = not makes_pointers
    for size in SIZES_THAT_NEED_ALIGNMENT:
        pointers = flow.ancestors(access.pointer for access in accesses if access.dtype.size == size)
        alignments |= dict.fromkeys(_parameters_among(kernel, pointers), size)
        moves = [move for pointer in pointers if (move := pointer.defined_by(ops.AddPtr))]
        keeps_alignment &= all(move.size % size == 0 for move in moves)

    written = flow.ancestors(access.pointer for access in accesses if not isinstance(access, ops.Load))
    stored_to = _parameters_among(kernel, set(kernel.params) if makes_pointers else written)
    return PointerUse(makes_pointers, shows_addresses, frozenset(stored_to), alignments, keeps_alignment)


def parameters_behind(kernel: Kernel, access: str, line: Location | None = None) -> set[int]:
    """The parameters through which the kernel may "load" or "store", anywhere or on one line. An atomic does both."""
    accesses = [op for op in kernel.body.find(ops.Access) if op.name == access or isinstance(op, ops.Atomic)]
    pointers = [op.pointer for op in accesses if line is None or str(op.loc) == str(line)]
    return set(_parameters_among(kernel, PointerFlow(kernel).ancestors(pointers)))


def _parameters_among(kernel: Kernel, values: set[Value]) -> list[int]:
    return [position for position, param in enumerate(kernel.params) if param in values]


def _shows_an_address(op: Op) -> bool:
    if isinstance(op, ops.Store):
        return op.value.dtype is PTR
    return isinstance(op, (ops.Bitcast, ops.Print)) and any(operand.dtype is PTR for operand in op.operands)
