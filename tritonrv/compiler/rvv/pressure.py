"""Register pressure: which vectors are live at each point of the selected loop IR."""

from collections import defaultdict
from collections.abc import Sequence

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import I1, Lanes
from tritonrv.machine.registers import next_power_of_two

LiveSet = frozenset[Value]


class Pressure:
    def __init__(self, kernel: Kernel) -> None:
        # For each nest, the sets of vectors that are live at once while any of its own vectors is.
        self.live_sets: dict[Lanes, set[LiveSet]] = defaultdict(set)
        self.last_uses: dict[Op, LiveSet] = {}  # the vectors that each op is the last to read
        self._scan(kernel.body, frozenset())

    def _scan(self, block: Block, live_after: LiveSet) -> LiveSet:
        """Walks a block backwards from what is live after it, and returns what is live before it."""
        live = live_after | _registers(block.yields)
        for op in reversed(block.ops):
            if isinstance(op, (ops.Bitcast, ops.Undefined)):
                continue
            results, operands = _registers(op.results), _registers(op.operands)
            if not (results or operands or op.regions):
                continue
            self._record(live | results)
            live -= results
            if isinstance(op, ops.If):
                live = self._scan(op.then, live) | self._scan(op.otherwise, live)
            elif op.regions:
                live |= _registers(op.captures())  # What a loop reads from outside is live all the way round.
                for region in op.regions:
                    self._scan(region, live)
            self.last_uses[op] = operands - live
            live |= operands
            self._record(live | results if _needs_fresh_register(op) else live)
            if temporaries := _temporaries(op):
                self._record(live | temporaries)
        self._record(live)
        return live - frozenset(block.args)

    def _record(self, live: LiveSet) -> None:
        for lanes in {value.type.lanes for value in live}:
            assert lanes
            self.live_sets[lanes].add(live)


def register_of(value: Value) -> Value:
    """The value whose register this one is in. A bitcast is the same register under another name."""
    while bitcast := value.defined_by(ops.Bitcast):
        value = bitcast.source
    return value


def _registers(values: Sequence[Value]) -> LiveSet:
    """Those of the values that take up vector registers. An undefined vector takes none."""
    return frozenset(register_of(value) for value in values if value.is_vector and not value.defined_by(ops.Undefined))


def _temporaries(op: Op) -> LiveSet:
    """Stand-ins, each the size of one field, for the registers that an interleaved access needs beside its operands."""
    match op:
        case ops.LoadUnzipped():  # the records, and the one or two halves that are first taken from them
            halves = len({position % 2 for position in op.positions})
            field, fields = op.results[0], op.record_length + halves * op.record_length // 2
        case ops.LoadSegments():  # one register group that holds all the fields
            field, fields = op.results[0], next_power_of_two(op.span)
        case ops.StoreZipped():  # the records
            field, fields = op.fields[0], len(op.fields)
        case _:
            return frozenset()
    return frozenset(Value(field.type) for _ in range(fields))


def _needs_fresh_register(op: Op) -> bool:
    """RVV forbids most overlaps between a result and a source of another width, and any in a slide up or a gather."""
    if not isinstance(op, ops.Instruction) or op.first_operand == "total" or not op.results:
        return False
    widths = {value.dtype.bits for value in op.operands + op.results if value.is_vector and value.dtype is not I1}
    return len(widths) > 1 or op.result.dtype is I1 or op.intrinsic == "vslideup"
