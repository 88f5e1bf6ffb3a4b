"""TTIR text that Triton didn't write."""

import random
import re
import sys

import pytest
import triton
import triton.language as tl

from tritonrv import CompileError
from tritonrv.compiler.frontend import read_ttir
from tritonrv.plugin.signature import compile_signature

RECURSIVE = """
"builtin.module"() ({
  "tt.func"() <{sym_name = "kernel", sym_visibility = "public"}> ({
    "tt.call"() <{callee = @"a \\22b\\22"}> : () -> () loc(#call)
    "tt.return"() : () -> ()
  }) : () -> ()
  "tt.func"() <{sym_name = "a \\22b\\22", sym_visibility = "private"}> ({
    "tt.call"() <{callee = @"a \\22b\\22"}> : () -> () loc(fused[unknown, "\\E6\\A0\\B8.py":3:5])
    "tt.return"() : () -> ()
  }) : () -> ()
}) : () -> ()
#call = loc("main.py":9:1)
"""


@triton.jit
def varied(x, n):
    if n < 0:
        return
    i = tl.arange(0, 4)
    total = tl.zeros([4, 4], tl.float32)
    for k in range(n):
        row = tl.load(x + k + i, i < n, other=1.5)
        total = tl.dot(row[:, None], tl.cumsum(row, reverse=True)[None, :], total)
    tl.device_print("total", total)
    tl.atomic_add(x + i, tl.sum(total.T, 0).to(tl.float16))


@pytest.fixture(scope="module")
def ttir():
    return compile_signature(varied, "*fp32, i32")[0]


def test_triton_prints_the_generic_form(ttir):
    assert '"tt.func"() <{' in ttir and '"scf.for"(' in ttir
    assert read_ttir(ttir).name == "varied"


def test_recursion_is_refused_at_the_call():
    with pytest.raises(CompileError, match=r"核\.py:3: recursion(.|\n)*called from main\.py:9"):
        read_ttir(RECURSIVE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1 .* found the end of the text"),
        ("\nmodule { }", "line 2 .* generic form"),
        (RECURSIVE.replace("tt.call", "tt.future"), "main.py:9: the operation `tt.future` is not supported"),
        (RECURSIVE.replace("private", "public"), "one kernel"),
    ],
    ids=["empty", "custom form", "unknown op", "two kernels"],
)
def test_bad_text_names_its_cause(text, cause):
    with pytest.raises(CompileError, match=cause):
        read_ttir(text)


def test_endless_nesting_is_refused():
    with pytest.raises(CompileError, match="nested too deeply"):
        read_ttir('"a"() ({' * sys.getrecursionlimit())


def test_damaged_text_raises_nothing_but_a_compile_error(ttir):
    pieces = re.findall(r"\s+|[%^#]?[\w.]+|.", ttir)
    generator = random.Random(0)
    refused = 0
    for _ in range(600):
        damaged = list(pieces)
        at = generator.randrange(len(damaged))
        alike = [piece for piece in pieces if piece[0] == damaged[at][0]]
        new = generator.choice([*generator.choices(alike, k=3), generator.choice(pieces), "", "-1", "9" * 30, "\0"])
        damaged[at : at + generator.choice([1, 1, 1, 40])] = [new]
        try:
            read_ttir("".join(damaged))
        except CompileError:
            refused += 1
    assert refused > 150
