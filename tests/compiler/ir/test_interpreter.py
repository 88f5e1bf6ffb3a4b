"""Launches of hand-built IR: memory and its checks, regions, and control flow."""

import math
import time

import numpy as np
import pytest

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.interpreter import AccessFault, AssertionFault, Buffer, Memory, evaluate, interpret
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import F32, I32, I64, PTR, Type
from tritonrv.compiler.ir.verifier import verify
from tritonrv.errors import KernelTimeout, Location

INT = Type(I32)


class Launch(Builder):
    """Builds a kernel with a pointer for each array. The arrays lie back to back in memory."""

    def __init__(self, **arrays):
        super().__init__(Block([Value(Type(PTR), name=name) for name in arrays]), Location("kernel.py", 7))
        self.params = self.block.args
        self.memory, address = Memory([]), 0x1000
        for name, array in arrays.items():
            self.memory.buffers.append(Buffer(name, address, array.reshape(-1).view(np.uint8)))
            address += array.nbytes

    def at(self, pointer, offset, size=4):
        return self.apply("addptr", pointer, offset, size=size)

    def i32(self, number):
        return self.const(number, I32)

    def run(self, grid=(1,), **options):
        kernel = Kernel("k", self.block, self.loc)
        verify(kernel)
        interpret(kernel, grid, [buffer.address for buffer in self.memory.buffers], self.memory, **options)


def test_an_overrun_into_another_buffer_names_its_own():
    b = Launch(x=np.zeros(6, np.int32), y=np.zeros(64, np.int32))
    program = b.emit("program_id", (), [INT], axis=1).result
    b.store(b.at(b.params[0], b.apply("add", b.iota(4), program)), b.i32(1))
    with pytest.raises(AccessFault) as caught:
        b.run((2, 5))
    assert str(caught.value).splitlines() == [
        "kernel.py:7: store outside `x` in k, program (0, 3, 0)",
        "    `x` holds 6 elements of i32; the store reached element 6. Is a mask missing?",
    ]
    assert [buffer.written for buffer in b.memory.buffers] == [I32, None]


def test_a_misaligned_load_is_a_fault():
    b = Launch(x=np.zeros(6, np.int32))
    b.load(b.at(b.params[0], b.i32(2), size=1), I32)
    with pytest.raises(AccessFault, match="misaligned load through `x`"):
        b.run()


def test_lanes_of_one_access_may_belong_to_different_parameters():
    out = np.zeros(4, np.int32)
    b = Launch(x=np.array([1, 2], np.int32), y=np.array([5, 6, 7], np.int32), out=out)
    i = b.iota(4)
    base = b.apply("select", b.apply("icmp", i, b.i32(2), predicate="slt"), *b.params[:2])
    loaded = b.load(b.at(base, i), I32, b.apply("icmp", i, b.i32(3), predicate="slt"), b.i32(-1))
    b.store(b.at(b.params[2], i), loaded)
    b.run()
    assert out.tolist() == [1, 2, 7, -1]


def test_a_pointer_held_in_memory_is_resolved():
    far = np.zeros(1, np.int64)
    b = Launch(table=np.array([0x9000]))
    b.store(b.load(b.params[0], PTR), b.const(5, I64))
    with pytest.raises(AccessFault, match="store outside every argument"):
        b.run()
    b.memory = Memory(b.memory.buffers, lambda address: Buffer("far", address, far.view(np.uint8)))
    b.run()
    assert far[0] == 5


def test_colliding_atomics_go_in_order():
    counts, olds = np.array([100, 200], np.int32), np.zeros(6, np.int32)
    b = Launch(counts=counts, olds=olds)
    i = b.iota(6)
    add = b.combiner("add", I32)
    operands = [b.at(b.params[0], b.apply("and", i, b.i32(1))), i, b.apply("icmp", i, b.i32(3), predicate="ne")]
    b.store(b.at(b.params[1], i), b.emit("atomic_rmw", operands, [i.type], [add]).result)
    b.run()
    assert (counts.tolist(), olds.tolist()) == ([106, 206], [100, 200, 100, 0, 102, 201])


def test_a_scan_keeps_its_operands_in_order():
    x = np.array([0, 4, 0, 0, 9, 0, 2], np.int32)
    b = Launch(x=x)
    pointer = b.at(b.params[0], b.iota(7))
    with b.region(INT, INT) as latest:
        earlier, later = latest.args
        latest.yields = [b.apply("select", b.apply("icmp", later, b.i32(0), predicate="eq"), earlier, later)]
    b.store(pointer, b.emit("scan", [b.load(pointer, I32)], [Type(I32, (7,))], [latest], axis=0).result)
    b.run()
    assert x.tolist() == [0, 4, 4, 4, 9, 9, 2]


@pytest.mark.parametrize(("numbers", "total"), [([2**24, 1, 1, -(2**24), 1], 3.0), ([-0.0] * 5, -0.0)])
def test_a_float_sum_is_rounded_once(numbers, total):
    x = np.array(numbers, np.float32)
    b = Launch(x=x)
    tile = b.load(b.at(b.params[0], b.iota(5)), F32)
    b.store(b.params[0], b.reduce("fadd", tile, axis=0))
    b.run()
    assert x[0].tobytes() == np.float32(total).tobytes()


def test_lanes_leave_loops_at_their_own_time():
    block = Block([Value(INT), Value(INT)])
    b = Builder(block, Location("kernel.py", 1))
    zero, one = b.const(0, I32), b.const(1, I32)
    with b.region(INT, INT) as test:
        test.yields = [b.apply("icmp", test.args[1], zero, predicate="ne"), *test.args]
    with b.region(INT, INT) as step:
        step.yields = [step.args[1], b.apply("srem", *step.args)]
    divisor = b.emit("while", block.args, [INT, INT], [test, step]).results[0]
    with b.region(INT, INT) as body:
        body.yields = [b.apply("add", *body.args)]
    block.yields = [divisor, b.emit("for", [zero, divisor, one, zero], [INT], [body]).result]
    x, y = np.random.default_rng(0).integers(0, 60, (2, 200), np.int32)
    divisors, sums = evaluate(block, [x, y])
    assert divisors.tolist() == list(map(math.gcd, x, y))
    assert sums.tolist() == [n * (n - 1) // 2 for n in divisors]


def test_prints_and_asserts():
    b, printed = Launch(), []
    i = b.iota(4)
    b.emit("print", [i], prefix="i", hex=False, signed=(True,))
    b.emit("assert", [b.apply("icmp", i, b.i32(2), predicate="slt")], message="too far")
    with pytest.raises(AssertionFault, match=r"assertion failed \(too far\)") as caught:
        b.run((3,), on_print=lambda op, program, values: printed.append((program, values[0].tolist())))
    assert printed == [((0, 0, 0), [0, 1, 2, 3])]
    assert caught.value.index == (2,)


def test_an_endless_loop_meets_the_deadline():
    b = Launch()
    with b.region() as test:
        test.yields = [b.apply("icmp", b.i32(0), b.i32(0), predicate="eq")]
    b.emit("while", [], [], [test, Block()])
    with pytest.raises(KernelTimeout, match=r"kernel.py:7"):
        b.run(deadline=time.monotonic() + 0.02)
