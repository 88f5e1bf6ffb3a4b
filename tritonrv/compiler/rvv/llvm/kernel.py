"""Walks a kernel of selected loop IR, and writes each op as LLVM instructions.

`pipeline.py` describes the function that comes out. To read this file, start at `_Writer._op`.
"""

from collections.abc import Callable, Sequence

from llvmlite import binding

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import ReportSite
from tritonrv.compiler.ir.types import I1, I8, I32, I64, INTEGERS, Lanes
from tritonrv.compiler.rvv.llvm import interleaved, sequences
from tritonrv.compiler.rvv.llvm.builder import LLVMBuilder
from tritonrv.compiler.rvv.llvm.control_flow import Branch, Loop
from tritonrv.compiler.rvv.llvm.packed_dots import packed_multiply_add
from tritonrv.compiler.rvv.llvm.scalars import write_elementwise
from tritonrv.compiler.rvv.llvm.syntax import (
    INT1,
    INT32,
    INT64,
    POINTER,
    VOID,
    LLVMValue,
    constant,
    integer,
    integer_type,
    llvm_type,
    undefined,
)
from tritonrv.machine.registers import BITS_PER_COUNT, capacity
from tritonrv.machine.target import Target

PARAMETERS = {"arguments": POINTER, "grid": POINTER, "first": INT64, "last": INT64, "scratch": POINTER}
MAX_VLEN = 65536  # the largest that RVV allows
ATOMIC_OPERATIONS: dict[type[Op], str] = {
    ops.Add: "add", ops.And: "and", ops.Or: "or", ops.Xor: "xor",
    ops.SMin: "min", ops.SMax: "max", ops.UMin: "umin", ops.UMax: "umax",
}  # fmt: skip
# LLVM walks all the uses of a vector length once for each of them, so a very long strip takes fresh copies of it.
MAX_USES_OF_A_LENGTH = 500


def write_llvm(kernel: Kernel, target: Target, symbol: str) -> tuple[str, list[ReportSite]]:
    """The module's text, and what each site number given to `tritonrv_report` stands for."""
    builder = LLVMBuilder(symbol, PARAMETERS, _function_attributes(target), kernel.name, kernel.loc)
    writer = _Writer(builder, target)
    writer.write(kernel)
    text = builder.module_text()
    binding.parse_assembly(text, binding.create_context()).verify()
    return text, writer.sites


def _function_attributes(target: Target) -> list[str]:
    largest_vlen = target.vlen if target.exact_vlen else MAX_VLEN
    return [
        "nounwind",
        '"no-builtins"',
        f"vscale_range({target.least_vlen // BITS_PER_COUNT},{largest_vlen // BITS_PER_COUNT})",
        "null_pointer_is_valid",  # `_Writer._pointer` may start from an offset, which may turn out to be 0.
    ]


