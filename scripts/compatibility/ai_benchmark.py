"""The triton-cpu scripts of Terapines/AI-Benchmark, from the clone that the variable AI_BENCHMARK names.

Each script defines its kernels and a function that launches them, and ends with a large example that checks nothing.
A case runs the script up to that example, and then calls the function on small inputs.
"""

import ast
import os
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F

from compatibility.cases import Case, data, integers, learned

if not (FOLDER := Path(os.environ.get("AI_BENCHMARK", ""), "src", "triton")).is_dir():
    raise SystemExit("Set AI_BENCHMARK to the folder of a clone of Terapines/AI-Benchmark.")


def function_of(script, name):
    def call(*inputs):
        path = FOLDER / f"{script}.py"
        tree = ast.parse(path.read_bytes())
        while not isinstance(tree.body[-1], ast.FunctionDef | ast.ClassDef):
            tree.body.pop()
        scope = {"__name__": script}
        exec(compile(tree, path, "exec"), scope)
        return scope[name](*inputs)

    return call


def filling(script, shape, *more):
    """For a function that is handed its output."""

    def call(*inputs):
        function_of(script, script)(*inputs, out := torch.zeros(shape, dtype=torch.int8), *more)
        return out

    return call


def pixels(*shape):
    return (integers(256, *shape) - 128).to(torch.int8)


def correlation(first, second):
    out = torch.zeros(4, *first.shape[1:], dtype=torch.int8)
    for shift in range(4):
        products = first[..., shift:] * second[..., : first.shape[-1] - shift]  # in int8, as the kernel has it
        out[shift, :, shift:] = products.sum(0) >> 2
    return out


def resize(image):
    """Doubles each axis. Every second pixel is the mean of its neighbours, rounded down."""
    image = image.int()
    for axis in (2, 1):
        at = torch.arange(2 * image.shape[axis])
        after = ((at + 1) // 2).clamp(max=image.shape[axis] - 1)
        image = (image.index_select(axis, at // 2) + image.index_select(axis, after)) >> 1
    return image.to(torch.int8)


def warp(image, offsets):
    """Each offset is in 256ths of a pixel. What lies left of the image is zero."""
    columns = (torch.arange(image.shape[-1]) - (offsets >> 8)).expand(image.shape)
    right, left = (image.gather(2, at.clamp(min=0)) * (at >= 0) for at in (columns, columns - 1))
    return (((right.short() << 8) + (left - right).short() * offsets.to(torch.int8)) >> 8).to(torch.int8)


def warp_with_margin(image, offsets):
    """The kernel loads from left of the image before it discards those pixels, so the memory there must exist."""
    with_margin = torch.cat([image[:1], image])
    return filling("warp", image.shape)(with_margin[1:], offsets)


def philox(seed, counter):
    """The first word of Philox4x32-10, which `tl.rand` draws on."""
    words, key = [counter, 0, 0, 0], [seed, 0]
    for _ in range(10):
        (high0, low0), (high2, low2) = divmod(words[0] * 0xD2511F53, 2**32), divmod(words[2] * 0xCD9E8D57, 2**32)
        words = [high2 ^ words[1] ^ key[0], low2, high0 ^ words[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return words[0]


def dropout(x):
    words = [philox(123, at) for at in range(len(x))]
    uniform = torch.tensor([min(word, 2**32 - 1 - word) / 2**31 for word in words])
    return torch.where(uniform > 0.3, x / 0.7, 0)


def rope(x, angles):
    cos, sin = angles.cos()[:, None, None], angles.sin()[:, None, None]
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


def zeroing_gradients(forward):
    """The backward kernel of layernorm adds to arrays that its script got from `torch.empty`."""
    return nullcontext() if forward else mock.patch.object(torch, "empty", torch.zeros)


def case(script, inputs, reference, library, **more):
    return Case(script, inputs, reference, library, device="cpu", **more)


CASES = [
    case("correlation", [pixels(5, 6, 21), pixels(5, 6, 21)], correlation, filling("correlation", (4, 6, 21), 2)),
    case("dropout", [data(200)], dropout, lambda x: function_of("dropout", "seeded_dropout")(x, 0.3, 123)),
    case(
        "layernorm",
        [learned(6, 200), learned(200), learned(200)],
        lambda x, weight, bias: F.layer_norm(x, [200], weight, bias, 1e-5),
        lambda x, weight, bias: function_of("layernorm", "layer_norm")(x, [200], weight, bias, 1e-5),
        enabled=zeroing_gradients,
    ),
    case("matmul", [data(70, 37), data(37, 21)], torch.mm, function_of("matmul", "matmul")),
    case("resize", [pixels(3, 5, 21)], resize, filling("resize", (3, 10, 42))),
    case("rope", [learned(5, 2, 3, 80), data(5, 40)], rope, function_of("rope", "rope_triton")),
    case("softmax", [data(6, 200)], lambda x: x.softmax(1), function_of("softmax", "softmax")),
    case("warp", [pixels(3, 5, 70), integers(1000, 5, 70).short()], warp, warp_with_margin),
]
