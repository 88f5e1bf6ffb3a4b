"""Interleaved data: each lane has a record of a few neighbouring elements, as with complex numbers or pixels."""

import re

import numpy as np
import pytest
import triton
import triton.language as tl
from language.support import bf16, f16, f32, f64, i32, i64, same, small, unset

import tritonrv

u8 = np.uint8
BLOCK = tl.constexpr(256)
RAGGED_LENGTHS = (1, 37, 256, 601)
BUFFER_ALIGNMENT = 16  # A launch keeps this much of a buffer's alignment, and puts a guard page after it.


def grid_for(n):
    return (triton.cdiv(n, BLOCK.value),)


def any_bits(shape, dtype, seed=0):
    """Every bit is random, so that a carry or a sign that leaks from one field into the next shows."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, size, u8).view(dtype).reshape(shape)


def same_bits(got, want):
    same(np.ascontiguousarray(got).view(u8), np.ascontiguousarray(want).view(u8))


def before_a_guard_page(values):
    """A copy of a flat array. Any access past its last element is a fault."""
    padding = -values.nbytes % BUFFER_ALIGNMENT
    copy = np.zeros(padding + values.nbytes, u8)[padding:].view(values.dtype)
    copy[:] = values
    return copy


@triton.jit
def positions(n):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return i, i < n


@triton.jit
def move_fields(x, out, n, LENGTH: tl.constexpr, FIELDS: tl.constexpr):
    """Copies some fields of each record, in reverse order."""
    i, inside = positions(n)
    fields = ()
    for k in tl.static_range(len(FIELDS)):
        fields += (tl.load(x + LENGTH * i + FIELDS[k], inside),)
    for k in tl.static_range(len(FIELDS)):
        # The first field is never chosen. Naming it lets the stores share their loads, and so their loop.
        field = tl.where(n < 0, fields[0], fields[len(FIELDS) - 1 - k])
        tl.store(out + LENGTH * i + FIELDS[k], field, inside)


def check_move_fields(dtype, length, fields, lengths=RAGGED_LENGTHS):
    for n in lengths:
        size = length * (n - 1) + max(fields) + 1
        x, out = before_a_guard_page(any_bits(size, dtype)), before_a_guard_page(any_bits(size, dtype, seed=1))
        want = out.copy()
        for to, source in zip(fields, fields[::-1], strict=True):
            want[to::length] = x[source::length]
        move_fields[grid_for(n)](x, out, n, length, fields)
        same_bits(out, want)


@pytest.mark.parametrize("dtype", [u8, f16, f32, i64])
@pytest.mark.parametrize("length", [2, 3, 4, 8])
def test_whole_records(each_device, dtype, length):
    check_move_fields(dtype, length, tuple(range(length)))


@pytest.mark.parametrize("dtype", [np.int8, bf16, i32, f64])
@pytest.mark.parametrize(
    ("length", "fields"),
    [
        (2, (0,)), (2, (1,)), (3, (0, 2)), (3, (1, 2)), (4, (3,)), (4, (0, 1, 2)), (4, (1, 3)), (5, (0, 1, 2, 3, 4)),
        (6, (0, 1, 3, 4, 5)), (7, (0, 1, 2, 3, 4, 5, 6)), (8, (0,)), (8, (1, 2, 6)),
    ],
    ids=str,
)  # fmt: skip
def test_no_gap_is_written_and_nothing_after_the_last_field_is_read(device, dtype, length, fields):
    check_move_fields(dtype, length, fields)


@pytest.mark.parametrize(
    ("target", "vlen", "runner"),
    [("x60", 256, "spike"), ("c908", 128, "spike"), ("c908x", 512, "qemu"), ("rv64gcv", 1024, "spike")],
)
def test_other_targets_and_vector_lengths(target, vlen, runner):
    with tritonrv.device(target=target, vlen=vlen, runner=runner):
        for dtype, length, fields in [(f32, 2, (0, 1)), (u8, 3, (0, 1, 2)), (f16, 4, (0, 1, 2, 3)), (u8, 4, (1,))]:
            check_move_fields(dtype, length, fields, lengths=(601,))


@triton.jit
def sample(x, out, n, STRIDE: tl.constexpr):
    i, inside = positions(n)
    tl.store(out + i, tl.load(x + STRIDE * i, inside), inside)


def test_the_guard_page_is_just_after_the_last_element(each_device):
    x, out = small(2 * 40 - 1), unset(40)
    sample[(1,)](before_a_guard_page(x), out, 40, 2)
    same(out, x[::2])
    with pytest.raises(tritonrv.KernelFault, match="load outside `x`"):
        sample[(1,)](before_a_guard_page(x[:-1]), out, 40, 2)


@triton.jit
def multiply(a, b, out, n):
    i, inside = positions(n)
    a_real, a_imaginary = tl.load(a + 2 * i, inside), tl.load(a + 2 * i + 1, inside)
    b_real, b_imaginary = tl.load(b + 2 * i, inside), tl.load(b + 2 * i + 1, inside)
    tl.store(out + 2 * i, a_real * b_real - a_imaginary * b_imaginary, inside)
    tl.store(out + 2 * i + 1, a_real * b_imaginary + a_imaginary * b_real, inside)


@triton.jit
def multiply_with_split_and_join(a, b, out, n):
    i, inside = positions(n)
    at, inside = 2 * i[:, None] + tl.arange(0, 2)[None, :], inside[:, None]
    a_real, a_imaginary = tl.split(tl.load(a + at, inside))
    b_real, b_imaginary = tl.split(tl.load(b + at, inside))
    real, imaginary = a_real * b_real - a_imaginary * b_imaginary, a_real * b_imaginary + a_imaginary * b_real
    tl.store(out + at, tl.join(real, imaginary), inside)


@triton.jit
def multiply_with_interleave(a, b, out, n):
    at = tl.program_id(0) * 2 * BLOCK + tl.arange(0, 2 * BLOCK)
    a_real, a_imaginary = tl.split(tl.load(a + at, at < 2 * n).reshape(BLOCK, 2))
    b_real, b_imaginary = tl.split(tl.load(b + at, at < 2 * n).reshape(BLOCK, 2))
    real, imaginary = a_real * b_real - a_imaginary * b_imaginary, a_real * b_imaginary + a_imaginary * b_real
    tl.store(out + at, tl.interleave(real, imaginary), at < 2 * n)


COMPLEX_PRODUCTS = [multiply, multiply_with_split_and_join, multiply_with_interleave]


def check_complex_product(kernel, n, in_place=False):
    a, b = before_a_guard_page(small(2 * n)), before_a_guard_page(small(2 * n, seed=1))
    want = (a.view(np.complex64) * b.view(np.complex64)).view(f32)
    out = a if in_place else before_a_guard_page(unset(2 * n))
    kernel[grid_for(n)](a, b, out, n)
    same(out, want)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("kernel", COMPLEX_PRODUCTS, ids=lambda kernel: kernel.__name__)
def test_complex_products(each_device, kernel, in_place):
    for n in RAGGED_LENGTHS:
        check_complex_product(kernel, n, in_place)


@pytest.mark.parametrize("shift", [-3, -2, -1, 0, 1, 2])
def test_overlapping_arguments_keep_the_order_of_the_accesses(device, shift):
    @triton.jit
    def kernel(x, out):
        i = tl.arange(0, 256)
        first = tl.load(x + 2 * i)
        tl.store(out + 2 * i, first + 1)
        tl.store(out + 2 * i + 1, first + 10 * tl.load(x + 2 * i + 1))

    memory = small(520)
    want = memory.copy()
    x, out = want[4:516], want[4 + shift : 516 + shift]
    first = x[::2].copy()
    out[::2] = first + 1
    out[1::2] = first + 10 * x[1::2]
    kernel[(1,)](memory[4:516], memory[4 + shift : 516 + shift])
    same(memory, want)


def test_a_field_that_is_stored_and_loaded_again(each_device):
    @triton.jit
    def kernel(x, copy):
        i = tl.arange(0, 256)
        even = tl.load(x + 2 * i)
        tl.store(x + 2 * i + 1, even + 1)
        tl.store(copy + i, even + tl.load(x + 2 * i + 1))
        tl.store(x + 2 * i, even + 2)
        tl.store(x + 2 * i + 1, even + 3)

    x, copy = small((256, 2)), unset(256)
    even = x[:, 0].copy()
    kernel[(1,)](x, copy)
    same([copy, *x.T], [2 * even + 1, even + 2, even + 3])


@triton.jit
def swap_where(x, chosen, out, loaded, LENGTH: tl.constexpr):
    i = tl.arange(0, BLOCK)
    mask = tl.load(chosen + i) != 0
    first, last = tl.load(x + LENGTH * i, mask, other=5), tl.load(x + LENGTH * i + LENGTH - 1, mask, other=6)
    tl.store(loaded + i, first + last)
    for k in tl.static_range(LENGTH):
        tl.store(out + LENGTH * i + k, (last if k == 0 else first) + k, mask)


@pytest.mark.parametrize(("dtype", "length"), [(f32, 2), (np.int8, 2), (np.int8, 3), (f16, 4), (np.int8, 8)])
def test_a_mask_that_comes_from_data(each_device, dtype, length):
    n = 200  # Only so many records exist, and the mask is false after them.
    chosen = np.zeros(BLOCK.value, i32)
    chosen[:n] = small(n, u8, limit=1)
    chosen[n - 1] = 1
    x, out = before_a_guard_page(small(n * length, dtype)), before_a_guard_page(unset(n * length, dtype))
    loaded = unset(BLOCK.value, dtype)
    swap_where[(1,)](x, chosen, out, loaded, length)
    first, last, mask = x[::length], x[length - 1 :: length], chosen[:n] != 0
    same(loaded, [*np.where(mask, first + last, 11), *[11] * (BLOCK.value - n)])
    for k in range(length):
        same(out[k::length], np.where(mask, (first if k else last) + k, 99))


@pytest.mark.parametrize("width", [1, 2, 75, 76, 511])
def test_a_strided_convolution_with_padding(device, width):
    @triton.jit
    def kernel(x, weights, out, width, taps):
        i = tl.arange(0, 256)
        total = tl.zeros([256], tl.float32)
        for tap in range(taps):
            column = 2 * i + tap - 2
            total += tl.load(weights + tap) * tl.load(x + column, (column >= 0) & (column < width), other=1.0)
        tl.store(out + i, total)

    x, weights, out = before_a_guard_page(small(width)), small(5, seed=1), unset(256)
    kernel[(1,)](x, weights, out, width, 5)
    padded = np.pad(x, (2, 515 - width), constant_values=1)
    same(out, np.correlate(padded, weights)[:512:2])


@triton.jit
def squared_norms(x, out, n, LENGTH: tl.constexpr):
    i, inside = positions(n)
    records = tl.load(x + LENGTH * i[:, None] + tl.arange(0, LENGTH)[None, :], inside[:, None])
    tl.store(out + i, tl.sum(records * records, 1), inside)


@triton.jit
def pool(x, out, width):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    for down in range(2):
        for across in range(2):
            top = tl.maximum(top, tl.load(x + (2 * row + down) * 2 * width + 2 * column + across, column < width))
    tl.store(out + row * width + column, top, column < width)


@pytest.mark.parametrize("length", [2, 4, 8])
def test_a_sum_over_the_fields(device, length):
    x, out = before_a_guard_page(small(601 * length)), unset(601)
    squared_norms[grid_for(601)](x, out, 601, length)
    same(out, (x * x).reshape(-1, length).sum(1))


def test_pooling(each_device):
    x, out = before_a_guard_page(small(6 * 2 * 77, limit=50)), unset((3, 77))
    pool[(3,)](x, out, 77)
    same(out, x.reshape(3, 2, 77, 2).max((1, 3)))


def test_a_sum_along_the_records(each_device):
    @triton.jit
    def kernel(x, out, n):
        i = tl.arange(0, 2048)
        tl.store(out, tl.sum(tl.load(x + 2 * i, i < n, other=1.0) * tl.load(x + 2 * i + 1, i < n, other=2.0)))

    for n in (0, 37, 1500, 2048):
        x, out = before_a_guard_page(small(max(2 * n, 1))), unset(1)
        kernel[(1,)](x, out, n)
        same(out[0], (x[: 2 * n : 2] * x[1 : 2 * n : 2]).sum() + 2 * (2048 - n))


# Speed, as instruction mixes and modelled cycles


@pytest.fixture
def profiled():
    with tritonrv.device(target="c908x", vlen=1024, runner="qemu", profile=True) as device:
        yield device


def slow_accesses(launch):
    """The strided, indexed and segment instructions that ran."""
    return {mnemonic for mnemonic, _ in launch.mix if re.match(r"v[ls](se\d|s?seg|[ou]x)", mnemonic)}


def executions(launch, pattern):
    return sum(count for (mnemonic, _), count in launch.mix.items() if re.match(pattern, mnemonic))


def test_a_complex_product_takes_four_shifts_and_one_zip_for_each_strip(profiled):
    check_complex_product(multiply, 1024)
    (launch,) = profiled.launches
    strips = 1024 // 128
    assert [executions(launch, each) for each in ("vnsrl", "vwaddu", "vwmaccu")] == [4 * strips, strips, strips]
    assert "Spill" not in "".join(line for line in launch.asm.splitlines() if re.match(r"\s+vs\dr", line))


@pytest.mark.parametrize("kernel", COMPLEX_PRODUCTS, ids=lambda kernel: kernel.__name__)
def test_each_way_to_write_a_complex_product_is_contiguous(profiled, kernel):
    check_complex_product(kernel, 4096)
    profiled.disabled = frozenset(["interleaving"])
    check_complex_product(kernel, 4096)
    launch, strided = profiled.launches
    assert not slow_accesses(launch) and not launch.remarks
    assert "strided" in {remark.kind for remark in strided.remarks}
    assert launch.estimated_cycles < strided.estimated_cycles / 3.5


@pytest.mark.parametrize(
    ("target", "dtype", "length", "fields", "wanted"),
    [
        ("c908x", f32, 2, (0, 1), set()),
        ("c908x", u8, 3, (0, 1, 2), {"vlseg3e8.v", "vsseg3e8.v"}),
        ("c908x", f32, 4, (0, 1, 2, 3), {"vsseg4e32.v"}),
        ("c908x", u8, 4, (0, 1, 2), {"vssseg3e8.v"}),
        ("c908x", f32, 2, (0,), {"vsse32.v"}),
        ("c908x", f32, 3, (0,), {"vlse32.v", "vsse32.v"}),
        ("x60", f32, 2, (0, 1), {"vlseg2e32.v", "vsseg2e32.v"}),
    ],
)
def test_the_cost_table_chooses_the_form_and_only_a_stride_gets_a_remark(target, dtype, length, fields, wanted):
    with tritonrv.device(target=target, runner="qemu", profile=True) as device:
        check_move_fields(dtype, length, fields, lengths=(512,))
    (launch,) = device.launches
    assert slow_accesses(launch) == wanted
    strided = [mnemonic for mnemonic in wanted if re.match(r"v[ls]s(e|seg\de)\d", mnemonic)]
    assert [remark.kind for remark in launch.remarks] == ["strided"] * len(strided)


def test_a_loop_over_the_fields_loads_each_record_once(profiled):
    squared_norms[grid_for(512)](small(4 * 512), unset(512), 512, 4)
    pool[(1,)](small(4 * 256), unset(256), 256)
    norms, pooling = profiled.launches
    assert executions(norms, "vnsrl") == (2 + 4) * 512 // 64
    assert executions(pooling, "vnsrl") == 2 * 2 * 256 // 128


def test_a_masked_access_is_contiguous_too(profiled):
    swap_where[(1,)](small(512), small(256, i32), unset(512), unset(256), 2)
    assert not slow_accesses(profiled.launches[0])


def test_a_volatile_load_reads_no_gaps(profiled):
    @triton.jit
    def kernel(x, out):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.load(x + 2 * i, volatile=True))

    kernel[(1,)](small(128), unset(64))
    assert slow_accesses(profiled.launches[0]) == {"vlse32.v"}


@pytest.mark.parametrize(("dtype", "length"), [(f32, 2), (u8, 3)])
def test_the_simulated_caches_fetch_the_same_lines(dtype, length):
    with tritonrv.device(target="c908x", vlen=1024, runner="qemu", caches=True) as device:
        check_move_fields(dtype, length, tuple(range(length)), lengths=(8192,))
    (launch,) = device.launches
    both_buffers = 2 * 8192 * length * np.dtype(dtype).itemsize
    assert both_buffers <= launch.l2_fill_bytes <= both_buffers + 1024
    assert sum(launch.mix.values()) == launch.instructions


def test_planes_that_are_stored_as_records_share_a_loop(profiled):
    @triton.jit
    def kernel(planes, out, n):
        i, inside = positions(n)
        for plane in tl.static_range(3):
            tl.store(out + 3 * i + plane, tl.load(planes + plane * n + i, inside), inside)

    planes, out = any_bits((3, 601), u8), unset((601, 3), u8)
    kernel[grid_for(601)](planes, out, 601)
    same(out, planes.T)
    assert slow_accesses(profiled.launches[0]) == {"vsseg3e8.v"}


def test_three_channels_in_a_tile_of_four_are_segments(profiled):
    @triton.jit
    def kernel(x, gains, out, n):
        i, inside = positions(n)
        channel = tl.arange(0, 4)[None, :]
        at, inside = 3 * i[:, None] + channel, inside[:, None] & (channel < 3)
        tl.store(out + at, tl.load(x + at, inside) * tl.load(gains + channel), inside)

    x, gains, out = small((601, 3), u8), small(4, seed=1), unset((601, 3))
    kernel[grid_for(601)](x, gains, out, 601)
    same(out, x * gains[:3])
    assert slow_accesses(profiled.launches[0]) == {"vlseg3e8.v", "vsseg3e32.v"}


def test_short_vectors_run_along_the_pairs_of_a_row_whose_length_only_run_time_knows():
    @triton.jit
    def kernel(x, out, pairs):
        at = 2 * (tl.arange(0, 8)[:, None] * pairs + tl.arange(0, 64)[None, :])
        even, odd = tl.load(x + at), tl.load(x + at + 1)
        tl.store(out + at, even + odd)
        tl.store(out + at + 1, even - odd)

    x, out = small((8, 64, 2)), unset((8, 64, 2))
    with tritonrv.device(target="c908", runner="qemu", profile=True) as device:
        kernel[(1,)](x, out, 64)
    same(out, x @ np.array([[1, 1], [1, -1]]))
    assert slow_accesses(device.launches[0]) == {"vlseg2e32.v", "vsseg2e32.v"}
