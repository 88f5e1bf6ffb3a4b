"""Print the table of docs/math.md: `python scripts/measure_accuracy.py [SAMPLES [FUNCTION...]]`.

Each function is expanded as the compiler expands it, and the result runs in the bit-exact interpreter.
fp64 gets a twentieth of the samples, as its fused multiply-add is slow there.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.functions import FUNCTIONS
from tritonrv.compiler.ir.interpreter import Array, evaluate, numpy_type, round_to
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.simplify import simplify
from tritonrv.compiler.ir.types import DTYPES, F32, F64, INTEGERS, DType, Shape, Type
from tritonrv.compiler.numerics import PASSES
from tritonrv.errors import Location
from tritonrv.machine.target import Target, load_target

HERE = Location(__file__, 1)
TILE = (8,)
# Near the zeros of these, the error is measured in ULPs of 1: no float formula can do better cheaply.
ABSOLUTE: dict[str, Callable[[Array], Array]] = {
    "j0": lambda x: abs(x) > 0,
    "j1": lambda x: abs(x) > 1,
    "y0": lambda x: x > 0,
    "y1": lambda x: x > 0,
    "lgamma": lambda x: x < -2,
}
# An fp32 subnormal operand leaves these only 13 good bits, because the residual that corrects them underflows.
ROUGH_ON_SUBNORMALS = ("div", "sqrt", "cbrt", "rcbrt", "atan2")
ROUGH_ULPS = 2 ** (24 - 13)
# Around these arguments, exp overflows or underflows in fp32, and overflows in fp64.
EXP_EDGES = (88.7, 88.8, 103, 709.7)


def expand(build: Callable[..., Value], types: Sequence[Type], target: Target) -> Block:
    """A block that yields `build(builder, *args)`, after the passes."""
    block = Block([Value(type_) for type_ in types])
    builder = Builder(block, HERE)
    builder.emit("print", [build(builder, *block.args)], prefix="", hex=False, signed=(True,))  # keeps the result alive
    kernel = simplify(Kernel("sample", block, HERE))
    for step in PASSES:
        kernel = step(kernel, target)
    body = simplify(kernel).body
    body.yields = body.ops.pop().operands
    return body


def run(block: Block, arrays: Sequence[Array], result: DType) -> Array:
    """Evaluates the block, whose floats may have become integers of the same bits."""
    held = [array.view(numpy_type(arg.dtype)) for array, arg in zip(arrays, block.args, strict=True)]
    return evaluate(block, held)[0].view(numpy_type(result))


def signature(name: str, dtype: DType) -> list[DType]:
    """The operands' types and then the result's, where the floats are `dtype`."""
    kinds = DTYPES | {"float": dtype, "int": INTEGERS[max(dtype.bits, 32)]}
    return [kinds[kind] for kind in (*FUNCTIONS[name].operands, FUNCTIONS[name].result)]


def expand_function(name: str, dtype: DType, target: Target, shape: Shape = TILE) -> Block:
    *operands, result = signature(name, dtype)
    types = [Type(operand, shape) for operand in operands]
    return expand(lambda builder, *args: builder.apply("math", *args, dtype=result, function=name), types, target)


def special_values(dtype: DType) -> Array:
    if not dtype.is_float:
        limits = np.iinfo(numpy_type(dtype))
        return np.array([0, 1, -1, 2, 3, -3, 255, 300, -300, limits.min, limits.max], limits.dtype)
    info = ml_dtypes.finfo(numpy_type(dtype))
    edges = [float(info.smallest_subnormal), float(info.tiny), float(info.max)]
    small = [0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 10]
    odd_integer = 2**23 + 1  # Its last place in fp32 is 1.
    magnitudes = np.array([*small, *EXP_EDGES, odd_integer, np.inf, np.nan, *edges])
    return np.concatenate([magnitudes, -magnitudes]).astype(numpy_type(dtype))


def random_values(dtype: DType, count: int, rng: np.random.Generator) -> Array:
    """Draws from random bits, from several ranges, and from near the integers and the multiples of pi / 2."""
    share = count // 10 + 1
    any_bits = np.frombuffer(rng.bytes(2 * share * dtype.size), numpy_type(dtype))
    uniform = [rng.uniform(-reach, reach, share) for reach in (1, 4, 12, 110, 800 if dtype is F64 else 40)]
    offsets = rng.choice([-1, 1], share) * 2.0 ** rng.uniform(-0.8 * dtype.bits, 0, share)
    near_integers = rng.integers(-2, 3, share) + offsets
    log_uniform = 2.0 ** rng.uniform(-24, 24, share)
    quarter_turns = np.rint(2.0 ** rng.uniform(0, 22, share)) * (np.pi / 2)
    numbers = np.concatenate([*uniform, near_integers, log_uniform, quarter_turns]).astype(any_bits.dtype)
    return rng.permutation(np.concatenate([any_bits, numbers]))[:count]


def samples(operands: Sequence[DType], count: int) -> list[Array]:
    """Every combination of special values, then `count` random ones."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        grids = np.meshgrid(*map(special_values, operands))
        return [
            np.concatenate([grid.ravel(), random_values(dtype, count, rng)])
            for grid, dtype in zip(grids, operands, strict=True)
        ]


