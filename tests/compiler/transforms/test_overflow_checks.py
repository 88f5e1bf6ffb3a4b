"""What the checks for overflow cost. `language/test_overflow.py` has the answers that they protect."""

import numpy as np
import pytest
import triton
import triton.language as tl
from operators import matmul

f32, i32 = np.float32, np.int32


@triton.jit
def copy_rows(out, x, table, width, FORM: tl.constexpr):
    """Each form copies the same 4 rows of `x`, which `table` describes by their numbers and then by their starts."""
    row, j = tl.program_id(0), tl.arange(0, 1024)
    if FORM == "plain":
        tl.store(out + (row * width + j), tl.load(x + (row * width + j), j < width), j < width)
    elif FORM == "loaded row":
        tl.store(out + (row * width + j), tl.load(x + (tl.load(table + row) * width + j), j < width), j < width)
    elif FORM == "loaded bounds":
        at, end = tl.load(table + 4 + row) + j, tl.load(table + 5 + row)
        tl.store(out + at, tl.load(x + at, at < end), at < end)
    elif FORM == "loop between loaded bounds":
        end = tl.load(table + 5 + row)
        for start in range(tl.load(table + 4 + row), end, 1024):
            tl.store(out + (start + j), tl.load(x + (start + j), start + j < end), start + j < end)
    elif FORM == "while":
        start = 0
        while start < width:
            at = row * width + start + j
            tl.store(out + at, tl.load(x + at, start + j < width), start + j < width)
            start += 1024
    elif row == 0:
        rows, inside = tl.arange(0, 4)[:, None], j[None, :] < width
        if FORM == "tile of loaded rows":
            at = tl.load(table + rows) * width + j[None, :]
        elif FORM == "tile of divided starts":
            at = tl.load(table + 4 + rows) // 1000 * width + j[None, :]
        else:
            at = (tl.load(table + 4 + rows) + j[None, :]).to(tl.int64)
        tl.store(out + (rows * width + j[None, :]), tl.load(x + at, inside), inside)


def copied(device, form):
    x, out = np.arange(4000, dtype=f32), np.zeros(4000, f32)
    copy_rows[(4,)](out, x, np.r_[0:4, 0:5000:1000].astype(i32), 1000, form)
    np.testing.assert_array_equal(out, x)
    return device.launches[-1]


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        "loaded row",
        "loaded bounds",
        "loop between loaded bounds",
        "while",
        "tile of loaded rows",
        "tile of divided starts",
        "tile of widened offsets",
    ],
)
def test_an_index_that_the_arguments_do_not_bound_stays_contiguous(c908x, form, exported):
    plain = copied(c908x, "plain")
    c908x.disabled = frozenset(["host_checks"] if exported else [])
    launch = copied(c908x, form)
    assert not launch.remarks
    assert launch.instructions < plain.instructions + 250


@triton.jit
def before_the_limit(out, x, limits):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    inside = i - tl.load(limits + tl.program_id(0)) < 7
    tl.store(out + i, tl.load(x + i, inside), inside)


@pytest.mark.parametrize("exported", [False, True])
def test_a_fallback_is_still_vector_code(c908x, exported):
    c908x.disabled = frozenset(["host_checks"] if exported else [])
    for limit in (5000, 2**31 - 1):
        x, out = np.arange(4096, dtype=f32), np.zeros(4096, f32)
        before_the_limit[(4,)](out, x, np.full(4, limit, i32))
        np.testing.assert_array_equal(out, x)
    fast, fallback = (launch.instructions for launch in c908x.launches)
    assert fast < fallback < 3 * fast


def test_a_launch_of_an_ordinary_kernel_checks_nothing_itself(c908x):
    assert "double" not in copied(c908x, "plain").llvm_ir
    assert "double" not in copied(c908x, "loaded row").llvm_ir
    assert "double" in copied(c908x, "loaded bounds").llvm_ir


def test_the_fallback_of_an_exported_matmul_needs_no_scratch_and_little_code(c908x):
    c908x.disabled = frozenset(["contract"])  # which would give each of the two plans of its own
    matmul.main(8, 128, 32)
    c908x.disabled = frozenset(["contract", "host_checks"])
    matmul.main(8, 128, 32)
    launched, exported = c908x.launches
    assert exported.scratch_bytes == 0
    assert exported.code_bytes < launched.code_bytes + 1500
    assert exported.instructions < launched.instructions + 200


@triton.jit
def hashed(out, seed):
    j = tl.arange(0, 64)
    tl.store(out + j, 1, j * seed < 0)


def test_an_index_that_may_overflow_is_explained_and_spoils_no_other(c908x):
    hashed[(1,)](np.zeros(64, i32), 747796405)
    (remark,) = c908x.launches[0].remarks
    assert "may overflow" in str(remark)
