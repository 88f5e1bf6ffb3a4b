"""Ordinary launches: settings, memory, prints and profiles."""

import re

import numpy as np
import pytest
import triton
import triton.language as tl
from runtime.samples import (
    RUNNERS,
    add,
    add_kernel,
    board_with,
    edited,
    miscompiler,
    shout,
    through_table,
)  # fmt: skip

import tritonrv


@pytest.mark.parametrize("choices", [
    {"target": "rva23"}, {"target": "c908", "runner": "qemu"}, {"target": "x60", "toolchain": "bundled"},
    {"target": "rv64gcv", "vlen": 2048}, {"board": "xiaohui"}, {"board": "virt", "runner": "spike", "vlen": 512},
], ids=str)  # fmt: skip
def test_a_launch_reports_what_it_did(choices):
    with tritonrv.device(**choices) as device:
        add(1000)
    (launch,) = device.launches
    assert (launch.kernel, launch.grid, launch.cycles, launch.mix) == ("add_kernel", (16, 1, 1), None, None)
    assert 10 < launch.instructions < 2000 and 20 < launch.code_bytes < 1000 and launch.scratch_bytes == 0
    assert "vfadd.vv" in launch.asm and "vscale" in launch.llvm_ir
    assert launch.report()["features"] == device.target.isa and set(launch.tools) == {"compiler", "linker", "runner"}


def test_both_simulators_count_alike():
    counts = set()
    for runner in RUNNERS:
        with tritonrv.device(target="rv64gcv", runner=runner) as device:
            add(1024)
            add(1024)
        counts |= {launch.instructions for launch in device.launches}
    assert len(counts) == 1


def test_settings_come_from_variables_unless_given(monkeypatch):
    for name, value in {"TARGET": "rv64gcv", "VLEN": "512", "PROFILE": "yes", "TIMEOUT": "2.5"}.items():
        monkeypatch.setenv(f"TRITONRV_{name}", value)
    with tritonrv.device(vlen=128) as device:
        assert (device.target.name, device.target.vlen) == ("rv64gcv", 128)
        assert (device.settings.profile, device.settings.timeout) == (True, 2.5)
    monkeypatch.setenv("TRITONRV_VLEN", "wide")
    with pytest.raises(tritonrv.Error, match="TRITONRV_VLEN must be an integer, not 'wide'"), tritonrv.device():
        pass


@pytest.mark.parametrize(("choices", "message"), [
    ({"vlen": 1000}, "no VLEN of 1000"), ({"vlen": "128"}, "`vlen` must be an integer"),
    ({"runner": "qemu", "vlen": 4096}, "use the runner spike"), ({"runner": "spik"}, "Did you mean `spike`"),
    ({"runner": "qemu", "board": "xiaohui"}, "no machine for the board xiaohui"), ({"timeout": 0}, "more than 0"),
    ({"toolchain": "absent.toml"}, "absent.toml does not exist"), ({"toolchain": "zcc"}, "Get ZCC"),
])  # fmt: skip
def test_a_wrong_setting(choices, message, monkeypatch):
    if choices.get("toolchain") == "zcc":
        monkeypatch.setenv("PATH", "")
    with pytest.raises(tritonrv.Error, match=message), tritonrv.device(**choices):
        pass


def test_what_a_tool_lacks_is_left_out_and_said_once(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tritonrv.text._said", set())
    old = edited(tmp_path, "toolchain", "bundled", new="version = 1\nllvm = 18")
    for _ in range(2):
        with tritonrv.device(toolchain=old, runner="spike") as device:
            add()
    assert "bf" not in device.launches[0].features
    assert len(re.findall("lacks zfbfmin, zvfbfmin, zvfbfwma", capsys.readouterr().err)) == 1


def test_an_edited_target_is_not_served_stale(tmp_path):
    for extensions, wanted in (('["v"]', False), ('["v", "zvfh", "zfh"]', True)):
        with tritonrv.device(target=edited(tmp_path, "target", "rv64gcv", '["v"]', extensions)) as device:
            add(dtype=np.float16)
        assert bool(re.search(r"vfadd.*half", device.launches[0].llvm_ir)) == wanted


def test_a_board_without_paging(tmp_path):
    with tritonrv.device(board=board_with(tmp_path, "paging = false")):
        add(3000)


def test_limits_are_stated(tmp_path):
    x = np.zeros(1 << 20, np.float32)
    with tritonrv.device(board=edited(tmp_path, "board", "xiaohui", "size = 0x1000_0000", "size = 0x20_0000")):
        with pytest.raises(tritonrv.Error, match=r"the board has 2,097,152\. The largest is `x`"):
            add_kernel[(1,)](x, x, x, 2, BLOCK=64)
        with pytest.raises(tritonrv.Error, match=r"the launch needs [\d,]+ bytes"):
            add(100_000)
        with pytest.raises(tritonrv.Error, match="each axis must be from 0 to 2,147,483,647"):
            add_kernel[(1 << 31,)](x, x, x, 2, BLOCK=64)
        add()


def test_a_terabyte_is_refused_before_it_is_copied(c908x, tmp_path):
    huge = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=1 << 38)
    with pytest.raises(tritonrv.Error, match="the arguments take 1,099,511,627,776 bytes"):
        add_kernel[(1,)](huge, huge, huge, 2, BLOCK=64)


def test_the_simulator_grows_for_a_large_tensor():
    with tritonrv.device(runner="qemu"):
        add()
        x, out = np.zeros(1 << 26, np.float32), np.zeros(64, np.float32)
        x[-64:] = 2
        add_kernel[(1,)](x[-64:], x[-64:], out, 64, BLOCK=64)
    assert (out == 4).all()