def ulp_errors(name: str, arrays: Sequence[Array], got: Array, dtype: DType) -> Array:
    """Each result's distance from the true value. A wrong NaN, infinity, sign of zero or integer is infinitely far."""
    exact = FUNCTIONS[name].reference(*arrays)
    if not dtype.is_float:
        return np.where(got == exact.astype(got.dtype), 0, np.inf)
    with np.errstate(all="ignore"):
        info = ml_dtypes.finfo(got.dtype)
        tiny = float(info.tiny)
        want = round_to(exact, dtype).astype(np.float64)
        got = got.astype(np.float64).astype(np.longdouble)

        # The unit is the last place of the true value.
        magnitude = np.maximum(abs(exact), tiny)
        if name in ABSOLUTE:
            magnitude = np.maximum(magnitude, ABSOLUTE[name](arrays[0].astype(np.float64)))
        _, exponent = np.frexp(magnitude)
        errors = np.ldexp(abs(got - exact), info.nmant + 1 - exponent)

        # Leave out the cases that docs/math.md excuses.
        if name in ("exp", "exp2") and dtype.bits < 64:
            flushed_to_zero = (got == 0) & (exact < np.finfo(np.float32).tiny)
            errors[flushed_to_zero] = 0
        if name in ROUGH_ON_SUBNORMALS and dtype is F32:
            has_subnormal_operand = np.any([abs(array) < tiny for array in arrays], axis=0)
            errors[has_subnormal_operand & (errors < ROUGH_ULPS)] = 0

        wrong_zero = (exact == 0) & ((got != 0) | (np.signbit(got) != np.signbit(exact)))
        errors[wrong_zero] = np.inf
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        return np.where(np.isfinite(want) & np.isfinite(got), errors, np.where(same, 0, np.inf))


@dataclass
class Worst:
    error: float
    operands: list[float]
    result: float


def worst_error(name: str, dtype: DType, target: Target, count: int, shape: Shape = TILE) -> Worst:
    *operands, result = signature(name, dtype)
    arrays = samples(operands, count)
    got = run(expand_function(name, dtype, target, shape), arrays, result)
    errors = ulp_errors(name, arrays, got, result)
    at = errors.argmax()
    return Worst(float(errors[at]), [float(array[at]) for array in arrays], float(got[at]))


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 200_000
    chosen = sys.argv[2:]
    target = load_target("rv64gcv")
    print("| Function | fp32 | fp64 |\n|---|---|---|")
    for name in chosen or FUNCTIONS:
        found = [worst_error(name, F32, target, count), worst_error(name, F64, target, count // 20)]
        cells = [f"{np.ceil(worst.error * 10) / 10:.1f} |" for worst in found]
        worst_inputs = [f"at {worst.operands}: {worst.result}" for worst in found] if chosen else []
        print(f"| `{name}` |", *cells, *worst_inputs, flush=True)


if __name__ == "__main__":
    main()
