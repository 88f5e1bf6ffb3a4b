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

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tritonrv.compiler import numerics
from tritonrv.compiler.codegen.buffers import place_buffers, scratch_bytes
from tritonrv.compiler.codegen.kernel import write_loops
from tritonrv.compiler.codegen.strength import reduce_strength
from tritonrv.compiler.contraction.finding.search import may_hold_product
from tritonrv.compiler.contraction.planning.sizes import Forecast
from tritonrv.compiler.contraction.stage import contract, forecast_product
from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.compiler.ir.records import Remark, ReportSite
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.text import print_kernel
from tritonrv.compiler.ir.verifier import verify
from tritonrv.compiler.numerics.narrowing import narrow_integers
from tritonrv.compiler.options import Options
from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.compiler.rvv import combine_interleaved, select_instructions, select_lmul, write_llvm
from tritonrv.compiler.schedule.carried_tiles import carry_in_scratch
from tritonrv.compiler.schedule.fusion import form_nests
from tritonrv.compiler.schedule.loops import schedule_nests
from tritonrv.compiler.schedule.materialise import materialise_tiles
from tritonrv.compiler.schedule.row_blocks import block_rows
from tritonrv.compiler.schedule.transposed_dots import transpose_dots
from tritonrv.compiler.transforms.addends import absorb_addends
from tritonrv.compiler.transforms.coalescing import coalesce_loops
from tritonrv.compiler.transforms.expansion import expand
from tritonrv.compiler.transforms.extremes import recognise_extremes
from tritonrv.compiler.transforms.grid import loop_over_grid
from tritonrv.compiler.transforms.host_formulas import HostFormulas
from tritonrv.compiler.transforms.invariant_loads import hoist_invariant_loads
from tritonrv.compiler.transforms.lazy_loops import mark_lazy_loops
from tritonrv.compiler.transforms.limits import check_limits
from tritonrv.compiler.transforms.offsets import carry_offsets
from tritonrv.compiler.transforms.overflow.launch_checks import LaunchChecks
from tritonrv.compiler.transforms.overflow.marking import mark_no_wrap
from tritonrv.compiler.transforms.separation import separate_reductions
from tritonrv.compiler.transforms.sinking import sink_reductions
from tritonrv.errors import CompileError
from tritonrv.machine.cost_model import CostModel
from tritonrv.machine.target import Target
from tritonrv.text import wrapped

__all__ = [
    "Compiled", "Forecast", "HostFormulas", "LaunchChecks", "Options", "Remark", "ReportSite", "compile_kernel",
    "forecast", "print_stage",
]  # fmt: skip


@dataclass(frozen=True)
class Compiled:
    llvm_ir: str
    scratch_bytes: int
    sites: tuple[ReportSite, ...]
    remarks: tuple[Remark, ...]
    launch_checks: LaunchChecks = field(default_factory=LaunchChecks)  # see `Options.host_checks`


class Compilation:
    """What the stages are given beside the kernel, and what they give beside it."""

    def __init__(self, target: Target, options: Options) -> None:
        self.target, self.options = target, options
        self.costs = CostModel(target)
        self.remarks: list[Remark] = []
        self.launch_checks = LaunchChecks()
        self.product_plans: tuple[ProductPlan, ...] = ()


@dataclass(frozen=True)
class Stage:
    """One pass. It is left out if `Options.disabled` names it."""

    name: str
    level: Level  # of the IR that it leaves
    run: Callable[[Kernel, Compilation], Kernel]


def _legalise_numerics(kernel: Kernel, c: Compilation) -> Kernel:
    if c.options.fp_fusion:
        kernel = numerics.fuse_multiply_adds(kernel)
    for legalise in numerics.PASSES:
        kernel = legalise(kernel, c.target)
    return simplify(kernel)


def _mark_no_wrap(kernel: Kernel, c: Compilation) -> Kernel:
    marked, c.launch_checks = mark_no_wrap(kernel, c.options, c.remarks)
    return marked


def _contract(kernel: Kernel, c: Compilation) -> Kernel:
    contracted, c.product_plans = contract(kernel, c.target, c.options, c.remarks)
    return contracted


