"""Gives each root a loop nest, and fuses the nests of roots that read the same things.

    store(S, exp(x)); total = reduce(load(S))    ->    nest { store(S, exp(x)); total = reduce(load(S)) }

A root moves up to join an earlier nest. That is sound if its operands are known by then, if it has no dependence on
anything that it passes, and if it meets that nest's accesses only at the same index.

A buffer that is read only in the nest that writes it needs no memory, and its store is marked `forwarded`.
"""

from dataclasses import dataclass, field

from tritonrv.compiler.analysis.combiners import plain_combiner
from tritonrv.compiler.analysis.dependence import Dependence, Dependences, IndexedAccess, accesses_of
from tritonrv.compiler.analysis.expressions import Expr
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.pointers import Aliasing
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import F64, Shape
from tritonrv.compiler.options import Options
from tritonrv.machine.registers import MAX_LMUL

MAX_ROOTS = 16  # Beyond this, what they share no longer fits in registers.
MAX_STATEMENTS_PASSED = 16  # This is how far a root looks for a nest to join, so that compile time stays linear.


@dataclass
class _Statement:
    """Something that runs at a fixed place in a block: one op, or the roots of a nest."""

    ops: list[Op] = field(default_factory=list)
    accesses: list[IndexedAccess] = field(default_factory=list)
    is_barrier: bool = False  # No root may move past it.
    followers: list[Op] = field(default_factory=list)  # the pure and the lazy ops that can stand only after it


@dataclass
class _NestStatement(_Statement):
    shape: Shape = ()
    inputs: set[object] = field(default_factory=set)  # the loads, dots, lazy loops, buffers and records to share
    is_fusible: bool = True
    reduced_axis: int | None = None
    has_dot: bool = False
    has_fp64: bool = False

    def suits(self, other: "_NestStatement") -> bool:
        """Whether the two could run in the same loops, and would gain by it."""
        if self.shape != other.shape or not (self.is_fusible and other.is_fusible) or len(self.ops) >= MAX_ROOTS:
            return False
        if self.has_fp64 != other.has_fp64:
            return False  # on some targets the one with fp64 is scalar code
        reduced_axes = {self.reduced_axis, other.reduced_axis} - {None}
        has_room = not reduced_axes or not (self.has_dot or other.has_dot)  # a register tile leaves none for totals
        return len(reduced_axes) <= 1 and has_room and not self.inputs.isdisjoint(other.inputs)

    def absorb(self, other: "_NestStatement") -> None:
        self.ops += other.ops
        self.accesses += other.accesses
        self.inputs |= other.inputs
        self.has_dot |= other.has_dot
        if other.reduced_axis is not None:
            self.reduced_axis = other.reduced_axis

    def as_op(self) -> ops.Nest:
        epilogue = [op for op in self.ops if isinstance(_stored_root(op), ops.Reduce)]
        body = [op for op in self.ops if op not in epilogue]
        return ops.Nest([], self.ops[0].loc, [Block(ops=body), Block(ops=epilogue)], shape=self.shape)


def form_nests(kernel: Kernel, options: Options) -> Kernel:
    """Rearranges the kernel in place."""
    fuser = _Fuser(kernel, options)
    fuser.arrange(kernel.body)
    fuser.forward_buffers()
    return kernel


def _stored_root(op: Op) -> ops.Root | None:
    """If the op stores a tile that a root gives, that root. Such a store runs in the root's own nest."""
    return op.value.defined_by(ops.Root) if isinstance(op, ops.Store) and op.value.shape else None


