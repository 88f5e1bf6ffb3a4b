"""The loop IR, and its builder.

It has no tiles and no pointers: only scalars, vectors and i64 addresses. It keeps tile IR's elementwise ops,
`for`, `while` and `if`. An op with a vector operand has one more operand, last: `vl`, the number of lanes that
it works on. What lies beyond them is undefined.

    strips(start, stop, inits...) {lanes} {(i, carried...) -> vl, carried...}     goes on at i + vl
    setvl(wanted) {lanes}    vlmax {lanes}    capacity {lanes}                    VLMAX as a vl, and as a number
    undefined    splat(x, vl)    iota(vl)    tail(new, old, vl)                   `old` beyond vl
    load(address)    store(address, x)    atomic_rmw    atomic_cas    fence    report
    vload(address, step, mask, other, vl)                 `other` fills masked-off lanes, and those beyond vl
    vstore(address, step, mask, fields..., vl)            `step` is a stride in bytes, or a vector of offsets
    fold(vector, start, vl) {op}    any(mask, vl)    element(vector, i)
    slide_up(vector, by, vl)    slide_down(vector, by, vl)
    launch {field}    buffer {bytes, offset}    table {values, dtype}             the last two give addresses
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tritonrv.compiler.ir.cse import CseBuilder
from tritonrv.compiler.ir.folding import fold, in_canonical_order
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.ops import COMPARISONS
from tritonrv.compiler.ir.types import I1, I64, INTEGERS, PTR, DType, Lanes, Type
from tritonrv.errors import Location

Body = Callable[[Value, list[Value]], Sequence[Value]]


@dataclass(frozen=True)
class Strip:
    lanes: Lanes
    vl: Value


def held_as(dtype: DType) -> DType:
    return I64 if dtype is PTR else dtype


class LoopBuilder(CseBuilder):
    def __init__(self, block: Block, loc: Location) -> None:
        super().__init__(block, loc)
        self._strips: list[Strip] = []

    @property
    def strip(self) -> Strip:
        return self._strips[-1]

    @contextmanager
    def over(self, lanes: Lanes, vl: Value) -> Iterator[None]:
        """Make vector ops work on `vl` lanes for a while."""
        self._strips.append(Strip(lanes, vl))
        yield
        self._strips.pop()

    def i64(self, number: int) -> Value:
        return self.const(number, I64)

    def vector(self, name: str, operands: Sequence[Value], dtype: DType, **attrs: Any) -> Value:
        return self.emit(name, [*operands, self.strip.vl], [Type(dtype, lanes=self.strip.lanes)], **attrs).result

    def scalar(self, name: str, operands: Sequence[Value], dtype: DType, /, **attrs: Any) -> Value:
        return self.emit(name, operands, [Type(dtype)], **attrs).result

    def undefined(self, dtype: DType, lanes: Lanes | None) -> Value:
        return self.emit("undefined", (), [Type(dtype, lanes=lanes)]).result

    def splat(self, value: Value, vector: bool = True) -> Value:
        """The value as a vector, if one is wanted."""
        return self.vector("splat", [value], value.dtype) if vector and not value.type.lanes else value

    def op(self, name: str, *given: Value, dtype: DType | None = None, **attrs: Any) -> Value:
        """An elementwise op on scalars and vectors in any mix."""
        operands = in_canonical_order(name, given)
        dtype = dtype or (I1 if name in COMPARISONS else operands[name == "select"].dtype)
        folded = fold(name, operands, dtype, attrs)
        if folded is not None:
            return folded if isinstance(folded, Value) else self.const(folded, dtype)
        if not any(operand.type.lanes for operand in operands):
            return self.scalar(name, operands, dtype, **attrs)
        if name == "add":  # gather the scalars of a sum, so that they are added once and may become an address
            vectors, scalars = (
                [part for part in parts if part] for parts in zip(*map(self.split_sum, operands), strict=True)
            )
            if len(vectors) + len(scalars) > 2:
                return self.op(
                    "add", *(self.op("add", *parts) if parts[1:] else parts[0] for parts in (vectors, scalars))
                )
        return self.vector(name, operands, dtype, **attrs)

    def split_sum(self, value: Value) -> tuple[Value | None, Value | None]:
        """The vector and the scalar that the value is the sum of."""
        if not value.type.lanes:
            return None, value
        op = value.made_by("add")
        return (op.operands[0], op.operands[1]) if op and not op.operands[1].type.lanes else (value, None)

    def compare(self, predicate: str, left: Value, right: Value) -> Value:
        return self.op("icmp", left, right, predicate=predicate)

    def negate(self, condition: Value) -> Value:
        return self.op("xor", condition, self.const(1, I1))

    def bits(self, value: Value) -> Value:
        return self.op("bitcast", value, dtype=INTEGERS[value.dtype.bits])

    def resize(self, value: Value, dtype: DType) -> Value:
        """A signed integer at another width; an i1 becomes 0 or 1."""
        widen = "zext" if value.dtype is I1 else "sext"
        return self.op(widen if value.dtype.bits < dtype.bits else "trunc", value, dtype=dtype)

    def any(self, mask: Value) -> Value:
        return self.scalar("any_lane", [mask, self.strip.vl], I1) if mask.type.lanes else mask

    def like(self, op: Op, operands: Sequence[Value]) -> Value:
        """A constant or an elementwise op of the tile IR, on these operands."""
        dtype = held_as(op.result.dtype)
        if op.name == "const":
            return self.const(op.attrs["value"], dtype)
        if op.name == "addptr":
            return self.op(
                "add", operands[0], self.op("mul", self.op("sext", operands[1], dtype=I64), self.i64(op.attrs["size"]))
            )
        if op.name == "lookup":
            table = self.scalar("table", (), I64, values=op.attrs["table"], element=dtype)
            offset = self.op("mul", operands[0], self.const(dtype.size, operands[0].dtype))
            if not offset.type.lanes:
                return self.scalar("scalar_load", [self.op("add", table, self.resize(offset, I64))], dtype)
            return self.vector(
                "vload", [table, offset, self.const(1, I1), self.undefined(dtype, self.strip.lanes)], dtype
            )
        attrs = {key: value for key, value in op.attrs.items() if key != "rare"}
        return self.op(op.name, *operands, dtype=dtype, **attrs)

    def loop(
        self, start: Value, stop: Value, step: Value, inits: Sequence[Value], body: Body, **attrs: Any
    ) -> list[Value]:
        if start is stop or (None not in (start.constant, stop.constant) and start.constant >= stop.constant):
            return list(inits)
        if (
            None not in (start.constant, stop.constant, step.constant)
            and start.constant + step.constant >= stop.constant
        ):
            return list(body(start, list(inits)))
        loc = self.loc
        with self.region(start.type, *(init.type for init in inits)) as block:
            block.yields = list(body(block.args[0], block.args[1:]))
        if block.yields == block.args[1:] and not _acts(block):
            return list(inits)
        self.loc = loc
        return self.emit("for", [start, stop, step, *inits], [init.type for init in inits], [block], **attrs).results

    def unrolled(
        self, start: Value, stop: Value, step: int, times: int, inits: Sequence[Value], body: Body
    ) -> list[Value]:
        """A loop that takes `times` steps in each pass, then one for the steps left over."""
        dtype = start.dtype

        def group(at: Value, carried: list[Value]) -> Sequence[Value]:
            for offset in range(times):
                carried = list(body(self.op("add", at, self.const(offset * step, dtype)), carried))
            return carried

        length = self.op("smax", self.op("sub", self.resize(stop, I64), self.resize(start, I64)), self.i64(0))
        whole = self.op("sub", length, self.op("urem", length, self.i64(times * step)))
        middle = self.op("add", start, self.resize(whole, dtype))
        carried = self.loop(start, middle, self.const(times * step, dtype), inits, group)
        return self.loop(middle, stop, self.const(step, dtype), carried, body)

    def repeat(
        self,
        inits: Sequence[Value],
        test: Callable[[list[Value]], Value],
        body: Callable[[list[Value]], Sequence[Value]],
    ) -> list[Value]:
        types = [init.type for init in inits]
        with self.region(*types) as before:
            before.yields = [test(before.args), *before.args]
        with self.region(*types) as after:
            after.yields = list(body(after.args))
        return self.emit("while", inits, types, [before, after]).results

    def strips(
        self, lanes: Lanes, start: Value, stop: Value, inits: Sequence[Value], body: Body, **attrs: Any
    ) -> list[Value]:
        """`body` gives the strip's length, then the carried values."""
        loc = self.loc
        with self.region(start.type, *(init.type for init in inits)) as block:
            block.yields = list(body(block.args[0], block.args[1:]))
        if block.yields[1:] == block.args[1:] and not _acts(block):
            return list(inits)
        self.loc = loc
        return self.emit(
            "strips", [start, stop, *inits], [init.type for init in inits], [block], lanes=lanes, **attrs
        ).results

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]] = list,
        rare: bool = False,
    ) -> list[Value]:
        if condition.constant is not None:
            return list(then() if condition.constant else otherwise())
        loc, blocks = self.loc, []
        for side in (then, otherwise):
            # What the usual side computes from outer values may as well come first, where later code can share it.
            with self.region(conditional=side is then or not rare) as block:
                block.yields = list(side())
            blocks.append(block)
        if blocks[0].yields == blocks[1].yields and not any(map(_acts, blocks)):
            return blocks[0].yields
        self.loc = loc
        return self.emit("if", [condition], [value.type for value in blocks[0].yields], blocks, rare=rare).results


def _acts(block: Block) -> bool:
    return any(map(Op.has_effects, block.ops))
