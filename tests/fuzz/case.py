"""A kernel with its launch, and the stand-alone script that runs it."""

import re
from dataclasses import dataclass, field

REACH = 1 << 16  # elements on either side of a memory's origin, until a first run has shown how many are used

NUMPY_TYPES = {
    "int1": "np.bool_",
    "bfloat16": "ml_dtypes.bfloat16",
    "float8e5": "ml_dtypes.float8_e5m2",
    "float8e4nv": "ml_dtypes.float8_e4m3fn",
}

HELPERS = {
    "multiply": "(a, b):\n    return a * b",
    "both": "(a, b):\n    return a & b",
    "lesser": "(a, b):\n    if a < b:\n        b = a\n    return b",
    "sum_and_max": "(s, m, t, n):\n    return s + t, tl.maximum(m, n)",
    "latest": "(a, b):\n    return tl.where(b != 0, b, a)",
    "compose": "(a, b, c, d):\n    return a * c, b * c + d",
    "segmented": "(a, f, b, g):\n    return tl.where(g, b, a + b), f | g",
    "zigzag": "(a, b):\n    if a > b:\n        a = a ^ b\n    else:\n        a = b | 1\n    return a",
    "shifted": "(a, b):\n    for _ in range((b & 3).to(tl.int32)):\n        a = a >> 1\n    return a",
}

SCRIPT = '''"""{title}"""

import ml_dtypes
import numpy as np
import triton
import triton.language as tl

import tritonrv
{imports}
{helpers}
@triton.jit(do_not_specialize={opaque})
def kernel({params}):
{body}


def memory(span, dtype, seed, low, count, non_finite):
    """Integers from `low` up that depend on their position alone, so that a span can be cut shorter.

    Unless `non_finite` is 0, about one element in that many is an infinity or a NaN.
    """
    x = (np.arange(*span) + (seed << 24)).view(np.uint64)
    for _ in range(2):
        x = (x ^ x >> 29) * 0x9E3779B97F4A7C15
    values = ((x >> 32) % count if count else x).view(np.int64) + low
    if non_finite:
        values = np.where((x >> 16) % non_finite, values, np.array([np.inf, -np.inf, np.nan])[(x >> 50) % 3])
    return values.astype(dtype)


def launch(spans={spans}):
{memories}
    kernel[{grid}]({arguments})
    return {{{results}}}


if __name__ == "__main__":
    with tritonrv.device(check=True, **{machine}) as device{calls}:
        device.disabled = frozenset({disabled})
        launch()
'''


def names_in(text):
    return set(re.findall(r"\b[a-z_]\w*", text))


@dataclass(frozen=True)
class Memory:
    dtype: str
    low: int
    count: int  # of different values; 0 for all that the type has
    non_finite: int = 0  # one element in this many is an infinity or a NaN; 0 for none


@dataclass
class Case:
    seed: int
    grid: tuple
    fusion: bool = True
    disabled: list = field(default_factory=list)  # the optimisations to leave out
    tolerance: float = 0  # relative, for floats
    lines: list = field(default_factory=list)
    memories: list = field(default_factory=list)
    pointers: dict = field(default_factory=dict)  # parameter: (index of its memory, offset from the origin)
    numbers: dict = field(default_factory=dict)  # parameter: value
    opaque: list = field(default_factory=list)  # the numbers that Triton must not specialise on
    types: dict = field(default_factory=dict)  # variable: (dtype, shape)
    exported: bool = False  # whether it is compiled as `tritonrv export` would
    ranges: list | None = None  # the pairs (first, last) of programs to run in turn, in place of the whole grid
    plan_seed: int | None = None  # for a matrix product: picks a plan at random, in place of the best
    harts: int = 1  # It runs on one all the same if its programs turn out to race.
    atomics_commute: bool = False  # Its atomics only add, and nothing else touches their memory or uses their results.

    def script(self, spans=None, machine=None, title="A random kernel."):
        used = names_in("\n".join(self.lines))
        pointers = {name: place for name, place in self.pointers.items() if name in used}
        numbers = {name: value for name, value in self.numbers.items() if name in used}
        memories = {index: self.memories[index] for index, _ in sorted(pointers.values())}
        arguments = [f"m{index}[{offset} - spans[{index}][0] :]" for index, offset in pointers.values()]
        like_firmware = machine is not None and (self.exported or self.ranges or self.plan_seed is not None)
        return SCRIPT.format(
            title=title,
            imports="from fuzz.calls import called_like_firmware  # PYTHONPATH must have tests/\n"
            * bool(like_firmware),
            calls=f", called_like_firmware({self.exported}, {self.ranges}, {self.plan_seed})" if like_firmware else "",
            helpers="".join(f"\n@triton.jit\ndef {name}{text}\n\n" for name, text in HELPERS.items() if name in used),
            opaque=[*pointers, *(name for name in self.opaque if name in used)],
            params=", ".join([*pointers, *numbers]),
            body="\n".join("    " + line for line in self.lines),
            spans=spans or dict.fromkeys(memories, (-REACH, REACH)),
            memories="\n".join(
                f"    m{index} = memory(spans[{index}], {NUMPY_TYPES.get(m.dtype, 'np.' + m.dtype)}, "
                f"{index}, {m.low}, {m.count}, {m.non_finite})"
                for index, m in memories.items()
            ),
            grid=self.grid,
            arguments=", ".join([*arguments, *map(str, numbers.values()), f"enable_fp_fusion={self.fusion}"]),
            results=", ".join(f"{index}: m{index}" for index in memories),
            machine=machine or {},
            disabled=self.disabled,
        )
