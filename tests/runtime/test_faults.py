"""A bad kernel gets a message with its line, its program and its argument, and does no harm."""

import numpy as np
import pytest
import triton
import triton.language as tl
from runtime.samples import RUNNERS, add, board_with, insist, line_of, poke, shout, spin, wrapped_compiler

import tritonrv


def fault_of(kernel, grid, *arguments):
    with pytest.raises(tritonrv.KernelFault) as fault:
        kernel[grid](*arguments)
    return str(fault.value)


def test_a_store_outside_its_buffer(each_device):
    for offset, program, element in [(6, 2, 16), (-2, 0, -2), (5000, 0, 5000), (1 << 28, 0, 1 << 28)]:
        target = np.zeros(16, np.float32)
        message = fault_of(poke, (3,), target, offset)
        assert message.startswith(
            f"{line_of(poke, 'store')}: store outside `target` in poke, program ({program}, 0, 0)"
        )
        assert f"reached element {element:,}." in message and not target.any()
    add()


@triton.jit
def shift(x, out, offset):
    i = tl.arange(0, 4)
    tl.store(out + i + offset, tl.load(x + i + offset))


def test_a_load_outside_its_buffer(each_device):
    assert "load outside `x`" in fault_of(shift, (1,), np.zeros(16, np.int32), np.zeros(99, np.int32), 13)


def test_copying_what_lies_before_two_buffers_is_noticed(c908x):
    assert "load outside `x`" in fault_of(shift, (1,), np.zeros(16, np.int32), np.zeros(16, np.int32), -4)


def test_the_last_program_of_a_large_grid_is_found(c908x):
    message = fault_of(poke, (50_000,), np.zeros(199_999, np.float32), 0)
    assert message.startswith(f"{line_of(poke, 'store')}: store outside `target` in poke, program (49999, 0, 0)")


@triton.jit
def fill_all(buffers, offset):
    for index in tl.static_range(len(buffers)):
        tl.store(buffers[index] + (offset if index == 66 else 0), 1)


@pytest.mark.parametrize("runner", RUNNERS)
def test_seventy_buffers_are_all_guarded(runner):
    buffers = tuple(np.zeros(4, np.int32) for _ in range(70))
    with tritonrv.device(runner=runner):
        for offset in (4, -3, 3000):
            assert "store outside `buffers[66]`" in fault_of(fill_all, (1,), buffers, offset)
        assert not any(buffer.any() for buffer in buffers)
        fill_all[(1,)](buffers, 3)
    assert all(buffer.sum() == 1 for buffer in buffers)


def test_without_paging_canaries_and_the_end_of_ram_still_guard(tmp_path):
    with tritonrv.device(board=board_with(tmp_path, "paging = false")):
        for offset in (14, -700, -(1 << 28)):
            assert "store outside `target`" in fault_of(poke, (1,), np.zeros(16, np.float32), offset)


def test_a_store_to_a_read_only_array(each_device):
    target = np.zeros(16, np.float32)
    target.flags.writeable = False
    assert fault_of(poke, (1,), target, 0).startswith(f"{line_of(poke, 'store')}: store to the read-only `target`")


def test_a_misaligned_access(each_device):
    target = np.zeros(65, np.uint8)[1:].view(np.float32)
    message = fault_of(poke, (1,), target, 0)
    assert message.startswith(f"{line_of(poke, 'store')}: misaligned store through `target` in poke, program (0, 0, 0)")


@triton.jit
def poke_bytes(target, offset):
    tl.store((target + offset).to(tl.pointer_type(tl.int32)), 7)


def test_an_access_that_the_kernel_misaligns(each_device):
    target = np.zeros(64, np.int8)
    assert "misaligned store through `target` in poke_bytes" in fault_of(poke_bytes, (1,), target, 6)
    poke_bytes[(1,)](target, 8)
    assert target[8] == target.sum() == 7


def test_a_failed_assert(each_device):
    message = fault_of(insist, (2, 3), np.array([1, 1, 0]))
    assert message.startswith(
        f"{line_of(insist, 'assert')}: assertion failed (x is positive) in insist, program (0, 2, 0)"
    )
    insist[(2, 2)](np.array([1, 1, 0]))


@pytest.mark.parametrize(("runner", "board"), [("qemu", "virt"), ("spike", "spike")])
def test_a_stack_overflow(tmp_path, runner, board):
    with tritonrv.device(runner=runner, board=board_with(tmp_path, "stack_bytes = 0", board)):
        message = fault_of(shout, (1,), np.zeros(2, np.float32))
    assert "samples.py:" in message and "stack overflow in shout, program (0, 0, 0)" in message


def test_stack_bytes_is_just_enough(tmp_path, c908x):
    shout[(1,)](np.zeros(2, np.float32))
    needed = c908x.launches[0].stack_bytes
    with tritonrv.device(board=board_with(tmp_path, f"stack_bytes = {needed}")):
        shout[(1,)](np.zeros(2, np.float32))
    assert 0 < needed < 512


@triton.jit
def set_bit(x):
    if tl.program_id(0) == 5:
        tl.store(x, tl.load(x) | 1 << tl.load(x + 1))


@pytest.mark.parametrize("runner", RUNNERS)
def test_an_illegal_instruction(tmp_path, runner):
    eager = wrapped_compiler(tmp_path, 'real "$@" -march=rv64gcv_zbs')
    with tritonrv.device(target="rv64gcv", runner=runner, toolchain=eager):
        message = fault_of(set_bit, (9,), np.zeros(2, np.int64))
    assert message.startswith(f"{line_of(set_bit, '<<')}: illegal instruction in set_bit, program (5, 0, 0)")
    assert "`bset`" in message


def test_the_c908x_is_simulated_without_fp64_vectors():
    with tritonrv.device(runner="spike") as device:
        add(dtype=np.float64)
    assert "--isa=rv64gc_zve64f_" in device.settings.runner.command(b"", device.target, device.settings.board, 0)[1]


@pytest.mark.parametrize("runner", RUNNERS)
def test_an_endless_kernel_times_out(runner):
    with tritonrv.device(runner=runner, timeout=1):
        with pytest.raises(tritonrv.KernelTimeout, match="spin did not finish in 1 s"):
            spin[(1,)](np.zeros(1, np.int32))
        add()
