"""The pass that marks ops `no_wrap`, and arranges the checks that make the marks true."""

from collections.abc import Iterable

from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.ranges.magnitudes import Magnitudes
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.rewrite import Rewriter, rewrite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import I64, Type
from tritonrv.compiler.options import Options
from tritonrv.compiler.transforms.overflow.assumptions import Assumption, AssumptionFinder, label_of
from tritonrv.compiler.transforms.overflow.launch_checks import LaunchChecks
from tritonrv.compiler.transforms.overflow.loops import count_iterations
from tritonrv.compiler.transforms.overflow.offsets import OffsetSplitter
from tritonrv.compiler.transforms.overflow.versioning import Version, add_fallback, plan_versions


def mark_no_wrap(kernel: Kernel, options: Options, remarks: list[Remark]) -> tuple[Kernel, LaunchChecks]:
    """Returns the marked kernel, and what the host must check before each launch of it. The old kernel is used up.

    Afterwards every `for` counts upwards, and its counter can't wrap.
    """
    _read_whole_grid(kernel)
    remarks += _remarks_on_failed_checks(kernel, options)
    positions = Positions(kernel)
    finder = AssumptionFinder(kernel, positions, options)
    assumptions = finder.find()
    if not options.enables("no_wrap"):
        assumptions = [each for each in assumptions if isinstance(each.op, ops.For) and not each.needs_check]

    # Decide what is checked where.
    at_launch = [each for each in assumptions if each.bound.is_known_to_host]
    versions = plan_versions(kernel, positions, [each for each in assumptions if not each.bound.is_known_to_host])
    to_be_marked = {each.op for each in at_launch} | {each.op for version in versions for each in version.assumptions}
    splitter = OffsetSplitter(finder.by_arguments, to_be_marked, options.may_wrap, may_check=True)
    splits = splitter.assumptions(kernel) if options.enables("no_wrap") else []
    checks = [each for each in at_launch + splits if each.needs_check]
    launch_checks = LaunchChecks.of(kernel, checks if options.host_checks else [])
    if checks and not options.host_checks:
        versions.insert(0, Version(kernel.body, checks, head=[], tail=kernel.body.ops))

    # A fallback is copied with the marks made so far, so each mark is made only once its check is in place.
    _mark(each for each in at_launch if options.host_checks or not each.needs_check)
    fast_blocks: dict[Block, Block] = {}  # where the rest of each block has been moved to
    for version in versions:
        fast_blocks[version.block] = add_fallback(fast_blocks.get(version.block, version.block), version)
        _mark(version.assumptions)

    splitter.split(kernel, {each.op for each in splits})
    if versions:
        _split_what_needs_no_check(kernel)
    return simplify(rewrite(kernel, _count_unmarked_loops)), launch_checks


def _read_whole_grid(kernel: Kernel) -> None:
    """The grid bounds the program ids, even on an axis whose length the kernel has no use for."""
    axes_read = {op.axis for op in kernel.body.ops if isinstance(op, ops.GridSize)}
    b = Builder(Block(), kernel.loc)
    for axis in range(3):
        if axis not in axes_read:
            b.emit("grid_size", (), [Type(I64)], axis=axis)
    kernel.body.ops[:0] = b.block.ops


def _mark(assumptions: Iterable[Assumption]) -> None:
    """An `addptr` gets no mark here. Its offset is split instead."""
    for op in (assumption.op for assumption in assumptions):
        if isinstance(op, ops.ICmp):  # the test that a step is not zero, which now folds to true
            op.predicate, op.right = "eq", op.left
        elif isinstance(op, (ops.MayWrap, ops.For)):
            op.no_wrap = True


def _split_what_needs_no_check(kernel: Kernel) -> None:
    """Keeps most accesses contiguous in the fallbacks too."""
    marked = {op for op in kernel.body.find(ops.MayWrap) if op.no_wrap}
    splitter = OffsetSplitter(Magnitudes(kernel, Positions(kernel), use_data=False), marked, (), may_check=False)
    splitter.split(kernel, {assumption.op for assumption in splitter.assumptions(kernel)})


def _count_unmarked_loops(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
    return count_iterations(b, op) if isinstance(op, ops.For) and not op.no_wrap else None


def _remarks_on_failed_checks(kernel: Kernel, options: Options) -> list[Remark]:
    if not options.may_wrap:
        return []
    failed = [op for op in kernel.body.find(ops.MayWrap) if op.result.shape and label_of(op) in options.may_wrap]
    reason = "with these arguments this index may overflow, so it is computed lane by lane"
    return list(dict.fromkeys(Remark(op.loc, "overflow", reason) for op in failed))
