"""gemlite's kernels: products with quantised weights, packing of bits, and quantising of activations.

A product is compared with torch's, on the dequantised weights. The rest are compared with gemlite's own torch versions.
"""

import functools

import torch
import triton.language as tl
from gemlite import DType, GemLiteLinear, bitpack, helper, quant_utils
from gemlite.triton_kernels import gemm_splitK_persistent

from compatibility.cases import Case, data, integers, positive

IN, OUT, GROUP = 256, 128, 64
HALF = 4e-3  # the results are fp16, and some kernels add their partial sums in it
FP8 = torch.float8_e4m3fn
FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
KERNELS = {
    "GEMV": "gemv_{}_kernel",
    "GEMV_REVSPLITK": "gemv_{}_revsplitK_kernel",
    "GEMV_SPLITK": "gemv_{}_splitK_kernel",
    "GEMM_SPLITK": "gemm_splitK_{}_kernel",
    "GEMM": "gemm_{}_kernel",
}


def off_ties(*shape):
    """Odd mantissas are never halfway between two fp4 values, where the library's versions round differently."""
    return (data(*shape).half().view(torch.int16) | 1).view(torch.float16)


def off_halves(rows):
    """Scaled to int8, none is near a half. Triton's division is approximate, so there it could round either way."""
    steps = integers(253, rows, IN) - 126 + positive(rows, IN) - 0.5
    steps[:, ::128] = 127  # the largest of each block, which sets its scale
    return steps * positive(rows, 1)


def activations(method):
    return data(1 if method.startswith("GEMV") else 16, IN).half()


def times_grouped(x, weights, scales, zeros):
    dequantised = (weights.view(-1, GROUP).float() - zeros.float()) * scales.float()
    return (x.float() @ dequantised.view(OUT, IN).T).half()


def grouped_layer(bits, weights, scales, zeros):
    layer = GemLiteLinear(bits, GROUP, IN, OUT, DType.FP16, DType.FP16)
    layer.pack(weights, scales, zeros)
    return layer


def grouped_weights(bits):
    groups = OUT * IN // GROUP
    scales, zeros = positive(groups, 1) / 2**bits, integers(2**bits, groups, 1)
    return integers(2**bits, OUT, IN).to(torch.uint8), scales.half(), zeros.half()


def integer_product(method, bits):
    def library(x, *weights):
        return grouped_layer(bits, *weights).forward_manual(x, method)

    inputs, kernel = [activations(method), *grouped_weights(bits)], KERNELS[method].format("INT")
    return Case(f"{method.lower()}_int{bits}", inputs, times_grouped, library, kernel=kernel, tolerance=HALF)


def persistent_product(x, *weights):
    """The library's own function for this kernel leaves out two of its arguments, so it is launched from here."""
    layer, out = grouped_layer(4, *weights), x.new_zeros(len(x), OUT)
    arrays = x, layer.W_q, out, layer.scales, layer.zeros, None
    sizes = len(x), OUT, IN, len(x)
    packing = layer.W_nbits, GROUP, layer.unpack_mask, layer.elements_per_sample
    types = DType.FP16.value * 100 + layer.W_nbits, x.element_size(), layer.W_q.element_size()
    strides = *x.stride(), *layer.W_q.stride(), *out.stride(), *layer.scales.stride()
    dtypes = dict.fromkeys(["input_dtype", "output_dtype", "meta_dtype"], tl.float16) | {"acc_dtype": tl.float32}
    modes = {"channel_scale_mode": 0, "W_group_mode": layer.W_group_mode, "zero_is_scalar": False}
    launch = gemm_splitK_persistent.kernel[lambda meta: (1, meta["SPLIT_K"])]
    launch(*arrays, *sizes, *packing, *types, *strides, **dtypes, **modes, data_contiguous=True, NUM_SMS=1)
    return out


