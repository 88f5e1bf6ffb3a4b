"""Math functions, and the float formats that a target lacks, written in tile IR.

After `PASSES`, in that order:

- no `math` op is left, and no function of f32 or narrower has brought in f64;
- fp8 is held as i8, and so are f16 and bf16 as i16 unless the target converts them (Zvfhmin, Zvfbfmin); only f16
  with Zvfh has arithmetic, and a `print` names in `dtypes` the types that its operands stand for;
- every conversion is one instruction, and every `dot` has operands that the target multiplies.
"""

from tritonrv.compiler.numerics.conversions import legalise_conversions
from tritonrv.compiler.numerics.expansion import expand_math
from tritonrv.compiler.numerics.fusion import fuse_multiply_adds
from tritonrv.compiler.numerics.integers import expand_high_products
from tritonrv.compiler.numerics.promotion import promote_narrow_floats

__all__ = ["PASSES", "fuse_multiply_adds"]

PASSES = (expand_math, promote_narrow_floats, legalise_conversions, expand_high_products)