class _Fuser:
    def __init__(self, kernel: Kernel, options: Options) -> None:
        self.indexer = Indexer(kernel)
        self.aliasing = Aliasing(kernel, options.overlapping)
        self.dependences = Dependences(self.indexer, self.aliasing)
        self.may_fuse = options.enables("fusion")
        self.all_statements: list[_Statement] = []

    def arrange(self, block: Block) -> None:
        statements = [_Statement(is_barrier=True)]  # the first stands for the start of the block
        known_after: dict[Value, int] = {}  # the position of the statement after which each value can be had
        for op in block.ops:
            if isinstance(op, ops.Store) and _stored_root(op):
                nest = statements[known_after[op.value]]
                nest.ops.append(op)
                nest.accesses.append(IndexedAccess(op, self.indexer.identity(op.domain)))
                continue
            position = max((known_after.get(value, 0) for value in op.operands + op.captures()), default=0)
            if statement := self._statement_for(op):
                position = self._place(statement, statements, position)
            else:
                statements[position].followers.append(op)
            known_after.update(dict.fromkeys(op.results, position))
        block.ops = []
        for statement in statements:
            block.ops += [statement.as_op()] if isinstance(statement, _NestStatement) else statement.ops
            block.ops += statement.followers
        self.all_statements += statements

    def forward_buffers(self) -> None:
        accesses_to: dict[Value, list[tuple[_Statement, ops.Access]]] = {}
        for statement in self.all_statements:
            for access in statement.accesses:
                if buffer := self.aliasing.buffer(access.op):
                    accesses_to.setdefault(buffer, []).append((statement, access.op))
        for (writer, first), *others in accesses_to.values():
            is_only_read_there = all(statement is writer and isinstance(op, ops.Load) for statement, op in others)
            if isinstance(first, ops.Store) and others and is_only_read_there:
                first.forwarded = True

    def _statement_for(self, op: Op) -> _Statement | None:
        """None for an op that may stand anywhere after its operands."""
        if isinstance(op, ops.Root) and op.domain:
            return self._nest_for(op)
        if isinstance(op, ops.Control) and op.lazy:  # its scalar results are computed where it stands
            loads = [inner for inner in op.walk() if isinstance(inner, ops.Load) and not inner.result.shape]
            return _Statement([op], [IndexedAccess(load, ()) for load in loads])
        if self.indexer.is_lazy(op):
            return None
        if isinstance(op, ops.Control):
            for region in op.regions:
                self.arrange(region)
        is_volatile = isinstance(op, ops.Load) and op.volatile
        if is_volatile or isinstance(op, (ops.Control, ops.Atomic, ops.Fence, ops.Report, ops.Extent)):
            return _Statement([op], is_barrier=True)
        if isinstance(op, (ops.Access, ops.Reshape)):  # a reshape to a scalar evaluates the one element of a tile
            return _Statement([op], accesses_of(self.indexer, op, ()))
        return None

    def _nest_for(self, root: ops.Root) -> _NestStatement:
        indexer = self.indexer
        index = indexer.identity(root.domain)
        operands, accesses = indexer.inputs(root, index), accesses_of(indexer, root, index)
        buffers = {buffer for access in accesses if (buffer := self.aliasing.buffer(access.op))}
        is_plain = isinstance(root, ops.Store) or (isinstance(root, ops.Reduce) and bool(plain_combiner(root)))
        return _NestStatement(
            [root],
            accesses,
            is_barrier=isinstance(root, ops.Atomic) and root.shared,
            shape=root.domain,
            inputs={*indexer.lazy_ops(operands, ops.Load, ops.AnyDot, ops.Control), *buffers, *self._records(accesses)},
            is_fusible=is_plain and set(root.domain) != {1},
            reduced_axis=root.axis if isinstance(root, ops.Reduce) else None,
            has_dot=bool(indexer.lazy_ops(operands, ops.AnyDot)),
            has_fp64=any(value.dtype is F64 and value.shape for value, _ in indexer.reach(operands)),
        )

    def _records(self, accesses: list[IndexedAccess]) -> set[tuple[Expr, bool]]:
        """Names the interleaved data that these accesses read or write. In one nest, its fields go together."""
        records = set()
        for access in accesses:
            address = self.indexer.address(access.op, access.index)
            strides = [abs(stride) for var in address.variables if (stride := address.coefficient(var))]
            if strides and access.size < min(strides) <= MAX_LMUL * access.size:
                records.add((address - address.terms.get((), 0), access.writes))
        return records

    def _place(self, new: _Statement, statements: list[_Statement], operands_known_after: int) -> int:
        """Fuses the statement into an earlier nest, or else appends it. Returns its position."""
        if self.may_fuse and isinstance(new, _NestStatement) and new.is_fusible:
            index, last = self.indexer.identity(new.shape), len(statements) - 1
            for position in range(last, max(operands_known_after, last - MAX_STATEMENTS_PASSED), -1):
                earlier = statements[position]
                if earlier.is_barrier:
                    break
                found = {self.dependences.between(a, b, index) for a in new.accesses for b in earlier.accesses}
                if isinstance(earlier, _NestStatement) and earlier.suits(new) and Dependence.ANY not in found:
                    earlier.absorb(new)
                    return position
                if found - {Dependence.NONE}:
                    break
        statements.append(new)
        return len(statements) - 1
