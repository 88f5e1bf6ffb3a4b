"""Which memory accesses can meet."""

from dataclasses import dataclass

from tritonrv.compiler.analysis.expressions import Expr, Index, Var, variables_of
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.ir.dead_code import incoming_values
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.ops import ATOMICS, VIEWS
from tritonrv.compiler.ir.types import PTR, Type
from tritonrv.compiler.options import Options

ACCESSES = ATOMICS | {"load", "store"}
ADDRESS_SPACE = 2**64  # addresses that differ by this are the same
ANYWHERE = Value(Type(PTR))  # the origin of a pointer made from an integer or read from the user's memory


@dataclass(frozen=True)
class Access:
    op: Op
    index: Index

    @property
    def writes(self) -> bool:
        return self.op.name != "load"

    @property
    def size(self) -> int:
        return (self.op.operands[1] if self.writes else self.op.result).dtype.size


class Aliasing:
    def __init__(self, kernel: Kernel, options: Options, indexer: Indexer) -> None:
        self.indexer = indexer
        self._region = {param: param for param in kernel.params}
        for group in options.overlapping:
            self._region.update((kernel.params[at], kernel.params[group[0]]) for at in group)
        self._passed = incoming_values(kernel)
        self._pass_through_scratch(kernel)
        self._origins: dict[Value, frozenset[Value]] = {}
        self._writes_to: dict[Value | None, list[Op]] = {}  # by scratch buffer; None is the user's memory
        for op in kernel.body.walk():
            if op.name in ACCESSES:
                buffer = self.buffer(op)  # asking in this order means that no chain of pointers is followed twice
                self._writes_to.setdefault(buffer, []).extend([] if op.name == "load" else [op])
        self._writes_near: dict[frozenset[Value], list[Op]] = {}

    def _pass_through_scratch(self, kernel: Kernel) -> None:
        """Pointers that wait in scratch still point where they did, or merged tiles would have to wait there too."""
        held: dict[Value, list[Value]] = {}
        for op in kernel.body.walk():
            if op.name == "store" and op.operands[1].dtype is PTR and (home := _home(op.operands[0])):
                held.setdefault(home, []).append(op.operands[1])
            elif op.name == "load" and op.result.dtype is PTR and (home := _home(op.operands[0])):
                self._passed[op.result] = held.setdefault(home, [])

    def whole(self, op: Op) -> Access:
        return Access(op, self.indexer.identity(op.operands[0].shape))

    def of_root(self, root: Op, index: Index) -> list[Access]:
        """The loads that a root pulls into its nest, then its own access if it is one."""
        loads = [Access(*found) for found in self.indexer.made_by(self.indexer.inputs(root, index), "load")]
        return [*loads, Access(root, index)] if root.name in ACCESSES else loads

    def name(self, access: Op) -> str:
        """What a message calls the memory that an access goes to."""
        names = sorted(origin.name for origin in self.origins(access.operands[0]) if origin.name)
        return " or ".join(f"`{name}`" for name in names) or ("a scratch tile" if self.buffer(access) else "a pointer")

    def origins(self, pointer: Value) -> frozenset[Value]:
        """The scratch buffers, and the parameters (one for each group that overlaps), that it may point into."""
        if pointer not in self._origins:
            found, seen, pending = set[Value](), {pointer}, [pointer]
            while pending:
                value = pending.pop()
                if value in self._origins:
                    found |= self._origins[value]
                    continue
                sources = self._passed.get(value, [])
                if op := value.made_by("addptr", "select", *VIEWS):
                    sources = [operand for operand in op.operands if operand.dtype is PTR]
                if not sources:
                    found.add(value if value.made_by("buffer") else self._region.get(value, ANYWHERE))
                pending += set(sources) - seen
                seen.update(sources)
            self._origins[pointer] = frozenset(found)
        return self._origins[pointer]

    def buffer(self, access: Op) -> Value | None:
        """The scratch buffer that an access goes to."""
        return next((origin for origin in self.origins(access.operands[0]) if origin.made_by("buffer")), None)

    def share_memory(self, a: Op, b: Op) -> bool:
        ours, theirs = self.origins(a.operands[0]), self.origins(b.operands[0])
        return bool(ours & theirs) or (ANYWHERE in ours | theirs and not (self.buffer(a) or self.buffer(b)))

    def writes_near(self, access: Op) -> list[Op]:
        """The stores and atomics that share memory with an access, in the order of the kernel's text."""
        origins = self.origins(access.operands[0])
        if origins not in self._writes_near:
            candidates = self._writes_to.get(self.buffer(access), [])
            self._writes_near[origins] = [write for write in candidates if self.share_memory(access, write)]
        return self._writes_near[origins]

    def conflict(self, a: Access, b: Access) -> bool:
        """Whether one may write a byte that the other touches, anywhere in their tiles."""
        if not (a.writes or b.writes) or not self.share_memory(a.op, b.op):
            return False
        (moving_a, fixed_a), (moving_b, fixed_b) = (
            self.indexer.address(access.op, access.index).split(variables_of(access.index)) for access in (a, b)
        )
        low, high = (fixed_a - fixed_b).bounds
        if low == high != 0 and moving_a == moving_b and a.size == b.size:
            which = Var(2)  # the two tiles, taken as one: if that never meets itself, they interleave
            if is_one_to_one(moving_a + which.expr * low, moving_a.variables | {which}, a.size):
                return False
        low, high = low + moving_a.bounds[0] - moving_b.bounds[1], high + moving_a.bounds[1] - moving_b.bounds[0]
        may_wrap_around = max(-low, high) >= ADDRESS_SPACE // 2
        return may_wrap_around or (low < b.size and high > -a.size)

    def in_step(self, a: Access, b: Access, index: Index) -> bool:
        """Whether two accesses in a nest over `index` meet only at the same point of it."""
        address = self.indexer.address(a.op, a.index)
        same = a.size == b.size and address == self.indexer.address(b.op, b.index)
        return same and is_one_to_one(address, variables_of(index), a.size)


def _home(pointer: Value) -> Value | None:
    """The scratch buffer that a pointer is made from."""
    while op := pointer.made_by("addptr", *VIEWS):
        pointer = op.operands[0]
    return pointer if pointer.made_by("buffer") else None


def is_one_to_one(address: Expr, variables: frozenset[Var], size: int) -> bool:
    slopes = [(abs(address.coefficient(var) or 0), var.high) for var in variables]
    span = size
    for slope, last in sorted(slopes):
        if slope < span:
            return False
        span += slope * last
    return span <= ADDRESS_SPACE
