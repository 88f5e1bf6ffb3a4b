"""Gives each root a loop nest, and lets roots that read the same things share one.

    store(S, exp(x)); total = reduce(load(S))    ->    nest { store(S, exp(x)); total = reduce(load(S)) }

`nest {shape}` runs its first region's roots in order at each index, and its second region's stores once for
each result of the reductions. A root joins an earlier nest if it conflicts with nothing in between, and meets
that nest's accesses only at the same index. A buffer that is read only where it is written needs no memory:
its store is marked `forwarded`.
"""

from dataclasses import dataclass, field

from tritonrv.compiler.analysis.aliasing import ACCESSES, Access, Aliasing
from tritonrv.compiler.analysis.indexing import Indexer
from tritonrv.compiler.analysis.tile_graph import ROOTS
from tritonrv.compiler.codegen.regions import plain_combiner
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.ops import ATOMICS, CONTROL, Nest
from tritonrv.compiler.ir.types import F64, Shape
from tritonrv.compiler.options import Options

MOST_ROOTS = 16  # beyond this, what they share no longer fits in registers
MOST_STEPS_BACK = 16  # how far a root looks for a nest to join, so that compile time stays linear


@dataclass
class _Step:
    """Something that runs at a fixed place in a block: a nest, or one op."""

    ops: list[Op]
    accesses: list[Access]
    barrier: bool = False
    shape: Shape = ()  # a nest has one
    traits: set[object] = field(default_factory=set)
    shared: set[object] = field(default_factory=set)
    followers: list[Op] = field(default_factory=list)  # the pure and lazy ops that wait for it


def form_nests(kernel: Kernel, options: Options) -> Kernel:
    """Rearranges the kernel in place."""
    fuser = _Fuser(kernel, options)
    fuser.arrange(kernel.body)
    fuser.forward_buffers()
    return kernel


class _Fuser:
    def __init__(self, kernel: Kernel, options: Options) -> None:
        self.indexer = Indexer(kernel)
        self.aliasing = Aliasing(kernel, options, self.indexer)
        self.fuse = "fusion" not in options.disabled
        self.steps: list[_Step] = []

    def arrange(self, block: Block) -> None:
        steps = [_Step([], [], barrier=True)]
        ready: dict[Value, int] = {}  # the step after which a value can be had
        for op in block.ops:
            after = max((ready.get(value, 0) for value in op.operands + op.captures()), default=0)
            if op.name == "store" and op.operands[1].shape and op.operands[1].made_by("reduce", "scan", *ATOMICS):
                steps[ready[op.operands[1]]].ops.append(op)
                steps[ready[op.operands[1]]].accesses.append(self.aliasing.whole(op))
                continue
            step = self._step(op)
            if step is None:
                steps[after].followers.append(op)
            else:
                after = self._place(step, steps, after)
            ready.update(dict.fromkeys(op.results, after))
        block.ops = [op for step in steps for op in (_as_ops(step) + step.followers)]
        self.steps += steps

    def forward_buffers(self) -> None:
        users: dict[Value, list[tuple[_Step, Access]]] = {}
        for step in self.steps:
            for access in step.accesses:
                if buffer := self.aliasing.buffer(access.op):
                    users.setdefault(buffer, []).append((step, access))
        for (step, store), *readers in users.values():
            if store.op.name == "store" and readers and all(s is step and not a.writes for s, a in readers):
                store.op.attrs["forwarded"] = True

    def _step(self, op: Op) -> _Step | None:
        if op.name in ROOTS and op.operands[0].shape:
            return self._nest(op)
        if op.name in CONTROL and op.attrs.get("lazy"):
            loads = [inner for inner in op.walk() if inner.name == "load" and not inner.result.shape]
            return _Step([op], [Access(load, ()) for load in loads])
        if self.indexer.is_lazy(op):
            return None
        if op.name in CONTROL:
            for region in op.regions:
                self.arrange(region)
        if (
            op.name in CONTROL
            or op.name in ATOMICS
            or op.name in ("fence", "report", "extent")
            or op.attrs.get("volatile")
        ):
            return _Step([op], [], barrier=True)
        return _Step([op], self.aliasing.of_root(op, ())) if op.name in ACCESSES or op.name == "reshape" else None

    def _nest(self, root: Op) -> _Step:
        shape = root.operands[0].shape
        index = self.indexer.identity(shape)
        uses = self.indexer.inputs(root, index)
        step = _Step([root], self.aliasing.of_root(root, index), bool(root.attrs.get("shared")), shape)
        step.shared = {*self.indexer.made_by(uses, "load", "dot", "for", "if")}
        step.shared |= {self.aliasing.buffer(access.op) for access in step.accesses} - {None}
        if not (root.name == "store" or (root.name == "reduce" and plain_combiner(root))) or set(shape) == {1}:
            step.traits.add("alone")
        if root.name == "reduce":
            step.traits.add(("axis", root.attrs["axis"]))
        if self.indexer.made_by(uses, "dot"):
            step.traits.add(("axis", "dot"))  # a register-tiled nest has no room for a reduction
        if any(value.dtype is F64 and value.shape for value, _ in self.indexer.reach(uses)):
            step.traits.add("fp64")  # on some targets its nest will be scalar
        return step

    def _place(self, step: _Step, steps: list[_Step], after: int) -> int:
        furthest = max(after, len(steps) - 1 - MOST_STEPS_BACK)
        for at in range(len(steps) - 1, furthest, -1) if self.fuse and step.shape and not step.barrier else ():
            other = steps[at]
            clashes = [(a, b) for a in step.accesses for b in other.accesses if self.aliasing.conflict(a, b)]
            if not other.barrier and self._can_share(step, other, clashes):
                other.ops += step.ops
                other.accesses += step.accesses
                other.traits |= step.traits
                other.shared |= step.shared
                return at
            if clashes or other.barrier:
                break
        steps.append(step)
        return len(steps) - 1

    def _can_share(self, step: _Step, nest: _Step, clashes: list[tuple[Access, Access]]) -> bool:
        traits = step.traits | nest.traits
        if (
            step.shape != nest.shape
            or "alone" in traits
            or len(nest.ops) >= MOST_ROOTS
            or not step.shared & nest.shared
        ):
            return False
        if ("fp64" in step.traits) != ("fp64" in nest.traits) or sum(isinstance(trait, tuple) for trait in traits) > 1:
            return False
        index = self.indexer.identity(step.shape)
        return all(self.aliasing.in_step(a, b, index) for a, b in clashes)


def _as_ops(step: _Step) -> list[Op]:
    if not step.shape:
        return step.ops
    closing = [
        op for op in step.ops if op.name == "store" and op.operands[1].shape and op.operands[1].made_by("reduce")
    ]
    regions = [Block(ops=[op for op in step.ops if op not in closing]), Block(ops=closing)]
    return [Nest([], step.ops[0].loc, regions, shape=step.shape)]
