"""Finds the parameter or scratch buffer that each pointer comes from, and so which accesses may alias."""

from collections.abc import Iterable, Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.dead_code import incoming_values
from tritonrv.compiler.ir.nodes import Kernel, Value
from tritonrv.compiler.ir.types import PTR, Type

ANYWHERE = Value(Type(PTR))  # the origin of a pointer that is made from an integer, or read from the user's memory


class PointerFlow:
    """For each pointer, the pointers that it may be made from."""

    def __init__(self, kernel: Kernel) -> None:
        self._sources = incoming_values(kernel)
        in_buffers: dict[Value, list[Value]] = {}  # the pointers that are stored in each scratch buffer
        for op in kernel.body.walk():
            if isinstance(op, ops.Access):
                # A pointer that waits in scratch still points where it did.
                buffer = _buffer_behind(op.pointer) if op.dtype is PTR else None
                if buffer and isinstance(op, ops.Store):
                    in_buffers.setdefault(buffer, []).append(op.value)
                elif buffer:
                    self._sources[op.result] = in_buffers.setdefault(buffer, [])
            elif not isinstance(op, ops.Control):  # any pointer that goes into the op may come out of it
                outputs = op.results + [arg for region in op.regions for arg in region.args]
                if pointers := [value for value in outputs if value.dtype is PTR]:
                    inputs = op.operands + [value for region in op.regions for value in region.yields]
                    sources = [value for value in inputs if value.dtype is PTR]
                    self._sources.update((pointer, sources) for pointer in pointers)

    def sources(self, pointer: Value) -> Sequence[Value]:
        """A parameter, a buffer and a pointer of unknown origin have none."""
        return self._sources.get(pointer, ())

    def ancestors(self, pointers: Iterable[Value]) -> set[Value]:
        """These pointers, and every pointer on the way to them."""
        reached, pending = set[Value](), list(pointers)
        while pending:
            pointer = pending.pop()
            if pointer not in reached:
                reached.add(pointer)
                pending += self.sources(pointer)
        return reached


class Aliasing:
    """`overlapping` has the groups of parameters, by position, that share memory in this launch."""

    def __init__(self, kernel: Kernel, overlapping: Sequence[Sequence[int]]) -> None:
        self._flow = PointerFlow(kernel)
        self._representative = {param: param for param in kernel.params}
        for group in overlapping:
            self._representative.update((kernel.params[position], kernel.params[group[0]]) for position in group)
        self._origins: dict[Value, frozenset[Value]] = {}
        self._writes_by_buffer: dict[Value | None, list[ops.Access]] = {}  # None stands for the user's memory
        self._writes_by_origins: dict[frozenset[Value], list[ops.Access]] = {}
        # Asking about every access, in the order of the text, means that no chain of pointers is followed twice.
        for access in kernel.body.find(ops.Access):
            writes = self._writes_by_buffer.setdefault(self.buffer(access), [])
            if not isinstance(access, ops.Load):
                writes.append(access)

    def origins(self, pointer: Value) -> frozenset[Value]:
        """The buffers and parameters that the pointer may point into. One parameter stands for all that overlap it."""
        if pointer not in self._origins:
            found, seen, pending = set[Value](), {pointer}, [pointer]
            while pending:
                value = pending.pop()
                if value in self._origins:
                    found |= self._origins[value]
                elif sources := self._flow.sources(value):
                    pending += set(sources) - seen
                    seen.update(sources)
                else:
                    found.add(value if value.defined_by(ops.Buffer) else self._representative.get(value, ANYWHERE))
            self._origins[pointer] = frozenset(found)
        return self._origins[pointer]

    def buffer(self, access: ops.Access) -> Value | None:
        """The scratch buffer that an access goes to, or None for the user's memory."""
        return next((origin for origin in self.origins(access.pointer) if origin.defined_by(ops.Buffer)), None)

    def may_alias(self, a: ops.Access, b: ops.Access) -> bool:
        """Whether two accesses may go to the same argument or buffer. The user's pointers never reach scratch."""
        origins_a, origins_b = self.origins(a.pointer), self.origins(b.pointer)
        if origins_a & origins_b:
            return True
        return ANYWHERE in origins_a | origins_b and not (self.buffer(a) or self.buffer(b))

    def aliasing_writes(self, access: ops.Access) -> list[ops.Access]:
        """The stores and atomics that may alias an access, in the order of the text."""
        origins = self.origins(access.pointer)
        if origins not in self._writes_by_origins:
            candidates = self._writes_by_buffer.get(self.buffer(access), [])
            self._writes_by_origins[origins] = [write for write in candidates if self.may_alias(access, write)]
        return self._writes_by_origins[origins]

    def describe(self, access: ops.Access) -> str:
        """What a message calls the memory that an access goes to."""
        if names := sorted(origin.name for origin in self.origins(access.pointer) if origin.name):
            return " or ".join(f"`{name}`" for name in names)
        return "a scratch tile" if self.buffer(access) else "a pointer"


def _buffer_behind(pointer: Value) -> Value | None:
    while op := pointer.defined_by(ops.AddPtr, ops.View):
        pointer = op.operands[0]
    return pointer if pointer.defined_by(ops.Buffer) else None
