"""The pass that marks ops `no_wrap`, and arranges the checks that make the marks true."""

from collections.abc import Iterable

from tritonrv.compiler.analysis.positions import Positions
from tritonrv.compiler.analysis.ranges.magnitudes import MAY_WRAP, Magnitudes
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
    remarks += _remarks(kernel, options)
    positions = Positions(kernel)
    finder = AssumptionFinder(kernel, positions, options)
    assumptions = list(finder.find().values())
    is_enabled = "no_wrap" not in options.disabled
    if not is_enabled:
        assumptions = [each for each in assumptions if each.op.name == "for" and not each.needs_check]

    at_launch = [each for each in assumptions if each.known_after < 0]
    versions = plan_versions(kernel, positions, [each for each in assumptions if each.known_after >= 0])
    marked = {each.op for each in at_launch} | {each.op for version in versions for each in version.assumptions}
    splitter = OffsetSplitter(finder.by_arguments, marked, options.may_wrap, may_check=True)
    splits = splitter.assumptions(kernel) if is_enabled else []

    checks = [each for each in at_launch + splits if each.needs_check]
    launch_checks = LaunchChecks.of(kernel, checks if options.host_checks else [])
    if checks and not options.host_checks:
        versions.insert(0, Version(kernel.body, checks, head=[], tail=kernel.body.ops))
    # A fallback is copied with the marks made so far, so each mark is made once its check is in place.
    _mark(each for each in at_launch if options.host_checks or not each.needs_check)
    fast_blocks: dict[Block, Block] = {}
    for version in versions:
        fast_blocks[version.block] = add_fallback(fast_blocks.get(version.block, version.block), version)
        _mark(version.assumptions)

    splitter.split(kernel, {each.op for each in splits})
    if versions:
        _split_what_needs_no_check(kernel)
    return simplify(rewrite(kernel, _use_marks)), launch_checks


def _read_whole_grid(kernel: Kernel) -> None:
    """The grid bounds the program ids, even on an axis whose length the kernel has no use for."""
    b, read = Builder(Block(), kernel.loc), {op.attrs["axis"] for op in kernel.body.ops if op.name == "grid_size"}
    for axis in range(3):
        if axis not in read:
            b.emit("grid_size", (), [Type(I64)], axis=axis)
    kernel.body.ops[:0] = b.block.ops


def _mark(assumptions: Iterable[Assumption]) -> None:
    for op in (assumption.op for assumption in assumptions):
        if op.attrs.get("checks_step"):
            op.attrs["predicate"], op.operands[1] = "eq", op.operands[0]  # the test now folds to true
        elif op.name != "addptr":  # an offset is split instead
            op.attrs["no_wrap"] = True


def _split_what_needs_no_check(kernel: Kernel) -> None:
    """Keeps most accesses contiguous in the fallbacks too."""
    marked = {op for op in kernel.body.walk() if op.attrs.get("no_wrap")}
    splitter = OffsetSplitter(Magnitudes(kernel, Positions(kernel), use_data=False), marked, (), may_check=False)
    splitter.split(kernel, {assumption.op for assumption in splitter.assumptions(kernel)})


def _use_marks(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | Value | None:
    if op.name == "for" and not op.attrs.get("no_wrap"):
        return count_iterations(b, op, operands)
    return None


def _remarks(kernel: Kernel, options: Options) -> list[Remark]:
    tiles = [op for op in kernel.body.walk() if op.name in MAY_WRAP and op.result.shape] if options.may_wrap else []
    reason = "with these arguments this index may overflow, so it is computed lane by lane"
    return list(dict.fromkeys(Remark(op.loc, "overflow", reason) for op in tiles if label_of(op) in options.may_wrap))
