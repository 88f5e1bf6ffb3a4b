"""Every matrix product of the catalogue is right at ragged sizes."""

import pytest
from speed.products import PRODUCTS

BLOCKS = (8, 16, 32)  # They differ, so that a mix-up of two axes shows.

# Triton compiles a kernel again for a size that is 1 or a multiple of 16. Only the first of these has one.
SIZES = {
    "one row": (1, 37, 45),
    "a few rows": (3, 70, 21),
    "a narrow N": (21, 3, 45),
    "several blocks": (42, 37, 101),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_product_agrees_with_numpy(device, name):
    for description, (m, n, k) in SIZES.items():
        try:
            PRODUCTS[name](m, n, k, BLOCKS)
        except AssertionError as error:
            raise AssertionError(f"with {description}, {m} x {n} x {k}: {error}") from None
