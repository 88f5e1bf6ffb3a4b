"""From a launch's arguments, or a written signature, to flat parameters."""

from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from compiler.frontend.interpreting import interpreting
from triton.tools.tensor_descriptor import TensorDescriptor

import tritonrv
from tritonrv.compiler.frontend import read_ttir
from tritonrv.compiler.ir.types import BF16, F32, I1, I32, I64
from tritonrv.plugin.signature import compile_signature


@pytest.fixture
def device():
    with interpreting() as opened:
        yield opened


@triton.jit
def take(x, out, stride, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i * stride))


def test_tuples_are_flat_and_constants_are_gone(device):
    @triton.jit
    def 核(nested, absent, one, flag, BLOCK: tl.constexpr):
        tl.store(nested[1].data, nested[0] + nested[1].scale)

    out = np.zeros(1, ml_dtypes.bfloat16)
    核[(1,)]((np.int64(2), namedtuple("Pair", "data scale")(out, np.float32(0.5)), 2**63), None, 1, np.True_, 4)
    assert out[0] == 2.5
    assert device.kernel.name == "核"
    assert [(x.name, x.dtype, x.signed) for x in device.requests[0].arguments] == [
        ("nested[0]", I32, True),
        ("nested[1][0]", BF16, True),
        ("nested[1][1]", F32, True),
        ("nested[2]", I64, False),
        ("flag", I1, False),
    ]


def test_a_view_reaches_all_of_its_base(device):
    base, out = np.arange(20, dtype=np.int32), np.zeros(4, np.int32)
    take[(1,)](np.broadcast_to(base[9::-2], (2, 5)), out, -3, 4)
    extent = device.requests[0].arguments[0].extent
    assert out.tolist() == [9, 6, 3, 0]
    assert (extent.start, extent.size, extent.writable) == (base.ctypes.data, 80, False)


def test_a_torch_view_may_be_reinterpreted(device):
    torch = pytest.importorskip("torch")
    x, out = torch.arange(12, dtype=torch.float32), torch.zeros(4, dtype=torch.int32)
    take[(1,)](triton.reinterpret(x[4:], tl.int32), out, 2, 4)
    assert torch.equal(out.view(torch.float32), x[4::2])
    assert device.requests[0].arguments[0].extent.size == 48


def test_a_host_descriptor_takes_a_numpy_array(device):
    @triton.jit
    def kernel(source, out):
        tl.store(out + tl.arange(0, 8).reshape(2, 4), source.load([2, 4]))

    x, out = np.arange(24, dtype=np.float32).reshape(3, 8), np.ones(8, np.float32)
    kernel[(1,)](TensorDescriptor.from_tensor(x, [2, 4]), out)
    assert out.tolist() == [20, 21, 22, 23, 0, 0, 0, 0]


@pytest.mark.parametrize("rest", [(1, 4), (1,), ()], ids=["all", "no constexprs", "no constants"])
def test_a_relaunch_may_omit_constants(device, rest):
    x, out = np.arange(4, dtype=np.int32), np.zeros(4, np.int32)
    compiled = take.warmup(x, out, 1, 4, grid=(1,))
    compiled[(1, 1, 1)](x, out, *rest)
    assert out.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("x", "grid", "cause"),
    [
        (np.zeros(4, complex), 1, "`x` has elements of complex128"),
        (np.zeros(4, ">f4"), 1, "`x` has elements of >f4"),
        ([1.0], 1, "`x` is a list"),
        (2**70, 1, "`x` does not fit"),
        (np.zeros(4), 1.5, "must hold integers"),
    ],
)
def test_a_bad_launch_names_its_cause(device, x, grid, cause):
    with pytest.raises(tritonrv.Error, match=cause):
        take[(grid,)](x, np.zeros(4), 1, 4)


def test_a_signature_needs_no_device():
    ttir, parameters = compile_signature(take, "*bf16:16, *u32, i64, 100")
    assert [param.name for param in read_ttir(ttir).params] == ["x", "out", "stride"]
    assert [(x.dtype, x.signed, x.is_pointer) for x in parameters] == [
        (BF16, True, True),
        (I32, False, True),
        (I64, True, False),
    ]
    assert len(compile_signature(take, "*fp32, *fp32, i32:1, 8")[1]) == 2


@pytest.mark.parametrize(
    ("signature", "cause"),
    [
        ("*fp32", "x, out, stride, BLOCK"),
        ("*f32, *fp32, i32, 4", r"unknown type `\*f32`"),
        ("*fp32:8, *fp32, i32, 4", "hint"),
        ("*fp32, *fp32, i32, i32", "`BLOCK` is a constexpr"),
    ],
)
def test_a_bad_signature_names_its_cause(signature, cause):
    with pytest.raises(tritonrv.Error, match=cause):
        compile_signature(take, signature)
