"""The compiler's stages, as one list: from parsed tile IR to LLVM IR.

The compiled kernel is one function:

    void SYMBOL(const uint64_t *arguments, const uint32_t grid[3], uint64_t first, uint64_t last, void *scratch);

`arguments` has a slot for each of `Kernel.params`, with the value in its low bytes. The function runs the programs
`first` to `last - 1` in order, numbered with axis 0 fastest. `scratch` has `scratch_bytes` and is aligned to 64.
It needs `frm` to be round-to-nearest-even. Its only call, made by `print` and by a failed `assert`, is to

    void tritonrv_report(uint32_t site, uint32_t x, uint32_t y, uint32_t z, const void *data, uint64_t bytes);

`site` indexes `Compiled.sites`, and x, y and z are the program's id. For a print, `data` holds each of the site's
values in row-major order, each padded to 8 bytes. For an assert there is no data, and the call must not return.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tritonrv.compiler import numerics
from tritonrv.compiler.codegen.kernel import write_loops
from tritonrv.compiler.codegen.strength import reduce_strength
from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.compiler.ir.records import Remark, ReportSite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.text import print_kernel
from tritonrv.compiler.ir.verifier import verify
from tritonrv.compiler.options import Options
from tritonrv.compiler.rvv.llvm import write_llvm
from tritonrv.compiler.rvv.lmul import select_lmul
from tritonrv.compiler.rvv.selection import select_instructions
from tritonrv.compiler.schedule.fusion import form_nests
from tritonrv.compiler.schedule.materialise import materialise_tiles
from tritonrv.compiler.transforms.coalescing import coalesce_loops
from tritonrv.compiler.transforms.expansion import expand
from tritonrv.compiler.transforms.extremes import recognise_extremes
from tritonrv.compiler.transforms.grid import loop_over_grid
from tritonrv.compiler.transforms.induction import carry_offsets
from tritonrv.compiler.transforms.invariant_loads import hoist_invariant_loads
from tritonrv.compiler.transforms.lazy_loops import carry_in_scratch, mark_lazy_loops
from tritonrv.compiler.transforms.limits import check_limits, room_to_compile
from tritonrv.compiler.transforms.overflow.launch_checks import LaunchChecks
from tritonrv.compiler.transforms.overflow.marking import mark_no_wrap
from tritonrv.compiler.transforms.reductions import absorb_addends, separate_reductions, sink_reductions
from tritonrv.compiler.transforms.scratch import place_buffers, scratch_bytes
from tritonrv.machine.target import Target

__all__ = ["Compiled", "LaunchChecks", "Options", "Remark", "ReportSite", "compile_kernel", "print_stage"]


@dataclass(frozen=True)
class Compiled:
    llvm_ir: str
    scratch_bytes: int
    sites: tuple[ReportSite, ...]
    remarks: tuple[Remark, ...]
    launch_checks: LaunchChecks = field(default_factory=LaunchChecks)  # see `Options.host_checks`


@dataclass
class Job:
    target: Target
    options: Options
    remarks: list[Remark] = field(default_factory=list)
    launch_checks: LaunchChecks = field(default_factory=LaunchChecks)


@dataclass(frozen=True)
class Stage:
    """One pass. It is left out if `Options.disabled` names it."""

    name: str
    level: Level  # of the IR that it leaves
    run: Callable[[Kernel, Job], Kernel]


def _legalise(kernel: Kernel, job: Job) -> Kernel:
    if job.options.fp_fusion:
        kernel = numerics.fuse_multiply_adds(kernel)
    for step in numerics.PASSES:
        kernel = step(kernel, job.target)
    return simplify(kernel)


def _mark_no_wrap(kernel: Kernel, job: Job) -> Kernel:
    marked, job.launch_checks = mark_no_wrap(kernel, job.options, job.remarks)
    return marked


STAGES: list[Stage] = [
    Stage("tile", Level.PARSED, lambda kernel, _: simplify(separate_reductions(kernel))),
    Stage("addends", Level.PARSED, lambda kernel, _: absorb_addends(kernel)),
    Stage("extremes", Level.PARSED, lambda kernel, _: recognise_extremes(kernel)),
    Stage("numerics", Level.PRIMITIVE, _legalise),
    Stage("limits", Level.PRIMITIVE, lambda kernel, _: check_limits(kernel)),
    Stage("expand", Level.EXPANDED, lambda kernel, job: expand(kernel, job.options)),
    Stage("grid", Level.GRID, lambda kernel, _: simplify(loop_over_grid(kernel))),
    Stage("offsets", Level.GRID, lambda kernel, _: carry_offsets(kernel)),
    Stage("invariant_loads", Level.GRID, lambda kernel, job: hoist_invariant_loads(kernel, job.options)),
    Stage("overflow", Level.GRID, _mark_no_wrap),
    Stage("sink_reductions", Level.GRID, lambda kernel, _: sink_reductions(kernel)),
    Stage("lazy_loops", Level.GRID, lambda kernel, _: mark_lazy_loops(kernel)),
    Stage("merge_passes", Level.GRID, lambda kernel, job: coalesce_loops(kernel, job.options)),
    Stage("carry", Level.GRID, lambda kernel, _: carry_in_scratch(kernel)),
    Stage("keep", Level.GRID, lambda kernel, job: materialise_tiles(kernel, job.options)),
    Stage("schedule", Level.NESTS, lambda kernel, job: form_nests(kernel, job.options)),
    Stage(
        "loop",
        Level.LOOPS,
        lambda kernel, job: place_buffers(write_loops(kernel, job.target, job.options, job.remarks)),
    ),
    Stage("strength", Level.LOOPS, lambda kernel, _: reduce_strength(kernel)),
    Stage("select", Level.RVV, lambda kernel, job: select_instructions(kernel, job.target)),
    Stage(
        "registers",
        Level.RVV,
        lambda kernel, job: select_lmul(kernel, job.target, "hoist_splats" not in job.options.disabled),
    ),
]


def run_stages(kernel: Kernel, job: Job) -> Iterator[tuple[str, Kernel]]:
    """Gives each stage's name and result. A later stage may change that result in place."""
    must_verify = bool(os.environ.get("TRITONRV_VERIFY_IR"))
    for stage in STAGES:
        if stage.name not in job.options.disabled:
            kernel = stage.run(kernel, job)
        if must_verify:
            verify(kernel, stage.level)
        yield stage.name, kernel


def compile_kernel(kernel: Kernel, target: Target, options: Options) -> Compiled:
    job = Job(target, options)
    with room_to_compile():
        *_, (_, selected) = run_stages(kernel, job)
        text, sites = write_llvm(selected, target, options.symbol)
    return Compiled(text, scratch_bytes(selected), tuple(sites), tuple(job.remarks), job.launch_checks)


def print_stage(kernel: Kernel, target: Target, options: Options, stage: str) -> str:
    """The IR as text after one of `STAGES`, such as "tile", "schedule" or "loop"; or "llvm"."""
    if stage == "llvm":
        return compile_kernel(kernel, target, options).llvm_ir
    with room_to_compile():
        return print_kernel(next(result for name, result in run_stages(kernel, Job(target, options)) if name == stage))
