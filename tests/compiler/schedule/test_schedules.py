"""A schedule is data: it prints with the IR, and code generation follows whichever one it is given."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import kernel_of
from operators import matmul

from tritonrv.compiler import pipeline
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.schedule import Reduction, RegisterTile, Schedule
from tritonrv.compiler.ir.text import parse_kernel
from tritonrv.compiler.ir.verifier import InvalidIR, verify
from tritonrv.machine import load_target
from tritonrv.runtime.program import compile_program


def scheduled(workload, disabled=()):
    options = pipeline.Options(host_checks=True, disabled=frozenset(disabled))
    return pipeline.print_stage(kernel_of(workload), load_target("c908x"), options, "schedule")


def test_the_text_gives_the_loop_order_the_vector_axis_and_the_register_tile():
    text = scheduled(matmul.main, disabled=["contract"])
    assert re.search(r"; for axis 0 \(\d+\): register tile of \d+ rows.*\n *;   for axis 1 \(\d+\): vector axis", text)
    (nest,) = parse_kernel(text).body.find(ops.Nest)
    assert (nest.schedule.loop_order, nest.schedule.vector_axis, nest.schedule.register_tile.axis) == ((0, 1), 1, 0)


@triton.jit
def double(x, out, height, width):
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 128)[None, :]
    inside = (rows < height) & (columns < width)
    tl.store(out + rows * 128 + columns, 2 * tl.load(x + rows * 128 + columns, inside), inside)


@triton.jit
def row_sums(x, out, height, width):
    rows, columns = tl.arange(0, 16), tl.arange(0, 128)[None, :]
    tl.store(out + rows * 128, tl.sum(tl.load(x + rows[:, None] * 128 + columns, columns < width), 1), rows < height)


ELEMENTWISE = [
    Schedule((0, 1), vector_axis=1),
    Schedule((1, 0), vector_axis=0),
    Schedule((1, 0)),
    Schedule((0,), flattened=((0, 1),), vector_axis=0),
    Schedule((0, 1), vector_axis=1, register_tile=RegisterTile(0, (5, 2, 1), count=2)),
    Schedule((1, 0), vector_axis=0, register_tile=RegisterTile(1, (4, 1), segments=True), max_count=4),
    Schedule((0, 1), vector_axis=1, masks_as_bounds=False),
    Schedule((0, 1), vector_axis=1, cache_block=48, max_count=2),
]
SUMS = [
    Schedule((0, 1), vector_axis=1, reduction=Reduction("each_strip")),
    Schedule((0, 1), vector_axis=1, reduction=Reduction("partial_totals"), max_count=2),
    Schedule((0, 1), vector_axis=1, reduction=Reduction("partial_totals", 48, peels_first_strip=True), max_count=2),
    Schedule((0, 1), vector_axis=0, reduction=Reduction("sequential")),
    Schedule((0, 1), vector_axis=0, cache_block=5, reduction=Reduction("sequential")),
    Schedule((0, 1), reduction=Reduction("sequential", block=16)),
]


@pytest.mark.parametrize(("kernel", "schedules"), [(double, ELEMENTWISE), (row_sums, SUMS)], ids=["double", "row_sums"])
def test_every_schedule_gives_the_same_results_by_other_code(kernel, schedules, c908x, monkeypatch, tmp_path):
    x = np.arange(16 * 128, dtype=np.float32).reshape(16, 128) % 17
    expected = np.zeros_like(x)
    if kernel is double:
        expected[:13, :100] = 2 * x[:13, :100]
    else:
        expected[:13, 0] = x[:13, :100].sum(1)

    def impose(schedule, ir, *_):
        ir.body.find(ops.Nest)[0].schedule = schedule
        return ir

    stages = pipeline.STAGES
    after_planning = 1 + [stage.name for stage in stages].index("schedule")
    for number, schedule in enumerate(schedules):
        imposing = replace(stages[after_planning - 1], run=partial(impose, schedule))
        monkeypatch.setattr(pipeline, "STAGES", [*stages[:after_planning], imposing, *stages[after_planning:]])
        monkeypatch.setenv("TRITONRV_CACHE_DIR", str(tmp_path / str(number)))
        compile_program.cache_clear()
        out = np.zeros_like(x)
        kernel[(1,)](x, out, 13, 100)
        np.testing.assert_array_equal(out, expected, err_msg=str(schedule))
    compile_program.cache_clear()
    assert len({launch.instructions for launch in c908x.launches}) == len(schedules)


BROKEN = {
    "it has no schedule": None,
    "must cover each axis": Schedule((0,), vector_axis=0),
    "may lie inside the vector axis": Schedule((0, 1), vector_axis=0),
    "does not suit its roots": Schedule((0, 1), reduction=Reduction("tree")),
    "cut into cache blocks": Schedule((0, 1), cache_block=8),
    "must be single rows": Schedule((0, 1), vector_axis=1, register_tile=RegisterTile(0, (4,))),
}


@pytest.mark.parametrize("problem", BROKEN)
def test_a_schedule_that_does_not_fit_its_nest_is_refused(problem):
    x = np.zeros(1, np.float32)
    kernel = parse_kernel(scheduled(lambda: double[(1,)](x, x, 13, 100)))
    kernel.body.find(ops.Nest)[0].schedule = BROKEN[problem]
    with pytest.raises(InvalidIR, match=problem):
        verify(kernel, Level.SCHEDULED)
