"""Printed IR parses back, whatever its names, numbers and strings, and broken text is refused by its line."""

import pytest

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.text import parse_kernel, print_kernel
from tritonrv.compiler.ir.types import F32, I1, I32, Type
from tritonrv.compiler.ir.verifier import verify
from tritonrv.errors import CompileError, Location


def test_awkward_names_numbers_and_strings_survive():
    names = ["n", "n", "pair.0", "größe", "a b", "2"]
    b = Builder(Block([Value(Type(I32), name=name) for name in names]), Location("kernel.py", 1))
    floats = [b.const(number, F32) for number in (-0.0, float("nan"), -float("nan"), -float("inf"), 2.0**-149)]
    values = b.block.args + floats
    b.emit("print", values, prefix="] {\n'\" (%x: i32) { ; = ", hex=False, signed=(True,) * len(values))
    b.emit("assert", [b.const(1, I1)], message="}")
    text = print_kernel(Kernel("k", b.block, b.loc))

    parsed = parse_kernel(text)
    verify(parsed)
    assert print_kernel(parsed) == text
    printing = parsed.body.ops[-2]
    assert printing.prefix == "] {\n'\" (%x: i32) { ; = "
    assert printing.values[:6] == parsed.params
    assert "f32 -0.0, f32 nan, f32 -nan, f32 -inf, f32 1.401298464324817e-45" in text


BROKEN = {
    "there is no op `teleport`": "teleport",
    "%y is not defined": "%z: i32 = add %x, %y",
    "%x is defined twice": "%x: i32 = add %x, %x",
    "can't read `f24`": "%y: f24 = add %x, %x",
    "can't read `open": "assert %x [message=open('secret').read()]",
    "expected a declaration": "%y = add %x, %x",
}


@pytest.mark.parametrize("problem", BROKEN)
def test_broken_text_is_refused_at_its_line(problem):
    with pytest.raises(CompileError, match=f"case.ir:2: {problem}"):
        parse_kernel(f"kernel k(%x: i32) {{\n  {BROKEN[problem]}\n}}\n", "case.ir")


def test_an_unfinished_kernel_is_refused():
    with pytest.raises(CompileError, match="the text ends before the kernel does"):
        parse_kernel("kernel k(%x: i1) {\n  if %x {\n}\n")
