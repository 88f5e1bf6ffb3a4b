"""The passes that rewrite math functions, and the float formats that a target lacks, as primitive ops of the tile IR.

Read `number.py` first: the other files write their arithmetic with its class `Num`.

Once `PASSES` have run, in that order, the rest of the compiler can rely on these facts:

- No `math` op is left, and no function of f32 or narrower has brought in f64.
- fp8 is held as i8. f16 and bf16 are held as i16, unless the target can convert them (Zvfhmin, Zvfbfmin). A `print`
  names in `dtypes` the types that its operands stand for.
- The only narrow format with arithmetic is f16, and only with Zvfh.
- Every conversion is one instruction, and every `dot` has operands that the target can multiply.
"""

from tritonrv.compiler.numerics.conversions import legalise_conversions
from tritonrv.compiler.numerics.expansion import expand_math
from tritonrv.compiler.numerics.fusion import fuse_multiply_adds
from tritonrv.compiler.numerics.integers import expand_high_products
from tritonrv.compiler.numerics.promotion import promote_narrow_floats

__all__ = ["PASSES", "fuse_multiply_adds"]

PASSES = (expand_math, promote_narrow_floats, legalise_conversions, expand_high_products)
