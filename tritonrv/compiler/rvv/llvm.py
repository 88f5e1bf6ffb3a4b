"""Writes selected loop IR as LLVM IR. LLVM is left to allocate registers and to place `vsetvli`."""

from collections.abc import Callable, Sequence

from llvmlite import binding, ir

from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import ReportSite
from tritonrv.compiler.ir.types import I1, I8, I32, INTEGERS, Lanes
from tritonrv.compiler.rvv import sequences
from tritonrv.compiler.rvv.llvm_builder import (
    INT1,
    INT8,
    INT32,
    INT64,
    POINTER,
    VOID,
    LLVMBuilder,
    LLVMValue,
    constant,
    llvm_type,
    scalar_type,
    undefined,
)
from tritonrv.compiler.rvv.scalars import scalar_op
from tritonrv.machine.registers import capacity
from tritonrv.machine.target import Target

ATOMIC_INSTRUCTIONS = {
    "add": "add",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "smin": "min",
    "smax": "max",
    "umin": "umin",
    "umax": "umax",
}
RARE_WEIGHTS = [1, 2000]
# LLVM walks all the uses of a vector length once for each of them, so a very long strip takes fresh copies of it.
MOST_USES_OF_A_LENGTH = 500


def write_llvm(kernel: Kernel, target: Target, symbol: str) -> tuple[str, list[ReportSite]]:
    """The module's text, and what each site number given to `tritonrv_report` stands for."""
    writer = _Writer(kernel, target, symbol)
    text = str(writer.b.module)
    binding.parse_assembly(text, binding.create_context()).verify()
    return text, writer.sites