def microscaled_product(method):
    def reference(x, weights, exponents):
        dequantised = FP4_VALUES[weights.long()].view(-1, 32) * 2.0 ** (exponents.view(-1, 1).int() - 127)
        return (x.float() @ dequantised.view(OUT, IN).T).half()

    def library(x, weights, exponents):
        layer = helper.A16W4_MXFP(dtype=torch.float16).from_weights(weights, exponents.view(torch.float8_e8m0fnu))
        return layer.forward_manual(x, method)

    weights, exponents = integers(16, OUT, IN).to(torch.uint8), (integers(4, OUT, IN // 32) + 122).to(torch.uint8)
    inputs, kernel = [activations(method), weights, exponents], KERNELS[method].format("MX")
    return Case(f"{method.lower()}_mxfp4", inputs, reference, library, kernel=kernel, tolerance=HALF)


def dynamic_product(name, dtype):
    """Activations are quantised too, a row at a time."""

    def reference(x, weights):
        rows, columns = (eagerly(quant_utils.scale_activations_per_token_torch, dtype)(each) for each in (x, weights))
        return ((rows[0] * rows[1][:, None]) @ (columns[0] * columns[1][:, None]).T).half()

    def library(x, weights):
        return helper.A8W8_dynamic(dtype=torch.float16, fp8=dtype is FP8 and FP8).from_weights(weights)(x)

    return Case(f"dynamic_{name}", [data(16, IN), data(OUT, IN)], reference, library, tolerance=HALF)


def eagerly(function, *more):
    """gemlite compiles its torch versions for the host, which is slow. Results in fp8 and fp4 are widened."""

    def call(x):
        with torch.compiler.set_stance("force_eager"):
            quantised, *scales = function(x, *more)
        if quantised.dtype == torch.uint8:  # pairs of fp4, whose two zeros are equal
            quantised = FP4_VALUES[torch.stack([quantised & 15, quantised >> 4]).long()]
        return [quantised.float(), *(scale.float().flatten() for scale in scales)]

    return call


def quantisers(kind, versions, *more):
    reference = eagerly(getattr(quant_utils, f"scale_activations_{kind}_torch"), *more)
    for version in versions:
        library = eagerly(getattr(quant_utils, f"scale_activations_{kind}_triton{version}"), *more)
        yield Case(f"{kind}{version}", [off_halves(32) if torch.int8 in more else data(32, IN)], reference, library)


def packing(axis):
    pack, pack_in_torch = (getattr(bitpack, f"pack_weights_over_{axis}_{way}") for way in ("triton", "torch"))
    unpack, weights = getattr(bitpack, f"unpack_over_{axis}_triton"), integers(16, 64, 64).to(torch.uint8)
    yield Case(
        f"pack_{axis}", [weights], lambda w: pack_in_torch(w, 4, 32, False)[0], lambda w: pack(w, 4, 32, False)[0]
    )
    yield Case(f"unpack_{axis}", [weights], lambda w: w, lambda w: unpack(pack_in_torch(w, 4, 32, False)[0], 4, 64))


def from_linear(weights, x):
    """The library's own way from a torch layer. It quantises the weights under `torch.compile`, on the host."""
    linear = torch.nn.Linear(IN, OUT, bias=False)
    linear.weight = torch.nn.Parameter(weights)
    return helper.A4W4_MXFP_dynamic().from_linear(linear)(x)


def times_in_mxfp4(weights, x):
    def rounded(matrix):
        pairs, exponents = eagerly(quant_utils.scale_activations_mxfp4_torch)(matrix)
        return (pairs.permute(1, 2, 0).reshape(-1, 32) * 2 ** (exponents[:, None] - 127)).view(matrix.shape)

    return (rounded(x) @ rounded(weights).T).half()


def with_given_scale(function):
    return eagerly(functools.partial(function, meta_scale=torch.tensor(300.0, device="cuda")))


CASES = [
    *(integer_product(method, bits) for method in KERNELS for bits in (8, 4, 2, 1)),
    Case(
        "gemm_persistent_int4",
        [activations("GEMM"), *grouped_weights(4)],
        times_grouped,
        persistent_product,
        tolerance=HALF,
    ),
    *map(microscaled_product, ["GEMV", "GEMM_SPLITK", "GEMM"]),
    dynamic_product("int8", torch.int8),
    dynamic_product("fp8", FP8),
    Case("dynamic_mxfp4", [off_ties(OUT, IN), off_ties(32, IN)], times_in_mxfp4, from_linear, tolerance=HALF),
    *packing("cols"),
    *packing("rows"),
    *quantisers("per_token", ["_v1", "_v2", "_v3", "_v4"], torch.int8),
    *quantisers("per_block", ["_v1", "_v2"], torch.int8),
    *quantisers("mxfp8", ["_v1", "_v2", "_v3", "_v4"]),
    *quantisers("mxfp4", ["", "_v2", "_v3", "_v5"]),
    *quantisers("nvfp4", ["", "_v2", "_v3", "_v5"]),
    Case(
        "nvfp4_v5_given_scale",
        [data(32, IN)],
        with_given_scale(quant_utils.scale_activations_nvfp4_torch),
        with_given_scale(quant_utils.scale_activations_nvfp4_triton_v5),
    ),
]
