"""Runs a launch. It extends the evaluator with the ops for the grid, for memory, and for prints and asserts."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.interpreter.arrays import Array, bits, from_number, without_origin
from tritonrv.compiler.ir.interpreter.evaluator import Evaluator
from tritonrv.compiler.ir.interpreter.faults import AssertionFault, ProgramPosition
from tritonrv.compiler.ir.interpreter.floats import round_to
from tritonrv.compiler.ir.interpreter.memory import Memory
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.types import I32, PTR
from tritonrv.errors import KernelTimeout

Printer = Callable[[ops.Print, tuple[int, int, int], list[Array]], None]


def interpret(
    kernel: Kernel,
    grid: Sequence[int],
    arguments: Sequence[float],
    memory: Memory,
    *,
    on_print: Printer | None = None,
    deadline: float | None = None,
    programs: range | None = None,
) -> None:
    """Runs every program in ascending order, axis 0 fastest, and changes `memory` in place.

    There is one argument for each parameter, and a pointer is its address. `on_print` gets the op, the program and
    the values. `deadline` is a time of `time.monotonic()`. `programs` picks some of the grid, by their order.
    """

    def convert(param: Value, number: float) -> Array:
        if param.dtype is PTR:
            return memory.parameter(param.name, int(number))
        if param.dtype.is_float:
            return np.asarray(round_to(np.array(float(number)), param.dtype))
        return from_number(number, param.dtype)

    extents = (*grid, 1, 1, 1)[:3]
    launch = _Launch(kernel, extents, memory, on_print, deadline)
    with np.errstate(all="ignore"):
        args = [convert(param, number) for param, number in zip(kernel.params, arguments, strict=True)]
        for number in range(math.prod(extents)) if programs is None else programs:
            row, x = divmod(number, extents[0])
            z, y = divmod(row, extents[1])
            launch.program = (x, y, z)
            launch.check_deadline(ProgramPosition(kernel.name, launch.program, kernel.loc))
            launch.run(kernel.body, args)


def _conflict_free_rounds(addresses: Array) -> list[Array]:
    """Splits the lanes of an atomic into rounds in which no address repeats.

    Round k holds the k-th lane of each address, so each address meets its lanes in order.
    """
    by_address = np.argsort(addresses, kind="stable")
    sorted_addresses = addresses[by_address]
    first_with_same_address = np.searchsorted(sorted_addresses, sorted_addresses)
    round_numbers = np.arange(len(addresses)) - first_with_same_address
    by_round = by_address[np.argsort(round_numbers, kind="stable")]
    round_ends = np.cumsum(np.bincount(round_numbers))
    return np.split(by_round, round_ends)[:-1]  # Nothing follows the last end.


class _Launch(Evaluator):
    def __init__(
        self, kernel: Kernel, grid: Sequence[int], memory: Memory, on_print: Printer | None, deadline: float | None
    ) -> None:
        super().__init__()
        self.name = kernel.name
        self.memory = memory
        self.on_print = on_print
        self.deadline = deadline
        self.program = (0, 0, 0)
        self.handlers |= {
            ops.ProgramId: lambda op: [from_number(self.program[op.axis], I32)],
            ops.NumPrograms: lambda op: [from_number(grid[op.axis], I32)],
            ops.Load: self._load,
            ops.Store: self._store,
            ops.AtomicRmw: self._read_modify_write,
            ops.AtomicCas: self._compare_and_swap,
            ops.Fence: lambda op: [],
            ops.Print: self._print,
            ops.Assert: self._assert,
        }

    def _site(self, op: Op) -> ProgramPosition:
        return ProgramPosition(self.name, self.program, op.loc)

    def check_deadline(self, site: ProgramPosition) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise KernelTimeout(site.explain("the interpreter ran out of time"))

    def on_iteration(self, loop: Op) -> None:
        self.check_deadline(self._site(loop))

    def _load(self, op: ops.Load, pointer: Array, mask: Array, other: Array) -> list[Array]:
        pointer, mask, other = np.broadcast_arrays(pointer, mask & self.active, other)
        result = other.copy()
        result[mask] = self.memory.load(pointer[mask], op.dtype, self._site(op))
        return [result]

    def _store(self, op: ops.Store, pointer: Array, value: Array, mask: Array) -> list[Array]:
        pointer, value, mask = np.broadcast_arrays(pointer, value, mask & self.active)
        self.memory.store(pointer[mask], value[mask], op.dtype, self._site(op))
        return []

    def _atomic(
        self, op: ops.Atomic, update: Callable[..., Array], pointer: Array, mask: Array, *values: Array
    ) -> list[Array]:
        """Replaces each element by `update(old, *values)`, and returns the old elements."""
        dtype, site = op.dtype, self._site(op)
        pointer, mask, *operands = np.broadcast_arrays(pointer, mask & self.active, *values)
        lanes, operands = pointer[mask], [operand[mask] for operand in operands]
        old = self.memory.load(lanes, dtype, site, "atomic")  # This checks every lane before any is written.
        for chosen in _conflict_free_rounds(lanes["address"]):
            old[chosen] = self.memory.load(lanes[chosen], dtype, site, "atomic")
            new = update(old[chosen], *(operand[chosen] for operand in operands))
            self.memory.store(lanes[chosen], new, dtype, site)
        result = np.full(mask.shape, from_number(0, dtype))
        result[mask] = old
        return [result]

    def _read_modify_write(self, op: ops.AtomicRmw, pointer: Array, value: Array, mask: Array) -> list[Array]:
        def combine(old: Array, operand: Array) -> Array:
            (new,) = self.run_on_lanes(op.combiner, [old, operand])
            return new

        return self._atomic(op, combine, pointer, mask, value)

    def _compare_and_swap(self, op: ops.AtomicCas, pointer: Array, expected: Array, value: Array) -> list[Array]:
        def swap(old: Array, expected: Array, new: Array) -> Array:
            return np.where(bits(old) == bits(expected), new, old)

        return self._atomic(op, swap, pointer, np.array(True), expected, value)

    def _print(self, op: ops.Print, *values: Array) -> list[Array]:
        if self.on_print and self.active.any():
            self.on_print(op, self.program, [without_origin(value) for value in values])
        return []

    def _assert(self, op: ops.Assert, condition: Array) -> list[Array]:
        failed = ~condition & self.active
        if failed.any():
            index = tuple(np.argwhere(failed)[0].tolist()) if op.condition.shape else ()
            raise AssertionFault(self._site(op), op.message, index)
        return []
