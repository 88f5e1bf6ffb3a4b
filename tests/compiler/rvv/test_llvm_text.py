"""What the text of the LLVM module must get right, whatever the kernel computes."""

import os
import re
import sys

import pytest
from llvmlite import binding

from tritonrv.compiler.ir.text import parse_kernel
from tritonrv.compiler.rvv import write_llvm
from tritonrv.machine import load_target

STORES_A_NUMBER = "kernel store(%x: i64) {\n scalar_store %x, i32 7\n}"
AWKWARD_TEXT = ['say "hi"', "back\\slash\\41", "größe_核", "two\nlines", "%a; @b, !0 {c}"]


def llvm_text(kernel, symbol="kernel"):
    text, _ = write_llvm(kernel, load_target("c908x"), symbol)
    return text


def strings_as_llvm_reads_them(text):
    """The bytes of each named string in the metadata, after LLVM has parsed the module and printed it again."""
    printed = str(binding.parse_assembly(text))

    def unescape(match):
        return b"\\" if match[1] == b"\\" else bytes.fromhex(match[1].decode())

    fields = re.findall(r'(\w+): "([^"]*)"', printed)
    return {(field, re.sub(rb"\\(\\|\w\w)", unescape, string.encode())) for field, string in fields}


@pytest.mark.parametrize("symbol", AWKWARD_TEXT)
def test_a_symbol_may_hold_any_text(symbol):
    module = binding.parse_assembly(llvm_text(parse_kernel(STORES_A_NUMBER), symbol))
    assert [function.name for function in module.functions] == [symbol]


@pytest.mark.parametrize("name", [*AWKWARD_TEXT, os.fsdecode(b"not utf-8: \xff")])
def test_a_kernels_name_and_path_may_hold_any_text(name):
    kernel = parse_kernel(STORES_A_NUMBER, file=f"/{name}/{name}.py")
    kernel.name = name
    text, encoded = llvm_text(kernel), os.fsencode(name)
    assert text.isascii()
    wanted = {("name", encoded), ("directory", b"/" + encoded), ("filename", encoded + b".py")}
    assert wanted <= strings_as_llvm_reads_them(text)


def test_an_instruction_has_the_line_of_its_op():
    text = llvm_text(parse_kernel(STORES_A_NUMBER))
    location = re.search(r"store i32 7.*!dbg (!\d+)", text)[1]
    assert f"{location} = !DILocation(line: 2," in text


def test_an_address_may_be_a_longer_chain_than_python_can_recurse():
    length = 2 * sys.getrecursionlimit()
    additions = "".join(f"%{n + 1}: i64 = add %{n}, i64 4\n" for n in range(length))
    kernel = parse_kernel(f"kernel chain(%0: i64) {{\n{additions}scalar_store %{length}, i32 7\n}}")
    assert "store i32 7" in llvm_text(kernel)


def test_vlmax_is_spelled_as_minus_one_only_where_it_is_a_length():
    kernel = parse_kernel("""
        lanes0 = Lanes(longest_strip=4096, count=1)
        kernel splat() {
          %n: i64 = capacity [lanes=lanes0]
          %tail: i64<lanes0> = undefined
          %v: i64<lanes0> = rvv %tail, %n, %n [intrinsic='vmv.v.x', mnemonic='vmv.v.x', sew=64, first_operand='tail']
        }""")
    assert f"undef, i64 {load_target('c908x').vlen // 64}, i64 -1)" in llvm_text(kernel)


def test_tables_that_differ_in_the_sign_of_zero_are_not_shared():
    kernel = parse_kernel("""
        kernel tables() {
          %a: i64 = table [values=(0.0, 1.0), element=f32]
          %b: i64 = table [values=(-0.0, 1.0), element=f32]
          %c: i64 = table [values=(0.0, 1.0), element=f32]
        }""")
    assert llvm_text(kernel).count("private constant") == 2