STAGES = [
    Stage("tile", Level.PARSED, lambda kernel, _: simplify(separate_reductions(kernel))),
    Stage("addends", Level.PARSED, lambda kernel, _: absorb_addends(kernel)),
    Stage("extremes", Level.PARSED, lambda kernel, _: recognise_extremes(kernel)),
    Stage("numerics", Level.PRIMITIVE, _legalise_numerics),
    Stage("limits", Level.PRIMITIVE, lambda kernel, _: check_limits(kernel)),
    Stage("expand", Level.EXPANDED, lambda kernel, c: expand(kernel, c.options)),
    Stage("grid", Level.GRID, lambda kernel, _: simplify(loop_over_grid(kernel))),
    Stage("offsets", Level.GRID, lambda kernel, _: carry_offsets(kernel)),
    Stage("invariant_loads", Level.GRID, lambda kernel, c: hoist_invariant_loads(kernel, c.options)),
    Stage("overflow", Level.GRID, _mark_no_wrap),
    Stage("sink_reductions", Level.GRID, lambda kernel, _: sink_reductions(kernel)),
    Stage("contract", Level.GRID, _contract),
    Stage("narrow", Level.GRID, lambda kernel, c: narrow_integers(kernel, c.target)),
    Stage("lazy_loops", Level.GRID, lambda kernel, _: mark_lazy_loops(kernel)),
    Stage("coalesce", Level.GRID, lambda kernel, c: coalesce_loops(kernel, c.options)),
    Stage("row_blocks", Level.GRID, lambda kernel, c: block_rows(kernel, c.options, c.costs)),
    Stage("transpose_dots", Level.GRID, lambda kernel, c: transpose_dots(kernel, c.costs)),
    Stage("carry", Level.GRID, lambda kernel, _: carry_in_scratch(kernel)),
    Stage("materialise", Level.GRID, lambda kernel, c: materialise_tiles(kernel, c.options, c.costs)),
    Stage("nests", Level.NESTS, lambda kernel, c: form_nests(kernel, c.options)),
    Stage("schedule", Level.SCHEDULED, lambda kernel, c: schedule_nests(kernel, c.target, c.options, c.costs)),
    Stage("loop", Level.LOOPS, lambda kernel, c: place_buffers(write_loops(kernel, c.options, c.remarks))),
    Stage("strength", Level.LOOPS, lambda kernel, _: reduce_strength(kernel)),
    Stage("interleaving", Level.LOOPS, lambda kernel, c: combine_interleaved(kernel, c.costs, c.remarks)),
    Stage("select", Level.RVV, lambda kernel, c: select_instructions(kernel, c.target)),
    Stage("registers", Level.RVV, lambda kernel, c: select_lmul(kernel, c.target, c.options.enables("hoist_splats"))),
]
RENAMED_STAGES = {"merge_passes": "coalesce", "keep": "materialise"}  # `asm --stage` still takes the released names


def run_stages(kernel: Kernel, compilation: Compilation) -> Iterator[tuple[str, Kernel]]:
    """Gives each stage's name and result. A later stage may change that result in place.

    The caller's kernel is never changed, since the first stage copies it.
    """
    must_verify = bool(os.environ.get("TRITONRV_VERIFY_IR"))
    for stage in STAGES:
        if stage.name not in compilation.options.disabled:
            kernel = stage.run(kernel, compilation)
        if must_verify:
            verify(kernel, stage.level)
        yield stage.name, kernel


def compile_kernel(kernel: Kernel, target: Target, options: Options) -> Compiled:
    compilation = Compilation(target, options)
    with _compiling(kernel):
        *_, (_, selected) = run_stages(kernel, compilation)
        text, sites = write_llvm(selected, target, options.symbol)
    return Compiled(text, scratch_bytes(selected), tuple(sites), tuple(compilation.remarks), compilation.launch_checks)


def forecast(kernel: Kernel, target: Target, options: Options) -> Forecast | None:
    """If the kernel is a matrix product, what the host needs to choose its `Options.product_plans` for each launch."""
    if not (options.enables("contract") and may_hold_product(kernel)):
        return None
    last_stage = STAGES[[stage.name for stage in STAGES].index("contract") - 1]
    with _compiling(kernel):
        stages = run_stages(kernel, Compilation(target, options))
        return forecast_product(next(result for name, result in stages if name == last_stage.name), target, options)


def print_stage(kernel: Kernel, target: Target, options: Options, stage: str) -> str:
    """The IR as text after one of `STAGES`, such as "tile", "schedule" or "loop"; or "llvm"."""
    if stage == "llvm":
        return compile_kernel(kernel, target, options).llvm_ir
    compilation = Compilation(target, options)
    with _compiling(kernel):
        text = print_kernel(next(result for name, result in run_stages(kernel, compilation) if name == stage))
    checked_by_host = dict.fromkeys(compilation.launch_checks.labels if stage == "overflow" else ())
    comments = [f"the host checks the {label!r}" for label in checked_by_host]
    if stage in ("contract", "schedule"):
        comments += [f"the matrix product takes {plan.describe()}" for plan in compilation.product_plans]
    return "".join(wrapped(comment, prefix="; ") + "\n" for comment in comments) + text


@contextmanager
def _compiling(kernel: Kernel) -> Iterator[None]:
    """Pauses the garbage collector, which would scan the growing IR again and again and find next to nothing.

    If several threads compile at once, the one that paused it starts it again, and the others only lose some time.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    except RecursionError:  # only nested regions recurse, so this is a limit on their depth
        raise CompileError(kernel.loc.explain("this kernel's loops and branches are nested too deeply")) from None
    finally:
        if was_collecting:
            gc.enable()
