"""The pass that marks ops `no_wrap`, and arranges the checks that make the marks true."""

from collections.abc import Iterable
from dataclasses import dataclass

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
from tritonrv.compiler.transforms.overflow.splitting import OffsetSplitter
from tritonrv.compiler.transforms.overflow.versioning import Checkpoint, add_fallback, plan_checkpoints


@dataclass(frozen=True)
class _Plan:
    """Who checks each assumption."""

    before_launch: list[Assumption]  # These need no check in the kernel: they always hold, or the host checks them.
    checkpoints: list[Checkpoint]  # The kernel checks the others here. Outer ones come first.
    splitter: OffsetSplitter
    offsets_to_split: set[Op]
    launch_checks: LaunchChecks


def mark_no_wrap(kernel: Kernel, options: Options, remarks: list[Remark]) -> tuple[Kernel, LaunchChecks]:
    """Returns the marked kernel, and what the host must check before each launch of it. It changes the old one too.

    Afterwards every `for` counts upwards, and its counter can't wrap.
    """
    _add_missing_grid_sizes(kernel)
    remarks += _remarks_on_failed_checks(kernel, options)
    plan = _plan_checks(kernel, options)

    # A fallback is copied with the marks made so far, so each mark is made only once its check is in place.
    _mark(plan.before_launch)
    fast_blocks: dict[Block, Block] = {}  # where the rest of each block has been moved to
    for checkpoint in plan.checkpoints:
        fast_blocks[checkpoint.block] = add_fallback(fast_blocks.get(checkpoint.block, checkpoint.block), checkpoint)
        _mark(checkpoint.assumptions)
    plan.splitter.split(kernel, plan.offsets_to_split)
    if plan.checkpoints:
        _split_what_needs_no_check(kernel)
    return simplify(rewrite(kernel, _count_unmarked_loops)), plan.launch_checks


def _plan_checks(kernel: Kernel, options: Options) -> _Plan:
    positions = Positions(kernel)
    finder = AssumptionFinder(kernel, positions, options)
    assumptions = finder.find()
    if not options.enables("no_wrap"):  # even then, a loop that is safe whatever the arguments keeps its counter
        assumptions = [each for each in assumptions if isinstance(each.op, ops.For) and not each.needs_check]
    without_loads = [each for each in assumptions if each.bound.is_known_to_host]
    checkpoints = plan_checkpoints(kernel, positions, [each for each in assumptions if not each.bound.is_known_to_host])

    to_be_marked = without_loads + [each for checkpoint in checkpoints for each in checkpoint.assumptions]
    marked_ops = {each.op for each in to_be_marked}
    splitter = OffsetSplitter(finder.by_arguments, marked_ops, options.failed_checks, may_check=True)
    splits = splitter.assumptions(kernel) if options.enables("no_wrap") else []
    offsets_to_split = {each.op for each in splits}

    on_arguments = [each for each in without_loads + splits if each.needs_check]
    if options.host_checks:
        return _Plan(without_loads, checkpoints, splitter, offsets_to_split, LaunchChecks.of(kernel, on_arguments))
    if on_arguments:  # with no host, the kernel makes these checks first of all
        checkpoints.insert(0, Checkpoint(kernel.body, on_arguments, head=[], tail=kernel.body.ops))
    always_true = [each for each in without_loads if not each.needs_check]
    return _Plan(always_true, checkpoints, splitter, offsets_to_split, LaunchChecks())


def _add_missing_grid_sizes(kernel: Kernel) -> None:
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
        if isinstance(op, (ops.MayWrap, ops.For)):
            op.no_wrap = True
        elif isinstance(op, ops.ICmp):
            _make_always_true(op)


def _make_always_true(test_of_step: ops.ICmp) -> None:
    """`step != 0` becomes `step == step`, which `simplify` folds."""
    test_of_step.predicate, test_of_step.right = "eq", test_of_step.left


def _split_what_needs_no_check(kernel: Kernel) -> None:
    """Keeps most accesses contiguous in the fallbacks too."""
    marked = {op for op in kernel.body.find(ops.MayWrap) if op.no_wrap}
    splitter = OffsetSplitter(Magnitudes(kernel, Positions(kernel), use_data=False), marked, (), may_check=False)
    splitter.split(kernel, {assumption.op for assumption in splitter.assumptions(kernel)})


def _count_unmarked_loops(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
    return count_iterations(b, op) if isinstance(op, ops.For) and not op.no_wrap else None


def _remarks_on_failed_checks(kernel: Kernel, options: Options) -> list[Remark]:
    if not options.failed_checks:
        return []
    failed = [op for op in kernel.body.find(ops.MayWrap) if op.result.shape and label_of(op) in options.failed_checks]
    reason = "with these arguments this index may overflow, so it is computed lane by lane"
    return list(dict.fromkeys(Remark(op.loc, "overflow", reason) for op in failed))
