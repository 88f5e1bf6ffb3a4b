"""Transposes an fp32 matrix, one square tile for each program."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def transpose(source_ptr, target_ptr, height, width, TILE: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    inside = (rows < height) & (columns < width)
    tile = tl.load(source_ptr + rows * width + columns, mask=inside)
    tl.store(target_ptr + columns * height + rows, tile, mask=inside)


def main(height=256, width=256):
    source = np.random.default_rng(0).standard_normal((height, width), np.float32)
    target = np.empty((width, height), np.float32)
    transpose[(triton.cdiv(height, 256), triton.cdiv(width, 256))](source, target, height, width, TILE=256)
    np.testing.assert_array_equal(target, source.T)


if __name__ == "__main__":
    main()
    print("transpose matches numpy")
