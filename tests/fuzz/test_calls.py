"""The fuzzer's ways to call a kernel take effect. If one did not, its cases would pass and test nothing new."""

import numpy as np
import pytest
import triton
import triton.language as tl

import tritonrv
from fuzz.calls import called_like_firmware
from fuzz.races import Accesses


@triton.jit
def take_turns(turns, clock, n):
    number = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    lanes = number * n + tl.arange(0, 4)
    tl.store(turns + lanes, tl.atomic_add(clock, 1), mask=lanes < (number + 1) * n)


def turns_taken():
    turns = np.full((6, 2), -1, np.int32)
    take_turns[(3, 2)](turns, np.zeros(1, np.int32), 2)
    return turns[:, 0].tolist()


def test_only_the_ranges_run_and_in_the_order_given():
    with tritonrv.device(check=True), called_like_firmware(ranges=[(2, 5), (0, 1)]):
        assert turns_taken() == [3, -1, 0, 1, 2, -1]


def test_an_exported_kernel_leaves_no_checks_to_the_host(c908x):
    turns_taken()
    with called_like_firmware(exported=True):
        assert turns_taken() == [0, 1, 2, 3, 4, 5]
    launched, exported = (launch.binary.compiled.launch_checks.labels for launch in c908x.launches)
    assert launched and not exported


@pytest.mark.parametrize(
    ("address", "is_write", "races"), [(4, True, False), (3, True, True), (3, False, True), (8, False, False)]
)
def test_programs_race_if_one_writes_a_byte_that_another_touches(address, is_write, races):
    accesses = Accesses()
    accesses.note("first", np.array([0, 8]), 4, is_write=False)
    accesses.note("first", np.array([0]), 4, is_write=True)
    accesses.note("second", np.array([address]), 1, is_write)
    assert accesses.race() == races