class _Writer:
    def __init__(self, builder: LLVMBuilder, target: Target) -> None:
        self.builder = builder
        self.target = target
        self.sites: list[ReportSite] = []
        self._values: dict[Value, LLVMValue] = {}
        self._vlmax_constants: set[LLVMValue] = set()
        # A peeled loop's body is written twice. This says what its `setvl` gives in the current copy.
        self._peeled_lengths: dict[ops.SetVl, Callable[[LLVMValue], LLVMValue]] = {}

    def write(self, kernel: Kernel) -> None:
        arguments = [self._read_argument(slot, parameter) for slot, parameter in enumerate(kernel.params)]
        self._block(kernel.body, arguments)
        self.builder.return_void()

    def _read_argument(self, slot: int, parameter: Value) -> LLVMValue:
        pointer = self._inside("arguments", slot * I64.size)
        if parameter.dtype is I1:
            return self.builder.cast("trunc", self.builder.load(pointer, I8), INT1)
        return self.builder.load(pointer, parameter.dtype)

    def _inside(self, parameter: str, offset: int) -> LLVMValue:
        """A pointer to `offset` bytes past one of the function's pointer parameters."""
        return self.builder.add_bytes(self.builder.parameters[parameter], integer(offset))

    def _block(self, block: Block, arguments: Sequence[LLVMValue]) -> list[LLVMValue]:
        """Writes the block's ops where the builder stands, and returns what the block yields."""
        values = self._values
        values.update(zip(block.args, arguments, strict=True))
        strip_length = block.yields[0] if block.yields and block.yields[0].defined_by(ops.SetVl) else None
        uses_of_length = 0
        for op in block.ops:
            self.builder.locate(op.loc)
            if strip_length:
                if uses_of_length > MAX_USES_OF_A_LENGTH and values[strip_length] not in self._vlmax_constants:
                    values[strip_length] = sequences.copy_of_length(self.builder, values[strip_length])
                    uses_of_length = 0
                uses_of_length += sum(strip_length in inner.operands for inner in op.walk())
            results = self._op(op, [values[operand] for operand in op.operands])
            values.update(zip(op.results, results, strict=True))
        return [values[value] for value in block.yields]

    def _op(self, op: Op, operands: list[LLVMValue]) -> list[LLVMValue]:
        """Writes any op, and returns its results."""
        match op:
            case ops.Instruction():
                return self._instruction(op, operands)
            case ops.Elementwise():
                return [write_elementwise(self.builder, op, operands)]
            case ops.For():
                return self._for(op, operands)
            case ops.While():
                return self._while(op, operands)
            case ops.Strips():
                return self._strips(op, operands)
            case ops.If():
                return self._if(op, *operands)
            case ops.PackedMultiplyAdd():
                return packed_multiply_add(self.builder, op, operands)
            case ops.LoadSegments():
                return interleaved.load_segments(self.builder, op, operands)
            case ops.LoadUnzipped():
                return interleaved.load_unzipped(self.builder, op, self._pointer(op.address), operands)
            case ops.StoreZipped():
                interleaved.store_zipped(self.builder, op, self._pointer(op.address), operands)
            case ops.StoreSegments():
                sequences.store_segments(self.builder, op, operands)
            case ops.ScalarStore():
                self.builder.store(self._pointer(op.address), self._values[op.value], op.value.dtype)
            case ops.Fence():
                self.builder.fence()
            case ops.Report():
                self._report(op, operands)
            case _:
                return [self._single_result(op, operands)]
        return []

    def _single_result(self, op: Op, operands: list[LLVMValue]) -> LLVMValue:
        builder = self.builder
        match op:
            case ops.Const():
                return constant(op.value, op.result.dtype)
            case ops.Undefined():
                return undefined(llvm_type(op.result.type))
            case ops.ToPointer():
                return self._pointer(op.address)
            case ops.SetVl():
                return self._set_length(op, *operands)
            case ops.VlMax():
                return sequences.opaque_length(builder, sequences.VLMAX)
            case ops.Capacity():
                return self._capacity(op.lanes)
            case ops.VReduce():
                return sequences.horizontal_reduction(builder, op, operands)
            case ops.ScalarLoad():
                return builder.load(self._pointer(op.address), op.result.dtype, op.volatile)
            case ops.ScalarRmw():
                return self._read_modify_write(op)
            case ops.ScalarCas():
                return self._compare_and_swap(op)
            case ops.GridSize():
                return builder.cast("zext", builder.load(self._inside("grid", op.axis * I32.size), I32), INT64)
            case ops.ProgramRange():
                return builder.parameters[op.end]
            case ops.Buffer():
                assert op.offset is not None, "buffers are placed before LLVM IR is written"
                return builder.cast("ptrtoint", self._inside("scratch", op.offset), INT64)
            case ops.Table():
                return builder.cast("ptrtoint", builder.table(op.values, op.element), INT64)
        raise AssertionError(f"{op} can't be written as LLVM IR")

    def _report(self, op: ops.Report, operands: list[LLVMValue]) -> None:
        *program_id, data_address, size = operands
        site_number = integer(len(self.sites), INT32)
        self.sites.append(op.site)
        data = self.builder.cast("inttoptr", data_address, POINTER)
        self.builder.call("tritonrv_report", VOID, site_number, *program_id, data, size)

    # Vector instructions and their lengths

    def _instruction(self, op: ops.Instruction, operands: list[LLVMValue]) -> list[LLVMValue]:
        if self._vlmax_constants and operands[op.vl_position] in self._vlmax_constants:
            operands[op.vl_position] = sequences.VLMAX  # LLVM does not see that a long constant is VLMAX.
        result_type = llvm_type(op.result.type) if op.results else VOID
        result = self.builder.intrinsic(f"riscv.{op.intrinsic}", result_type, *operands)
        return [result] if op.results else []

    def _set_length(self, op: ops.SetVl, wanted: LLVMValue) -> LLVMValue:
        if op in self._peeled_lengths:
            return self._peeled_lengths[op](wanted)
        if op.takes_all:
            return sequences.opaque_length(self.builder, wanted)
        return sequences.set_length(self.builder, op.lanes, wanted)

    def _capacity(self, lanes: Lanes) -> LLVMValue:
        """VLMAX as a number. It is a constant if the target's VLEN is exact."""
        if not self.target.exact_vlen:
            return sequences.set_length(self.builder, lanes, sequences.VLMAX)
        vlmax = integer(capacity(lanes.count, self.target.vlen))
        self._vlmax_constants.add(vlmax)
        return vlmax

    # Loops and branches

    def _if(self, op: ops.If, condition: LLVMValue) -> list[LLVMValue]:
        branch = Branch(self.builder, condition, op.rare)
        branch.end_then(self._block(op.then, []))
        return branch.end_else(self._block(op.otherwise, []))

    def _while(self, op: ops.While, inits: list[LLVMValue]) -> list[LLVMValue]:
        loop = Loop(self.builder, op.name, inits)
        condition, *passed_on = self._block(op.test, loop.state)
        loop.continue_if(condition)
        loop.repeat_with(self._block(op.body, passed_on))
        return passed_on

    def _for(self, op: ops.For, operands: list[LLVMValue]) -> list[LLVMValue]:
        start, stop, step, *inits = operands
        loop = Loop(self.builder, op.name, [start, *inits])
        counter, *carried = loop.state
        loop.continue_if(self.builder.icmp("slt", counter, stop))
        next_carried = self._block(op.body, loop.state)
        self.builder.locate(op.loc)
        loop.repeat_with([self.builder.binary("add nsw", counter, step), *next_carried])
        return carried

    def _strips(self, op: ops.Strips, operands: list[LLVMValue]) -> list[LLVMValue]:
        """In these methods, a loop's state is its position followed by its carried values."""
        start, stop, *inits = operands
        state = [start, *inits]
        if op.layout == "loop":
            _, *carried = self._loop_of_strips(op, state, stop)
            return carried
        if op.layout == "peel_last":
            # The full strips need no `vsetvli`, and their addresses only move by a constant.
            setvl = op.body.yields[0].defined_by(ops.SetVl)
            assert setvl
            vlmax = self._capacity(op.lanes)
            stop_of_full_strips = self.builder.binary("sub nsw", stop, self.builder.binary("sub", vlmax, integer(1)))
            self._peeled_lengths[setvl] = lambda _: vlmax
            state = self._loop_of_strips(op, state, stop_of_full_strips)
            self._peeled_lengths[setvl] = lambda elements_left: elements_left
        return self._last_strip(op, state, stop)

    def _loop_of_strips(self, op: ops.Strips, state: list[LLVMValue], stop: LLVMValue) -> list[LLVMValue]:
        loop = Loop(self.builder, op.name, state)
        position, *_ = loop.state
        loop.continue_if(self.builder.icmp("slt", position, stop))
        loop.repeat_with(self._strip(op, loop.state))
        return loop.state

    def _last_strip(self, op: ops.Strips, state: list[LLVMValue], stop: LLVMValue) -> list[LLVMValue]:
        """Runs one strip if any element is left, and returns the carried values."""
        position, *carried = state
        branch = Branch(self.builder, self.builder.icmp("slt", position, stop))
        _, *next_carried = self._strip(op, state)
        branch.end_then(next_carried)
        return branch.end_else(carried)

    def _strip(self, op: ops.Strips, state: list[LLVMValue]) -> list[LLVMValue]:
        """Writes one copy of the body, and returns the next state."""
        position, *_ = state
        length, *next_carried = self._block(op.body, state)
        self.builder.locate(op.loc)
        return [self.builder.binary("add nsw", position, length), *next_carried]

    # Memory

    def _pointer(self, address: Value) -> LLVMValue:
        """Casts an address to a pointer.

        If the address is a sum, then its last variable term and its constants are added after the cast, where LLVM
        can't mix them with the rest: `base + i + 8` becomes `(ptr)base + i + 8`.
        """
        offsets: list[LLVMValue] = []
        has_variable_offset = False
        while total := address.defined_by(ops.Add, ops.Sub):
            assert isinstance(total, ops.Binary)
            is_addition, number = isinstance(total, ops.Add), total.right.constant
            if number is not None:
                offsets.append(integer(number if is_addition else -number))
            elif is_addition and not has_variable_offset:
                offsets.append(self._values[total.right])
                has_variable_offset = True
            else:
                break
            address = total.left
        pointer = self.builder.cast("inttoptr", self._values[address], POINTER)
        for offset in reversed(offsets):
            pointer = self.builder.add_bytes(pointer, offset)
        return pointer

    def _as_bits(self, value: Value) -> LLVMValue:
        """LLVM compares and swaps only integers."""
        return self.builder.cast("bitcast", self._values[value], integer_type(value.dtype.bits))

    def _compare_and_swap(self, op: ops.ScalarCas) -> LLVMValue:
        pointer = self._pointer(op.address)
        old_bits, _ = self.builder.compare_and_swap(pointer, self._as_bits(op.expected), self._as_bits(op.value))
        return self.builder.cast("bitcast", old_bits, llvm_type(op.result.type))

    def _read_modify_write(self, op: ops.ScalarRmw) -> LLVMValue:
        """Writes an AMO where there is one for the combiner, and otherwise a loop round a compare-and-swap."""
        builder, pointer, value = self.builder, self._pointer(op.address), self._values[op.value]
        (combined,), (_, given) = op.combiner.yields, op.combiner.args
        if combined is given:
            return builder.cast("bitcast", builder.atomic_rmw("xchg", pointer, self._as_bits(op.value)), value.type)
        last_op = combined.op
        if last_op and type(last_op) in ATOMIC_OPERATIONS and set(last_op.operands) == set(op.combiner.args):
            return builder.atomic_rmw(ATOMIC_OPERATIONS[type(last_op)], pointer, value)

        loop = Loop(builder, op.name, [builder.load(pointer, INTEGERS[op.value.dtype.bits], volatile=True)])
        (expected_bits,) = loop.state
        self._block(op.combiner, [builder.cast("bitcast", expected_bits, value.type), value])
        old_bits, was_swapped = builder.compare_and_swap(pointer, expected_bits, self._as_bits(combined))
        loop.continue_if(builder.binary("xor", was_swapped, integer(1, INT1)))
        loop.repeat_with([old_bits])
        return builder.cast("bitcast", old_bits, value.type)
