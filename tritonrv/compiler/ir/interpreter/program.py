"""Running a launch: the grid, memory, prints and asserts."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from tritonrv.compiler.ir.interpreter.arrays import Array, bits, from_number, without_origin
from tritonrv.compiler.ir.interpreter.evaluator import Evaluator
from tritonrv.compiler.ir.interpreter.faults import AssertionFault, Site
from tritonrv.compiler.ir.interpreter.floats import round_to
from tritonrv.compiler.ir.interpreter.memory import Memory
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.types import I32, PTR
from tritonrv.errors import KernelTimeout

Printer = Callable[[Op, tuple[int, int, int], list[Array]], None]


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
    """Run every program in ascending order, axis 0 fastest, and change `memory` in place.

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
            launch.program = (x, row % extents[1], row // extents[1])
            launch.check_deadline(Site(kernel.name, launch.program, kernel.loc))
            launch.run(kernel.body, args)


def _turns(addresses: Array) -> list[Array]:
    """The lanes in groups without collisions, such that each address meets its lanes in order."""
    order = np.argsort(addresses, kind="stable")
    ordered = addresses[order]
    earlier = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return np.split(order[np.argsort(earlier, kind="stable")], np.cumsum(np.bincount(earlier)))[:-1]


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
            "program_id": lambda op: [from_number(self.program[op.attrs["axis"]], I32)],
            "num_programs": lambda op: [from_number(grid[op.attrs["axis"]], I32)],
            "load": self._load,
            "store": self._store,
            "atomic_rmw": self._read_modify_write,
            "atomic_cas": self._compare_and_swap,
            "fence": lambda op: [],
            "print": self._print,
            "assert": self._assert,
        }

    def _site(self, op: Op) -> Site:
        return Site(self.name, self.program, op.loc)

    def check_deadline(self, site: Site) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise KernelTimeout(site.explain("the interpreter ran out of time"))

    def on_iteration(self, loop: Op) -> None:
        self.check_deadline(self._site(loop))

    def _load(self, op: Op, pointer: Array, mask: Array, other: Array) -> list[Array]:
        pointer, mask, other = np.broadcast_arrays(pointer, mask & self.active, other)
        result = other.copy()
        result[mask] = self.memory.load(pointer[mask], op.result.dtype, self._site(op))
        return [result]

    def _store(self, op: Op, pointer: Array, value: Array, mask: Array) -> list[Array]:
        pointer, value, mask = np.broadcast_arrays(pointer, value, mask & self.active)
        self.memory.store(pointer[mask], value[mask], op.operands[1].dtype, self._site(op))
        return []

    def _atomic(self, op: Op, update: Callable[..., Array], pointer: Array, mask: Array, *values: Array) -> list[Array]:
        dtype, site = op.result.dtype, self._site(op)
        pointer, mask, *operands = np.broadcast_arrays(pointer, mask & self.active, *values)
        lanes, operands = pointer[mask], [operand[mask] for operand in operands]
        olds = self.memory.load(lanes, dtype, site, "atomic")
        for turn in _turns(lanes["address"]):
            olds[turn] = self.memory.load(lanes[turn], dtype, site, "atomic")
            self.memory.store(lanes[turn], update(olds[turn], *(operand[turn] for operand in operands)), dtype, site)
        result = np.full(mask.shape, from_number(0, dtype))
        result[mask] = olds
        return [result]

    def _read_modify_write(self, op: Op, pointer: Array, value: Array, mask: Array) -> list[Array]:
        return self._atomic(op, lambda old, new: self.run_on_lanes(op.regions[0], [old, new])[0], pointer, mask, value)

    def _compare_and_swap(self, op: Op, pointer: Array, expected: Array, value: Array) -> list[Array]:
        def swap(old: Array, expected: Array, new: Array) -> Array:
            return np.where(bits(old) == bits(expected), new, old)

        return self._atomic(op, swap, pointer, np.array(True), expected, value)

    def _print(self, op: Op, *values: Array) -> list[Array]:
        if self.on_print and self.active.any():
            self.on_print(op, self.program, [without_origin(value) for value in values])
        return []

    def _assert(self, op: Op, condition: Array) -> list[Array]:
        failed = ~condition & self.active
        if failed.any():
            index = tuple(np.argwhere(failed)[0].tolist()) if op.operands[0].shape else ()
            raise AssertionFault(self._site(op), op.attrs["message"], index)
        return []
