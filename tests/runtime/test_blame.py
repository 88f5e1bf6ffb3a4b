"""A fault names the argument that the pointer came from, wherever the pointer ended up."""

import numpy as np
import pytest
import triton
import triton.language as tl
from runtime.samples import board_with

import tritonrv
from tritonrv.runtime import faults


@triton.jit
def move(x, first, second, source, target):
    i = tl.arange(0, 4)
    values = tl.load(x + source + i)
    tl.store(first + i, values)
    tl.store(second + target + i, values)


@triton.jit
def move_under_lock(lock, x, out, target):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out + target, tl.load(x))
    tl.atomic_xchg(lock, 0)


def fault_of(kernel, *arguments, grid=(1,)):
    with pytest.raises(tritonrv.KernelFault) as fault:
        kernel[grid](*arguments)
    return str(fault.value)


def arrays(count):
    return [np.zeros(16, np.int32) for _ in range(count)]


@pytest.fixture
def no_replay(monkeypatch):
    """As for a kernel that takes the interpreter too long."""
    monkeypatch.setattr(faults, "_replay", lambda *_, **__: None)


def test_views_of_one_read_only_array(c908x):
    whole = np.zeros(32, np.int32)
    whole.flags.writeable = False
    assert "store to the read-only `second` in" in fault_of(move, whole[:16], *arrays(1), whole[16:], 0, 0)


@pytest.mark.parametrize("far", [2**32, -(2**32), 2**33, -(2**33)])
def test_an_index_that_leads_nearer_to_another_buffer(c908x, no_replay, far):
    assert "load outside `x` in" in fault_of(move, *arrays(3), far, 0)
    assert "store outside `second` in" in fault_of(move, *arrays(3), 0, far)


def test_views_of_one_array(c908x, no_replay):
    whole = np.zeros(48, np.int32)
    assert "store outside `second` in" in fault_of(move, whole[:16], whole[16:32], whole[32:], 0, 16)


def test_programs_that_wait_for_each_other():
    with tritonrv.device(harts=2, timeout=20):
        for far in (2**32, -(2**32)):
            assert "store outside `out` in" in fault_of(move_under_lock, *arrays(3), far)


def test_canaries_that_cannot_tell_name_every_suspect(tmp_path, no_replay):
    with tritonrv.device(board=board_with(tmp_path, "paging = false")):
        message = fault_of(move, *arrays(3), 0, 16)
    assert "`first`" in message and "`second`" in message and "`x`" not in message
