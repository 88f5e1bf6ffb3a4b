import numpy as np
import triton
import triton.language as tl


@triton.jit
def count_zeros(out, n):
    zero = (n * 2) & 1  # LLVM finds that this is 0, though our own passes don't
    tl.store(out + tl.arange(0, 8), tl.histogram(tl.full([128], 0, tl.int32) + zero, 8))


def test_an_offset_that_turns_out_to_be_zero_is_no_null_pointer(device):
    out = np.zeros(8, np.int32)
    count_zeros[(1,)](out, 5)
    assert out.tolist() == [128, *[0] * 7]
