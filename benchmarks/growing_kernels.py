"""Families of kernels that grow with a constexpr `N`. Each takes the same arguments, and `launch` supplies them."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def chain_of_ifs(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    total = tl.load(x + j)
    for i in tl.static_range(N):
        if n > i:
            total += tl.load(x + j + i)
    tl.store(y + j, total)


@triton.jit
def masked_ifs_with_else(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    low, high = tl.load(x + j), tl.load(x + j + 1)
    for i in tl.static_range(N):
        if tl.load(table + i) > 0:
            low, high = high + tl.load(x + j + i, j < n - i, 0.0), low
        else:
            low = low * 0.5
    tl.store(y + j, low + high)


@triton.jit
def optional_layers(x, y, table, n, N: tl.constexpr):
    rows, columns = tl.arange(0, 8)[:, None], tl.arange(0, 32)[None, :]
    state = tl.load(x + rows * 32 + columns)
    for i in tl.static_range(N):
        change = tl.zeros([8, 32], tl.float32)
        if n > i:
            change = tl.exp(state) * tl.load(x + i + columns)
        state = change + state
    tl.store(y + rows * 32 + columns, state)


@triton.jit
def stores_in_place(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    for i in tl.static_range(N):
        tl.store(x + j + i, tl.load(x + j + i) + 1)


@triton.jit
def stores_to_one_place(x, y, table, n, N: tl.constexpr):
    j = tl.program_id(0) * 64 + tl.arange(0, 64)
    for i in tl.static_range(N):
        tl.store(x + j, tl.load(x + j, j < n) * 2 + i, j < n)


@triton.jit
def loads_then_stores(x, y, table, n, N: tl.constexpr):
    j, rows = tl.arange(0, 64), ()
    for i in tl.static_range(N):
        rows += (tl.load(y + i * 64 + j),)
    for i in tl.static_range(N):
        tl.store(y + i * 64 + j, rows[i] + 1)


@triton.jit
def stores_apart(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    for i in tl.static_range(N):
        tl.store(y + i * 64 + j, tl.load(y + i * 64 + j, j < n) + tl.load(x + j, j < n), j < n)


@triton.jit
def one_load_many_stores(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    first = tl.load(y + j)
    for i in tl.static_range(1, N):
        tl.store(y + i * 64 + j, first * i)


@triton.jit
def running_stores(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    total = tl.zeros([64], tl.float32)
    for _ in tl.static_range(N):
        total += tl.load(y + j)
        tl.store(y + j, total)
        y += n


@triton.jit
def arithmetic(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    value = tl.load(x + j)
    for i in tl.static_range(N):
        value = tl.maximum(value * value, i + 0.5) - value
    tl.store(y + j, value)


@triton.jit
def masked_taps(x, y, table, n, N: tl.constexpr):
    j = tl.program_id(0) * 64 + tl.arange(0, 64)
    total = tl.zeros([64], tl.float32)
    for i in tl.static_range(N):
        total += tl.load(x + j + i, j + i < n, 0.0) * tl.load(x + i)
    tl.store(y + j, total, j < n)


@triton.jit
def softmaxes(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    value = tl.load(x + j, j < n, 0.0)
    for _ in tl.static_range(N):
        weights = tl.exp(value - tl.max(value))
        value = weights / tl.sum(weights)
    tl.store(y + j, value, j < n)


@triton.jit
def loops_in_a_row(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    for i in tl.static_range(N):
        sums = tl.zeros([64], tl.float32)
        for start in range(0, n, 64):
            sums += tl.load(x + i + start + j, start + j < n, 0.0)
        tl.store(y + i, tl.sum(sums))


@triton.jit
def chain_of_loops(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    total = tl.load(x + j)
    for i in tl.static_range(N):
        for row in range(n):
            total += tl.load(x + i + row + j)
    tl.store(y + j, total)


@triton.jit
def chain_of_dots(x, y, table, n, N: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    product = tl.load(x + at)
    for i in tl.static_range(N):
        product = tl.dot(product, tl.load(x + i + at))
    tl.store(y + at, product)


@triton.jit
def loaded_offsets(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    for i in tl.static_range(N):
        at = tl.load(table + i) + j
        tl.store(y + at, tl.load(x + at, at < n), at < n)


@triton.jit
def guarded_atomics(x, y, table, n, N: tl.constexpr):
    j = tl.arange(0, 64)
    for i in tl.static_range(N):
        if n > i:
            tl.atomic_add(y + j + i, tl.load(x + j))


# Each with a length at which it takes some tenths of a second to compile, so that fixed costs hide little.
FAMILIES = {
    chain_of_ifs: 40,
    masked_ifs_with_else: 20,
    optional_layers: 10,
    stores_in_place: 40,
    stores_to_one_place: 40,
    loads_then_stores: 40,
    stores_apart: 40,
    one_load_many_stores: 60,
    running_stores: 40,
    arithmetic: 100,
    masked_taps: 30,
    softmaxes: 8,
    loops_in_a_row: 10,
    chain_of_loops: 20,
    chain_of_dots: 4,
    loaded_offsets: 20,
    guarded_atomics: 30,
}


def launch(kernel, length):
    x, y = np.zeros((2, 64 * length + 512), np.float32)
    kernel[(1,)](x, y, np.ones(length, np.int32), 3, length)
