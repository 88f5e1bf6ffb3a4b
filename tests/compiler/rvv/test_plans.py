"""What the `registers` stage records about strips and horizontal reductions, once it has chosen LMUL."""

import dataclasses

import pytest

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.text import parse_kernel, print_kernel
from tritonrv.compiler.ir.verifier import verify
from tritonrv.compiler.rvv import select_instructions, select_lmul, write_llvm
from tritonrv.errors import CompileError
from tritonrv.machine import load_target

TARGET = load_target("c908x", vlen=1024)


def squaring(elements, attributes=""):
    return parse_kernel(f"""
        lanes0 = Lanes(longest_strip={elements})
        kernel square(%x: i64, %n: i64) {{
          strips i64 0, %n [lanes=lanes0{attributes}] (%i: i64) {{
            %left: i64 = sub %n, %i
            %vl: i64 = setvl %left [lanes=lanes0]
            %other: f32<lanes0> = undefined
            %v: f32<lanes0> = vload %x, i64 4, i1 1, %other, %vl
            %squares: f32<lanes0> = fmul %v, %v, %vl
            vstore %x, i64 4, i1 1, %squares, %vl
            yield %vl
          }}
        }}""")


def summing(dtype, count, attributes):
    return parse_kernel(f"""
        lanes0 = Lanes(longest_strip=4096, count={count})
        kernel total(%x: i64) {{
          %all: i64 = vlmax [lanes=lanes0]
          %other: {dtype}<lanes0> = undefined
          %v: {dtype}<lanes0> = vload %x, i64 8, i1 1, %other, %all
          %sum: {dtype} = vreduce %v, {dtype} 0.0, %all [combiner='fadd', {attributes}]
          scalar_store %x, %sum
        }}""")


def planned(kernel, target=TARGET):
    """The kernel after both stages, read back from its text, which must hold all that LLVM IR is written from."""
    selected = select_lmul(select_instructions(kernel, target), target)
    parsed = parse_kernel(print_kernel(selected))
    verify(parsed, Level.RVV)
    write_llvm(parsed, target, "kernel")
    return parsed


@pytest.mark.parametrize(
    ("elements", "attributes", "layout"),
    [(32, "", "single"), (512, "", "loop"), (4096, "", "peel_last"), (32, ", runs=True", "loop")],
)
def test_a_loops_layout_follows_from_its_length(elements, attributes, layout):
    (strips,) = planned(squaring(elements, attributes)).body.find(ops.Strips)
    (setvl,) = strips.body.find(ops.SetVl)
    assert (strips.layout, setvl.takes_all) == (layout, elements == 32)


def test_a_single_strip_must_hold_the_elements_at_the_least_vlen():
    any_vlen = dataclasses.replace(TARGET, exact_vlen=False)
    (strips,) = planned(squaring(128), any_vlen).body.find(ops.Strips)
    assert strips.layout == "loop"


@pytest.mark.parametrize(
    ("dtype", "count", "whole", "first_steps"),
    [
        ("f32", 16, False, ()),
        ("f32", 2, True, ()),
        ("f32", 16, True, ("halve", "halve")),
        ("f16", 2, True, ("widen",)),
        ("f16", 16, True, ("halve", "halve_and_widen")),
    ],
)
def test_a_whole_group_is_halved_and_a_sum_of_f16_is_widened(dtype, count, whole, first_steps):
    (reduction,) = planned(summing(dtype, count, f"whole={whole}")).body.find(ops.VReduce)
    assert reduction.steps[:2] == first_steps


@pytest.mark.parametrize(
    ("kernel", "problem"),
    [
        (squaring(32, ", runs=True, layout='single'"), "need a plain loop"),
        (summing("f32", 4, "steps=('halve',)"), "only a whole register group"),
        (summing("f32", 1, "whole=True, steps=('halve',)"), "too often"),
        (summing("f32", 4, "whole=True, steps=('widen',)"), "only a sum of f16"),
    ],
)
def test_the_verifier_refuses_a_plan_that_cannot_be_followed(kernel, problem):
    with pytest.raises(CompileError, match=problem):
        verify(kernel, Level.LOOPS)
