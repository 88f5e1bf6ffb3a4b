"""What a launch reports with `caches`."""

import numpy as np
import pytest
import triton
import triton.language as tl

import tritonrv
from tritonrv.machine.caches import Traffic

KIB = 1 << 10
OVERHEAD = 4 * 64  # at most, for the kernel's arguments and its stack
RUNNERS = ["qemu", "spike"]


@triton.jit
def scale(x, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    loaded = tl.load(x + i)
    tl.store(out + i, loaded * 1.2345)


@triton.jit
def reread(x, out, n, BLOCK: tl.constexpr):
    most = tl.zeros([BLOCK], tl.float32)
    for _ in range(3):
        for start in range(0, n, BLOCK):
            most = tl.maximum(most, tl.load(x + start + tl.arange(0, BLOCK), volatile=True))
    tl.store(out, tl.max(most))


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + i, mask=i < n, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + tl.program_id(0) * n + i, weights / tl.sum(weights), mask=i < n)


def on_a_line(values):
    """Returns an fp32 copy that starts where a line does, since a Linux board keeps the host's place in the line."""
    memory = bytearray(4 * len(values) + 64)
    skip = -np.frombuffer(memory, np.uint8).ctypes.data % 64
    copy = np.frombuffer(memory, np.float32, len(values), skip)
    copy[:] = values
    return copy


def scaled(programs=16, times=1, **settings):
    """Returns the last of some launches that each read 1 KiB a program, and write as much."""
    x, out = on_a_line(np.arange(16 * 256)), on_a_line(np.zeros(16 * 256))
    with tritonrv.device(target="x60", **settings) as device:
        for _ in range(times):
            scale[(programs,)](x, out, BLOCK=256)
    np.testing.assert_array_equal(out[: 256 * programs], x[: 256 * programs] * np.float32(1.2345))
    return device.launches[-1]


def vector_traffic(launch):
    return sum((each.traffic for each in launch.misses if each.mnemonic.startswith("v")), Traffic())


@pytest.mark.parametrize("runner", RUNNERS)
def test_misses_belong_to_their_instructions_and_source_lines(runner):
    launch = scaled(runner=runner, caches=True)
    load, store = (each for each in launch.misses if each.mnemonic.startswith("v"))
    assert load.traffic == Traffic(16 * KIB, 16 * KIB) and store.traffic == Traffic(*[16 * KIB] * 4)
    assert store.loc.file == __file__ and store.loc.line == load.loc.line + 1
    assert all(launch.asm.split("\n")[each.index].split()[0] == each.mnemonic for each in launch.misses)
    assert 32 * KIB < launch.l1_fill_bytes == launch.l2_fill_bytes <= 32 * KIB + OVERHEAD
    stall = launch.settings.target.costs.bandwidth.stall_cycles(launch.estimated_cycles, launch.traffic)
    assert launch.memory_stall_cycles == stall


@pytest.mark.parametrize("runner", RUNNERS)
def test_the_profile_and_the_results_stay_the_same(runner):
    x = np.random.default_rng(0).standard_normal((5, 1000), np.float32)
    seen = []
    for setting in ("profile", "caches"):
        out = np.zeros_like(x)
        with tritonrv.device(target="x60", runner=runner, **{setting: True}) as device:
            softmax[(5,)](x, out, 1000, BLOCK=1024)
        (launch,) = device.launches
        seen.append((out.tobytes(), launch.instructions, launch.executed, launch.estimated_cycles, launch.code_bytes))
    assert seen[0] == seen[1]
    assert launch.scratch_bytes and launch.l2_fill_bytes >= 2 * x.nbytes + 4000, "the scratch is fetched too"


@pytest.mark.parametrize(("size", "into_l1", "into_l2"), [(16 * KIB, 1, 1), (128 * KIB, 3, 1), (512 * KIB, 3, 3)])
def test_fills_follow_the_targets_sizes(size, into_l1, into_l2):
    x = np.ones(size // 4, np.float32)
    with tritonrv.device(target="c908", runner="qemu", caches=True) as device:
        reread[(1,)](x, np.zeros(1, np.float32), x.size, BLOCK=32)
    (launch,) = device.launches
    assert launch.l1_fill_bytes == pytest.approx(into_l1 * size, abs=KIB)
    assert launch.l2_fill_bytes == pytest.approx(into_l2 * size, abs=KIB)


@pytest.mark.parametrize("runner", RUNNERS)
def test_each_launch_starts_with_empty_caches(runner):
    assert scaled(times=2, runner=runner, caches=True).misses == scaled(runner=runner, caches=True).misses


@pytest.mark.parametrize("settings", [{"runner": "qemu"}, {"runner": "spike"}, {"runner": "qemu", "board": "linux"}])
def test_the_harts_fills_are_summed(settings):
    assert vector_traffic(scaled(harts=2, caches=True, **settings)) == Traffic(32 * KIB, 32 * KIB, 16 * KIB, 16 * KIB)


def test_the_fields_without_caches_and_without_programs():
    keys = ("l1_fill_bytes", "l2_fill_bytes", "memory_stall_cycles")
    profiled, empty = scaled(profile=True), scaled(programs=0, caches=True)
    assert [profiled.report()[key] for key in keys] == [None] * 3 and profiled.traffic is profiled.misses is None
    assert [empty.report()[key] for key in keys] == [0] * 3


def test_the_variable_turns_caches_and_the_profile_on(monkeypatch):
    monkeypatch.setenv("TRITONRV_CACHES", "1")
    launch = scaled(profile=False)
    assert type(launch.l1_fill_bytes) is int and launch.mix


def test_a_fault_is_explained_as_without_caches():
    x = np.zeros(300, np.float32)
    with tritonrv.device(caches=True), pytest.raises(tritonrv.KernelFault, match="load outside `x`"):
        scale[(2,)](x, np.zeros(512, np.float32), BLOCK=256)


@triton.jit
def centre(x, out, rows, BLOCK: tl.constexpr):
    columns, total = tl.arange(0, BLOCK), tl.zeros([BLOCK], tl.float32)
    for row in range(rows):
        total += tl.load(x + row * BLOCK + columns)
    for row in range(rows):
        tl.store(out + row * BLOCK + columns, tl.load(x + row * BLOCK + columns) - total / rows)


def test_the_fills_do_not_depend_on_the_order_of_the_arrays_on_the_host():
    """The arrays are too large for the L2 together, so it matters which of its sets they share."""
    size, memory = 200 * 4000, memoryview(bytearray(2048 * KIB))
    with tritonrv.device(target="c908x", runner="qemu", caches=True) as device:
        for starts in ((0, 1024 * KIB), (1024 * KIB, 0)):
            x, out = (np.frombuffer(memory[start : start + size], np.float32) for start in starts)
            centre[(1,)](x, out, 200, BLOCK=1000)
    assert device.launches[0].traffic == device.launches[1].traffic
