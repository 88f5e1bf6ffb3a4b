"""Math functions and conversions from Triton source to a simulator."""

import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.numerics.contract import assert_same
from measure_accuracy import samples, ulp_errors
from triton.language.extra import libdevice

import tritonrv
from tritonrv.compiler.ir.interpreter import numpy_type, round_to
from tritonrv.compiler.ir.types import BF16, F8E4M3FN, F8E5M2, F16, F32, F64

MACHINES = {"rv64gcv": "qemu", "rva23": "spike", "c908x": "spike"}
# One of each family, and each way that an expansion uses the back end: estimates, tables, loops and rare branches.
UNARY = ("exp", "log", "sin", "tanh", "erf", "sqrt", "rsqrt", "floor", "asin", "lgamma")
BINARY = ("pow", "fmod", "atan2")
SIZE = 2048


@pytest.fixture(params=MACHINES)
def machine(request):
    with tritonrv.device(target=request.param, runner=MACHINES[request.param]):
        yield


@triton.jit
def apply_each(x, y, out, UNARY: tl.constexpr, BINARY: tl.constexpr, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    for k in tl.static_range(len(UNARY)):
        tl.store(out + k * SIZE + i, getattr(libdevice, UNARY[k])(tl.load(x + i)))
    for k in tl.static_range(len(BINARY)):
        tl.store(out + (len(UNARY) + k) * SIZE + i, getattr(libdevice, BINARY[k])(tl.load(x + i), tl.load(y + i)))


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
def test_functions(machine, dtype):
    x, y = (array[:SIZE] for array in samples([dtype, dtype], SIZE))
    unary, binary = (UNARY, BINARY) if dtype.bits >= 32 else (UNARY[:4], BINARY[:1])
    out = np.zeros((len(unary + binary), SIZE), x.dtype)
    apply_each[(1,)](x, y, out, unary, binary, SIZE)
    for name, got in zip(unary + binary, out, strict=True):
        errors = ulp_errors(name, [x] if name in unary else [x, y], got, dtype)
        assert errors.max() <= (4 if dtype.bits >= 32 else 0.6), (name, x[errors.argmax()], y[errors.argmax()])


@triton.jit
def there_and_back(wide, narrow, back, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    value = tl.load(wide + i).to(narrow.dtype.element_ty)
    tl.store(narrow + i, value)
    tl.store(back + i, value.to(back.dtype.element_ty))


@pytest.mark.parametrize(
    ("source", "goal"), [(F32, F16), (F32, BF16), (F32, F8E4M3FN), (F16, F8E5M2), (F64, F16)], ids=str
)
def test_conversions(machine, source, goal):
    wide = samples([source], SIZE)[0][:SIZE]
    narrow, back = np.zeros(SIZE, numpy_type(goal)), np.zeros_like(wide)
    there_and_back[(1,)](wide, narrow, back, SIZE)
    assert_same(narrow, round_to(wide, goal))
    assert_same(back, narrow)
