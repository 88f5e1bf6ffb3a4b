"""The pass that marks ops `no_wrap`, and arranges the checks that make the marks true."""

from collections.abc import Iterable

from tritonrv.ir.builder import Builder
from tritonrv.ir.nodes import Block, Kernel, Op, Value
from tritonrv.ir.positions import Positions
from tritonrv.ir.rewrite import Rewriter, rewrite
from tritonrv.ir.simplify import simplify
from tritonrv.ir.types import I1, I64, Type
from tritonrv.lowering.overflow.assumptions import MAY_WRAP, Assumption, AssumptionFinder, label_of
from tritonrv.lowering.overflow.launch_checks import LaunchChecks
from tritonrv.lowering.overflow.loops import count_iterations
from tritonrv.lowering.overflow.offsets import OffsetSplitter
from tritonrv.lowering.overflow.versioning import Version, add_fallback, plan_versions
from tritonrv.lowering.records import Options, Remark


def mark_no_wrap(kernel: Kernel, options: Options, remarks: list[Remark]) -> tuple[Kernel, LaunchChecks]:
    """Returns the marked kernel, and what the host must check before each launch of it. The old kernel is used up.

    Afterwards every `for` counts upwards, and its counter can't wrap.
    """
    _read_whole_grid(kernel)
    positions = Positions(kernel)
    finder = AssumptionFinder(kernel, positions, options.may_wrap)
    assumptions = list(finder.find().values())
    if "no_wrap" in options.disabled:
        assumptions = [each for each in assumptions if each.op.name == "for" and not each.needs_check]
    remarks += _remarks(kernel, options)

    versions = plan_versions(kernel, positions, [each for each in assumptions if each.known_after >= 0])
    at_launch = [each for each in assumptions if each.known_after < 0]
    exact = {each.op for each in at_launch} | {each.op for version in versions for each in version.assumptions}
    splitter = OffsetSplitter(finder, exact.__contains__)
    pointer_sums = [] if "no_wrap" in options.disabled else [op for op in kernel.body.walk() if op.name == "addptr"]
    at_launch += filter(None, map(splitter.assumption, pointer_sums))

    _mark(each for each in at_launch if not each.needs_check)
    at_launch = [each for each in at_launch if each.needs_check]
    launch_checks = LaunchChecks.of(kernel, at_launch if options.host_checks else [])
    current: dict[Block, Block] = {}  # where the code of each block has gone that has been versioned
    if at_launch and not options.host_checks:
        current[kernel.body] = add_fallback(kernel.body, Version(kernel.body, at_launch, [], kernel.body.ops))
    _mark(at_launch)
    for version in versions:
        current[version.block] = add_fallback(current.get(version.block, version.block), version)
        _mark(version.assumptions)

    _split_offsets(kernel, splitter, {op for op in pointer_sums if op.attrs.get("no_wrap")})
    return simplify(rewrite(kernel, _use_marks)), launch_checks


def _read_whole_grid(kernel: Kernel) -> None:
    """The grid bounds the program ids, even on an axis whose length the kernel has no use for."""
    b, read = Builder(Block(), kernel.loc), {op.attrs["field"] for op in kernel.body.ops if op.name == "launch"}
    for axis in range(3):
        if axis not in read:
            b.emit("launch", (), [Type(I64)], field=axis, natural=True)
    kernel.body.ops[:0] = b.block.ops


def _mark(assumptions: Iterable[Assumption]) -> None:
    for assumption in assumptions:
        assumption.op.attrs["no_wrap"] = True


def _split_offsets(kernel: Kernel, splitter: OffsetSplitter, chosen: set[Op]) -> None:
    for block in kernel.body.blocks():
        b = Builder(Block(), kernel.loc)
        for op in block.ops:
            if op.name == "addptr":
                op.attrs.pop("no_wrap", None)
            if op in chosen:
                b.loc = op.loc
                splitter.split(b, op)
            b.block.ops.append(op)
        block.ops = b.block.ops


def _use_marks(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | Value | None:
    if op.name == "for" and not op.attrs.get("no_wrap"):
        return count_iterations(b, op, operands)
    if op.attrs.get("checks_step") and op.attrs.get("no_wrap"):
        return b.const(1, I1)
    return None


def _remarks(kernel: Kernel, options: Options) -> list[Remark]:
    tiles = [op for op in kernel.body.walk() if op.name in MAY_WRAP and op.result.shape] if options.may_wrap else []
    reason = "with these arguments this index may overflow, so it is computed lane by lane"
    return list(dict.fromkeys(Remark(op.loc, "overflow", reason) for op in tiles if label_of(op) in options.may_wrap))