class _Writer:
    def __init__(self, kernel: Kernel, target: Target, symbol: str) -> None:
        self.target, self.sites = target, list[ReportSite]()
        self.values: dict[Value, LLVMValue] = {}
        self.lengths: dict[Op, Callable[[LLVMValue], LLVMValue]] = {}  # what a `setvl` gives in this copy of its loop
        self.full: dict[int, LLVMValue] = {}  # by identity, the constants that stand for VLMAX
        self.tables: dict[tuple[object, ...], LLVMValue] = {}
        largest = target.vlen if target.exact_vlen else 65536
        attributes = ["nounwind", '"no-builtins"', f"vscale_range({target.least_vlen // 64},{largest // 64})"]
        attributes.append("null_pointer_is_valid")  # `_pointer` may start from an offset, which may turn out to be 0
        b = self.b = LLVMBuilder(symbol, [POINTER, POINTER, INT64, INT64, POINTER], attributes, kernel.name, kernel.loc)
        b.locate(kernel.loc)
        for argument, name in zip(b.function.args, ("arguments", "grid", "first", "last", "scratch"), strict=True):
            argument.name = name
        self.slots, self.grid, self.first, self.last, self.scratch = b.function.args
        params = []
        for at, param in enumerate(kernel.params):
            value = b.read(self._offset(self.slots, 8 * at), I8 if param.dtype is I1 else param.dtype)
            params.append(b.trunc(value, INT1) if param.dtype is I1 else value)
        self._block(kernel.body, params)
        b.ret_void()

    def _block(self, block: Block, args: Sequence[LLVMValue]) -> list[LLVMValue]:
        self.values.update(zip(block.args, args, strict=True))
        length = block.yields[0] if block.yields and block.yields[0].made_by("setvl") else None  # of a strip
        uses_of_length = 0
        for op in block.ops:
            self.b.locate(op.loc)
            if length and uses_of_length > MOST_USES_OF_A_LENGTH and id(self.values[length]) not in self.full:
                self.values[length], uses_of_length = sequences.copied(self.b, self.values[length]), 0
            uses_of_length += sum(length in inner.operands for inner in op.walk()) if length else 0
            operands = [self.values[value] for value in op.operands]
            if op.name in ("for", "while", "if", "strips"):
                results = getattr(self, f"_{op.name}")(op, operands)
            else:
                results = [self._simple(op, operands)][: len(op.results)]
            self.values.update(zip(op.results, results, strict=True))
        return [self.values[value] for value in block.yields]

    def _simple(self, op: Op, operands: list[LLVMValue]) -> LLVMValue:
        b, attrs = self.b, op.attrs
        match op.name:
            case "const":
                return constant(attrs["value"], op.result.dtype)
            case "undefined":
                return undefined(llvm_type(op.result.type))
            case "rvv":
                operands = [sequences.VLMAX if id(value) in self.full else value for value in operands]
                return b.intrinsic(
                    f"riscv.{attrs['intrinsic']}", llvm_type(op.result.type) if op.results else VOID, *operands
                )
            case "bitcast":
                return b.bitcast(operands[0], llvm_type(op.result.type))
            case "setvl" if op in self.lengths:
                return self.lengths[op](operands[0])
            case "setvl" if op.attrs.get("takes_all"):
                return sequences.pinned(b, operands[0])
            case "setvl":
                return sequences.set_length(b, attrs["lanes"], operands[0])
            case "vlmax":
                return sequences.pinned(b, sequences.VLMAX)
            case "capacity":
                return self._capacity(attrs["lanes"])
            case "vreduce":
                return sequences.fold(b, op, operands)
            case "store_segments":
                return sequences.store_segments(b, op, operands)
            case "to_pointer":
                return self._pointer(op.operands[0])
            case "scalar_load":
                return b.read(self._pointer(op.operands[0]), op.result.dtype, attrs.get("volatile", False))
            case "scalar_store":
                return b.write(
                    self._pointer(op.operands[0]), operands[1], op.operands[1].dtype, attrs.get("volatile", False)
                )
            case "scalar_rmw" | "scalar_cas":
                return self._atomic(op, operands)
            case "fence":
                return b.fence("seq_cst")
            case "grid_size":
                return b.zext(b.read(self._offset(self.grid, 4 * attrs["axis"]), I32), INT64)
            case "program_range":
                return self.first if attrs["end"] == "first" else self.last
            case "buffer":
                return b.ptrtoint(self._offset(self.scratch, attrs["offset"]), INT64)
            case "table":
                return b.ptrtoint(self._table(op), INT64)
            case "report":
                self.sites.append(attrs["site"])
                *program, data, size = operands
                return b.external(
                    "tritonrv_report", VOID, [INT32(len(self.sites) - 1), *program, b.inttoptr(data, POINTER), size]
                )
        return scalar_op(b, op, operands)

    def _offset(self, pointer: LLVMValue, offset: int) -> LLVMValue:
        return self.b.gep(pointer, [INT64(offset)], source_etype=INT8)

    def _pointer(self, address: Value, terms: int = 1) -> LLVMValue:
        """The sum's last term and its constant are added after the cast, where LLVM can't mix them with the rest."""
        total = address.made_by("add", "sub")
        if total and (number := total.operands[1].constant) is not None:
            return self._offset(self._pointer(total.operands[0], terms), number * (1 if total.name == "add" else -1))
        if total and total.name == "add" and terms:
            base, offset = self._pointer(total.operands[0], terms - 1), self.values[total.operands[1]]
            return self.b.gep(base, [offset], source_etype=INT8)
        return self.b.inttoptr(self.values[address], POINTER)

    def _table(self, op: Op) -> LLVMValue:
        dtype, numbers = op.attrs["element"], op.attrs["values"]
        if (dtype, numbers) not in self.tables:
            type_ = ir.ArrayType(scalar_type(dtype), len(numbers))
            table = self.tables[dtype, numbers] = ir.GlobalVariable(self.b.module, type_, f"table{len(self.tables)}")
            table.linkage, table.global_constant, table.align = "private", True, dtype.size
            table.type = POINTER
            table.initializer = type_([constant(number, dtype) for number in numbers])
        return self.tables[dtype, numbers]

    def _join(self, arrivals: Sequence[tuple[LLVMValue, Sequence[LLVMValue]]]) -> list[LLVMValue]:
        """Phis in the current block for the values that come from each of these blocks."""
        phis = [self.b.phi(value.type) for value in arrivals[0][1]]
        for block, values in arrivals:
            for phi, value in zip(phis, values, strict=True):
                phi.add_incoming(value, block)
        return phis

    def _loop(
        self,
        op: Op,
        inits: Sequence[LLVMValue],
        test: Callable[[list[LLVMValue]], list[LLVMValue]],
        body: Callable[[list[LLVMValue]], list[LLVMValue]],
    ) -> list[LLVMValue]:
        b = self.b
        entry, (head, inside, done) = (
            b.block,
            [b.append_basic_block(f"{op.name}.{part}") for part in ("test", "body", "done")],
        )
        b.branch(head)
        b.position_at_end(head)
        phis = self._join([(entry, inits)])
        condition, *passed = test(phis)
        b.locate(op.loc)
        b.cbranch(condition, inside, done)
        b.position_at_end(inside)
        for phi, value in zip(phis, body(passed), strict=True):
            phi.add_incoming(value, b.block)
        b.locate(op.loc)
        b.branch(head)
        b.position_at_end(done)
        return passed

    def _while(self, op: Op, operands: list[LLVMValue]) -> list[LLVMValue]:
        test, body = op.regions
        return self._loop(op, operands, lambda state: self._block(test, state), lambda state: self._block(body, state))

    def _for(self, op: Op, operands: list[LLVMValue]) -> list[LLVMValue]:
        b, (start, stop, step, *inits) = self.b, operands

        def body(state: list[LLVMValue]) -> list[LLVMValue]:
            carried = self._block(op.regions[0], state)
            b.locate(op.loc)
            return [b.add(state[0], step, flags=["nsw"]), *carried]

        return self._loop(op, [start, *inits], lambda state: [b.icmp_signed("<", state[0], stop), *state], body)[1:]

    def _strips(self, op: Op, operands: list[LLVMValue]) -> list[LLVMValue]:
        b, (start, stop, *inits), (region,) = self.b, operands, op.regions

        def body(state: list[LLVMValue]) -> list[LLVMValue]:
            length, *carried = self._block(region, state)
            b.locate(op.loc)
            return [b.add(state[0], length, flags=["nsw"]), *carried]

        def up_to(end: LLVMValue, state: list[LLVMValue]) -> list[LLVMValue]:
            return self._loop(op, state, lambda state: [b.icmp_signed("<", state[0], end), *state], body)

        def last(state: list[LLVMValue]) -> list[LLVMValue]:
            return self._branch(b.icmp_signed("<", state[0], stop), [lambda: body(state)[1:], lambda: state[1:]])

        if op.attrs.get("layout") == "single":
            return last([start, *inits])
        if op.attrs.get("layout") != "peel_last":
            return up_to(stop, [start, *inits])[1:]
        # Full strips first, with no `vsetvli` and with addresses that only move by a constant; then what is left.
        setvl, full = region.yields[0].op, self._capacity(op.attrs["lanes"])
        assert setvl
        self.lengths[setvl] = lambda _: full
        state = up_to(b.sub(stop, b.sub(full, INT64(1)), flags=["nsw"]), [start, *inits])
        self.lengths[setvl] = lambda left: left
        return last(state)

    def _capacity(self, lanes: Lanes) -> LLVMValue:
        """VLMAX as a number. As a vl it is spelled -1, since LLVM does not see that a long one is VLMAX."""
        if not self.target.exact_vlen:
            return sequences.set_length(self.b, lanes, sequences.VLMAX)
        number = INT64(capacity(lanes.count, self.target.vlen))
        return self.full.setdefault(id(number), number)

    def _if(self, op: Op, operands: list[LLVMValue]) -> list[LLVMValue]:
        then, otherwise = op.regions
        return self._branch(
            operands[0],
            [lambda: self._block(then, []), lambda: self._block(otherwise, [])],
            op.attrs.get("rare", False),
        )

    def _branch(
        self, condition: LLVMValue, sides: Sequence[Callable[[], list[LLVMValue]]], rare: bool = False
    ) -> list[LLVMValue]:
        b, arrivals = self.b, []
        *starts, done = (b.append_basic_block(name) for name in ("then", "else", "endif"))
        jump = b.cbranch(condition, *starts)
        if rare:
            jump.set_weights(RARE_WEIGHTS)
        for start, side in zip(starts, sides, strict=True):
            b.position_at_end(start)
            values = side()
            arrivals.append((b.block, values))
            b.branch(done)
        b.position_at_end(done)
        return self._join(arrivals)

    def _atomic(self, op: Op, operands: list[LLVMValue]) -> LLVMValue:
        """An AMO where there is one for the combiner, and otherwise a loop round a compare-and-swap."""
        b, dtype, pointer = self.b, op.result.dtype, self._pointer(op.operands[0])
        type_, integer = scalar_type(dtype), scalar_type(INTEGERS[dtype.bits])
        if op.name == "scalar_cas":
            swapped = b.cmpxchg(pointer, *(b.bitcast(value, integer) for value in operands[1:]), "acq_rel", "acquire")
            return b.bitcast(b.extract_value(swapped, 0), type_)
        (region,) = op.regions
        last = region.yields[0].op
        if region.yields[0] is region.args[1]:
            return b.bitcast(b.atomic_rmw("xchg", pointer, b.bitcast(operands[1], integer), "acq_rel"), type_)
        if last and last.name in ATOMIC_INSTRUCTIONS and set(last.operands) == set(region.args):
            return b.atomic_rmw(ATOMIC_INSTRUCTIONS[last.name], pointer, operands[1], "acq_rel")

        def attempt(state: list[LLVMValue]) -> list[LLVMValue]:
            (new,) = self._block(region, [b.bitcast(state[0], type_), operands[1]])
            swapped = b.cmpxchg(pointer, state[0], b.bitcast(new, integer), "acq_rel", "acquire")
            return [b.not_(b.extract_value(swapped, 1)), b.extract_value(swapped, 0)]

        (old,) = self._loop(op, [b.read(pointer, INTEGERS[dtype.bits], volatile=True)], attempt, lambda state: state)
        return b.bitcast(old, type_)
