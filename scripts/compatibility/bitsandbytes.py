"""bitsandbytes' Triton back end: blockwise quantising to 4 and 8 bits, and the steps of its optimisers.

Most cases call the back end by name. The last two go through the library's layers and optimisers. A step of an
optimiser is compared with the library's own torch version.
"""

import torch
from bitsandbytes import functional, nn, optim
from bitsandbytes.backends.triton import kernels_4bit, kernels_optim, ops

from compatibility.cases import Case, data, integers, positive

COUNT, BLOCK = 1024, 64
SIGNED, UNSIGNED = functional.create_dynamic_map(signed=True), functional.create_dynamic_map(signed=False)
STEP = {"beta1": 0.9, "beta2": 0.99, "beta3": 0.999, "alpha": 2.0, "eps": 1e-6, "step": 3, "lr": 0.1}
STEP |= {"weight_decay": 0.01, "gnorm_scale": 1.0, "skip_zeros": False}
OPTIMISERS = ["momentum", "rmsprop", "adagrad", "lion", "adam", "ademamix"]


def table(kind):
    return functional.get_4bit_type(kind, device="cuda")


def quantise(x, code):
    """The value of the nearest code to each element, and each block's scale. Codes are compared by their values,
    since fp4 has two zeros."""
    blocks = x.view(-1, BLOCK)
    scales = blocks.abs().amax(1)
    return code[((blocks / scales[:, None]).view(-1, 1) - code).abs().argmin(1)], scales


def dequantise(codes, scales, code):
    return (code[codes.long()].view(-1, BLOCK) * scales[:, None]).flatten()


def nibbles(packed):
    return torch.stack([packed >> 4, packed & 15], -1).flatten().long()


def codes(*shape):
    return integers(256, *shape).to(torch.uint8)


def four_bits(kind):
    def quantise_4bit(x):
        packed, scales = ops.quantize_4bit(x, BLOCK, kind, torch.uint8)
        return table(kind)[nibbles(packed)], scales

    yield Case(f"quantize_{kind}", [data(COUNT)], lambda x: quantise(x, table(kind)), quantise_4bit)
    yield Case(
        f"dequantize_{kind}",
        [codes(COUNT // 2, 1), positive(COUNT // BLOCK)],
        lambda packed, scales: dequantise(nibbles(packed), scales, table(kind)),
        lambda packed, scales: ops.dequantize_4bit(packed, scales, BLOCK, kind, [COUNT], torch.float32),
    )


def quantise_by_table(x):
    """No function of the library launches this kernel."""
    packed, scales = x.new_empty(COUNT // 2, dtype=torch.uint8), x.new_empty(COUNT // BLOCK)
    kernels_4bit.quantize_4bit_blockwise_kernel[(COUNT // BLOCK // 8,)](
        x, table("nf4"), scales, packed, COUNT, BLOCK, 16, 4
    )
    return table("nf4")[nibbles(packed)], scales


def quantise_8bit(x, code):
    indices, scales = ops.quantize_blockwise(x, code, BLOCK)
    return code[indices.long()], scales


def shapes_of_state(optimiser):
    """The first state's leading axes, and whether there is a second state."""
    return (2,) * (optimiser == "ademamix"), optimiser in ("adam", "ademamix")


def step_32bit(optimiser, max_unorm=0.0):
    leading, has_second = shapes_of_state(optimiser)

    def using(update):
        def step(gradient, weights, first, second):
            norm = torch.zeros(1, device="cuda")
            state = first, second if has_second else None, norm, max_unorm, 2.0
            update(optimiser, gradient, weights, *state, **STEP)
            return weights, first, second, norm

        return step

    inputs = [data(COUNT), data(COUNT), positive(*leading, COUNT), positive(COUNT)]
    name = f"{optimiser}_32bit" + "_clipped" * bool(max_unorm)
    return Case(name, inputs, using(in_torch_32bit), using(ops.optimizer_update_32bit))


def in_torch_32bit(*arguments, **keywords):
    """The library's version for a device that has no back end of its own."""
    update = torch.library.get_kernel("bitsandbytes::optimizer_update_32bit", "XLA")
    with torch.compiler.set_stance("force_eager"):
        update.call_boxed(torch.DispatchKeySet(torch.DispatchKey.XLA), *arguments, **keywords)


def step_8bit(optimiser, decays=True):
    leading, has_second = shapes_of_state(optimiser)
    first_code = UNSIGNED if optimiser in ("rmsprop", "adagrad") else SIGNED
    settings = STEP if decays else STEP | {"weight_decay": 0.0}

    def using(update):
        def step(gradient, weights, first, second, first_scales, second_scales):
            state = {"state1": first, "qmap1": first_code.cuda(), "absmax1": first_scales}
            more = {"state2": second, "qmap2": UNSIGNED.cuda(), "absmax2": second_scales}
            state |= more if has_second else dict.fromkeys(more)
            update(optimizer_name=optimiser, g=gradient, p=weights, **state, **settings)
            return weights, first, second, first_scales, second_scales

        return step

    blocks = COUNT // 256
    states = [codes(*leading, COUNT), codes(COUNT).clamp(min=128), positive(*leading, blocks), positive(blocks)]
    reference, library = kernels_optim.optimizer_update_8bit_blockwise_pytorch, ops.optimizer_update_8bit_blockwise
    name = f"{optimiser}_8bit" + "_no_decay" * (not decays)
    return Case(name, [data(COUNT), data(COUNT), *states], using(reference), using(library))


def linear_4bit(x, weights):
    layer = nn.Linear4bit(128, COUNT // 128, bias=False, compress_statistics=False, quant_type="nf4")
    layer.load_state_dict({"weight": weights.cpu()})
    return layer.cuda()(x)


def times_nf4(x, weights):
    values, scales = quantise(weights, table("nf4"))
    return x @ (values.view(-1, BLOCK) * scales[:, None]).view(weights.shape).T


def first_step(optimiser):
    def step(weights, gradient):
        weights.grad = gradient
        optimiser([weights], lr=0.1).step()
        return weights

    return step


CASES = [
    *four_bits("nf4"),
    *four_bits("fp4"),
    Case("quantize_4bit_by_table", [data(COUNT)], lambda x: quantise(x, table("nf4")), quantise_by_table),
    Case(
        "gemv_4bit",
        [data(1, 128), codes(COUNT // 2, 1), positive(COUNT // BLOCK)],
        lambda x, packed, scales: x @ dequantise(nibbles(packed), scales, table("nf4")).view(-1, 128).T,
        lambda x, packed, scales: ops.gemv_4bit(x, packed, (COUNT // 128, 128), scales, table("nf4"), BLOCK),
    ),
    Case("quantize_8bit", [data(COUNT), SIGNED], quantise, quantise_8bit),
    Case(
        "dequantize_8bit",
        [codes(COUNT), positive(COUNT // BLOCK), SIGNED],
        dequantise,
        lambda *inputs: ops.dequantize_blockwise(*inputs, BLOCK, torch.float32),
    ),
    *map(step_32bit, OPTIMISERS),
    step_32bit("momentum", max_unorm=0.5),
    step_32bit("adam", max_unorm=0.5),
    *map(step_8bit, OPTIMISERS),
    step_8bit("adagrad", decays=False),
    step_8bit("lion", decays=False),
    Case("Linear4bit", [data(3, 128), data(COUNT // 128, 128)], times_nf4, linear_4bit),
    Case("Adam8bit", [data(4096), data(4096)], first_step(torch.optim.Adam), first_step(optim.Adam8bit)),
]