@triton.jit
def addresses(x, y, out):
    tl.store(out, x.to(tl.int64))
    tl.store(out + 1, y.to(tl.int64))


def test_a_kernel_sees_host_addresses(each_device):
    x, out = np.zeros(99, np.int8), np.zeros(2, np.int64)
    addresses[(1,)](x[3:], x[50:], out)
    assert out.tolist() == [x.ctypes.data + 3, x.ctypes.data + 50]


class Holder:
    def __init__(self, values):
        self.array = np.array(values, np.float32)


def test_pointers_in_memory_reach_tensors_that_are_no_arguments(each_device):
    near, far, large = np.arange(4, dtype=np.float32), Holder([4, 5, 6, 7]), np.full(1 << 16, 8, np.float32)
    table, out = np.array([near.ctypes.data, far.array.ctypes.data, large[-4:].ctypes.data]), np.zeros(12, np.float32)
    through_table[(3,)](table, out)
    assert out.tolist() == [*range(8), 8, 8, 8, 8]
    assert near[0] == far.array[0] == large[-4] == -1


def test_a_pointer_to_no_tensor_is_a_fault(c908x):
    with pytest.raises(tritonrv.KernelFault, match="load outside every argument"):
        through_table[(1,)](np.array([id(None)]), np.zeros(4, np.float32))


@triton.jit
def chatter(x):
    tl.device_print("hello")
    tl.device_print("pair", tl.load(x).to(tl.int8), tl.load(x).to(tl.uint8))
    tl.device_print("bits", tl.load(x + tl.arange(0, 16)).reshape(1, 16), hex=True)


def test_prints_look_as_on_a_gpu(each_device, capsys):
    shout[(1, 2)](np.array([1.5, -np.inf], np.float16))
    assert capsys.readouterr().out.splitlines()[2:] == [
        "pid (0, 1, 0) idx (0) x: 1.500000",
        "pid (0, 1, 0) idx (1) x: -inf",
    ]
    chatter[(1,)](np.arange(-1, 15, dtype=np.int16))
    assert capsys.readouterr().out.splitlines()[:4] == [
        "pid (0, 0, 0) hello",
        "pid (0, 0, 0) idx () pair: (operand 0) -1",
        "pid (0, 0, 0) idx () pair: (operand 1) 255",
        "pid (0, 0, 0) idx (0,  0) bits: 0xffff",
    ]


@triton.jit
def busy(x, out, rows, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    for row in range(rows):
        v = tl.load(x + row * BLOCK + i)
        if row % 3 == 0:
            v = tl.exp(v.to(tl.float32)).to(v.dtype)
        tl.store(out + row, tl.sum(-v.to(tl.float32)))
    tl.device_print("done")


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_profile_covers_the_launch_exactly(runner):
    x, out = np.linspace(-3, 3, 7 * 512).astype(np.float16), np.zeros((2, 7), np.float32)
    launches = []
    for profile in (False, True):
        with tritonrv.device(runner=runner, profile=profile) as device:
            busy[(2,)](x, out[int(profile)], 7, BLOCK=512)
        launches += device.launches
    plain, profiled = launches
    assert out[0].tolist() == out[1].tolist()
    assert sum(profiled.mix.values()) == profiled.instructions == plain.instructions
    assert all(bool(vtype) == bool(re.match("v(?!set)", mnemonic)) for mnemonic, vtype in profiled.mix)
    assert profiled.estimated_cycles == device.target.costs.price(profiled.mix) > 0
    lines = profiled.asm.split("\n")
    assert all("vle16.v" in lines[each.index] and each.loc for each in profiled.executed if each.mnemonic == "vle16.v")


def test_the_mix_of_an_add():
    with tritonrv.device(vlen=1024, profile=True) as device:
        add(4096)
    assert device.launches[0].mix["vfadd.vv", "e32m8"] == 16


def test_trials_have_a_cost_and_are_not_listed(c908x):
    with c908x.trials() as small:
        add(640)
    with c908x.trials() as large:
        add(6400)
    assert 0 < small.cost < large.cost and not c908x.launches


def test_check_catches_a_miscompile(tmp_path):
    x, out = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
    with tritonrv.device(toolchain=miscompiler(tmp_path), check=True), pytest.raises(tritonrv.KernelFault) as fault:
        add_kernel[(2,)](x, np.where(x > 4, x, 0), out, 100, BLOCK=64)
    assert "at `out`[5]" in str(fault.value) and "The device gave 0.0, and the interpreter 10.0" in str(fault.value)
    assert not out.any()


@triton.jit
def total(x, out, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_check_allows_a_reordered_sum(dtype):
    x, out = np.random.default_rng(0).normal(0, 4, (8, 4096)).astype(dtype), np.zeros(8, dtype)
    with tritonrv.device(check=True):
        total[(8,)](x, out, BLOCK=4096)
    np.testing.assert_allclose(out, x.astype(np.float64).sum(1), atol=8)


@triton.jit
def largest_total(x, out):
    tl.atomic_max(out, tl.sum(tl.load(x + tl.program_id(0) * 4096 + tl.arange(0, 4096))))


def test_check_allows_for_rounding_in_an_atomic_max():
    x, out = np.random.default_rng(0).uniform(0, 1, (4, 4096)), np.zeros(1)
    with tritonrv.device(check=True):
        largest_total[(4,)](x, out)
    assert out[0] == pytest.approx(x.sum(1).max())
