"""One launch of each example, by name. The speed table and the tests both read this."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import activations
import add
import attention
import column_sum
import convolution
import decode_attention
import gemv
import layernorm
import matmul
import rmsnorm
import rope
import row_sum
import silu_multiply
import softmax
import transpose

OPERATORS = {
    "add": add.main,
    **{name: partial(activations.main, names=[name]) for name in activations.FUNCTIONS},
    "silu-multiply": silu_multiply.main,
    "column sum": column_sum.main,
    "row sum": row_sum.main,
    "softmax": softmax.main,
    "layernorm": layernorm.main,
    "rmsnorm": rmsnorm.main,
    "gemv": gemv.main,
    "rope": rope.main,
    "transpose": transpose.main,
    "small matmul": partial(matmul.main, 128, 128, 128),
    "matmul fp32": matmul.main,
    "matmul fp32, 250^3": partial(matmul.main, 250, 250, 250),
    "matmul fp32, B transposed": partial(matmul.main, transposed=True),
    "matmul fp16": partial(matmul.main, dtype=np.float16),
    "matmul int8": partial(matmul.main, dtype=np.int8),
    "attention": partial(attention.main, masks=[False]),
    "causal attention": partial(attention.main, masks=[True]),
    "decode attention": partial(decode_attention.main, layouts=["plain"]),
    "paged decode attention": partial(decode_attention.main, layouts=["paged"]),
    "direct convolution": partial(convolution.main, methods=["direct"]),
    "im2col convolution": partial(convolution.main, methods=["im2col"]),
}
