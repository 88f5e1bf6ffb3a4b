"""The verifier names each kind of broken IR."""

import pytest

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.text import parse_kernel
from tritonrv.compiler.ir.types import F16, F32, I1, I8, I32, PTR, Type
from tritonrv.compiler.ir.verifier import InvalidIR, verify
from tritonrv.errors import Location


def use_after_its_region(b):
    with b.region() as then:
        inner = b.iota(4)
    b.emit("if", [b.const(1, I1)], [], [then, Block()])
    b.apply("add", inner, inner)


def carry_another_type(b):
    one = b.const(1, I32)
    with b.region(Type(I32), Type(I32)) as body:
        body.yields = [b.iota(4)]
    b.emit("for", [one, one, one, one], [Type(I32)], [body])


def multiply_wrong_shapes(b):
    tile = b.broadcast(b.const(1, F32), (2, 3))
    b.emit("dot", [tile, tile, tile], [tile.type])


CASES = {
    "can't stand at the level PARSED": lambda b: b.emit("buffer", (), [Type(PTR)], size=4),
    "has no attribute `no_warp`": lambda b: b.apply("add", b.iota(2), b.iota(2), no_warp=True),
    "its `no_wrap` can't be 'yes'": lambda b: b.apply("add", b.iota(2), b.iota(2), no_wrap="yes"),
    "wrong number of operands": lambda b: b.apply("add", b.iota(2)),
    "an operand is not defined before it": use_after_its_region,
    "a value is defined twice": lambda b: b.block.ops.append(b.iota(2).op),
    "wrong number of regions": lambda b: b.emit("if", [b.const(1, I1)]),
    "a region yields": carry_another_type,
    "a region takes": lambda b: b.emit("reduce", [b.iota(2)], [Type(I32)], [Block([Value(Type(I32))])], axis=0),
    "has another shape": lambda b: b.apply("add", b.iota(2), b.iota(3)),
    "should take elements of": lambda b: b.apply("add", b.iota(2), b.const(1, I8)),
    "can't work on i32": lambda b: b.apply("fadd", b.iota(2), b.iota(2)),
    "can't turn i32 into i8": lambda b: b.apply("sext", b.iota(2), dtype=I8),
    "needs the attribute `rounding`": lambda b: b.apply("ftrunc", b.const(1, F32), dtype=F16),
    "`predicate` can't be 'olt'": lambda b: b.apply("icmp", b.iota(2), b.iota(2), predicate="olt"),
    "the function goes from": lambda b: b.apply("math", b.iota(2), function="exp"),
    "doesn't hold 0.1": lambda b: b.const(0.1, F32),
    "slice.*the shapes don't fit": lambda b: b.view("slice", b.iota(4), (3,), axis=0, start=0, step=2),
    "dot.*the shapes don't fit": multiply_wrong_shapes,
}


@pytest.mark.parametrize("problem", CASES)
def test_broken_ir_is_named(problem):
    builder = Builder(Block(), Location("kernel.py", 3))
    CASES[problem](builder)
    with pytest.raises(InvalidIR, match=f"kernel.py:3: invalid IR: .*{problem}"):
        verify(Kernel("k", builder.block, builder.loc))


LATER_CASES = [
    (Level.PRIMITIVE, "%y: f32 = math f32 1.0 [function='exp']", "can't stand at the level PRIMITIVE"),
    (Level.GRID, "%y: i32 = program_id [axis=0]", "can't stand at the level GRID"),
    (Level.NESTS, "%b: ptr = buffer [size=4]\n%p: ptr[2] = broadcast %b\nstore %p, %n, i1 1", "a nest holds the roots"),
    (Level.LOOPS, "%y: i64[4] = add %n, %n", "no type of the level LOOPS"),
    (Level.LOOPS, "%v: i64<lanes0> = splat %n, %n\n%y: i64<lanes0> = add %v, %v", "wrong number of operands"),
    (Level.LOOPS, "%v: i64<lanes0> = splat %n, %n\n%y: i64<lanes1> = add %v, %v, %n", "mixes the vectors"),
    (Level.RVV, "%v: i64<lanes0> = undefined\n%y: i64<lanes0> = add %v, %v", "no instruction has been selected"),
]


@pytest.mark.parametrize(("level", "body", "problem"), LATER_CASES)
def test_each_level_has_its_own_ops_and_types(level, body, problem):
    lanes = "lanes0 = Lanes(longest_strip=8)\nlanes1 = Lanes(longest_strip=8)\n"
    with pytest.raises(InvalidIR, match=problem):
        verify(parse_kernel(f"{lanes}kernel k(%n: i64) {{\n{body}\n}}"), level)
