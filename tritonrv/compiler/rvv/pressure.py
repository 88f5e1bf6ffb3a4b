"""Which vectors are alive at each point of the selected loop IR."""

from collections import defaultdict
from dataclasses import dataclass, field

from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import Lanes


@dataclass
class Pressure:
    points: dict[Lanes, set[frozenset[Value]]] = field(default_factory=lambda: defaultdict(set))
    last_uses: dict[Op, frozenset[Value]] = field(default_factory=dict)


def measure(kernel: Kernel) -> Pressure:
    pressure = Pressure()
    _scan(kernel.body, frozenset(), pressure)
    return pressure


def register_of(value: Value) -> Value:
    """A bitcast is the same register under another name."""
    while cast := value.made_by("bitcast"):
        value = cast.operands[0]
    return value


def _vectors(values: list[Value]) -> frozenset[Value]:
    return frozenset(register_of(value) for value in values if value.type.lanes and not value.made_by("undefined"))


def _note(live: frozenset[Value], pressure: Pressure) -> None:
    for lanes in {value.type.lanes for value in live}:
        assert lanes
        pressure.points[lanes].add(live)


def _scan(block: Block, after: frozenset[Value], pressure: Pressure) -> frozenset[Value]:
    """Walk a block backwards from what is alive after it, and return what is alive before it."""
    live = after | _vectors(block.yields)
    for op in reversed(block.ops):
        if op.name in ("bitcast", "undefined"):
            continue
        results, operands = _vectors(op.results), _vectors(op.operands)
        if not (results or operands or op.regions):
            continue
        _note(live | results, pressure)
        live -= results
        if op.name == "if":
            live = frozenset().union(*(_scan(region, live, pressure) for region in op.regions))
        elif op.regions:  # what a loop reads from outside is alive all the way round
            live |= _vectors(op.captures())
            for region in op.regions:
                _scan(region, live, pressure)
        pressure.last_uses[op] = operands - live
        live |= operands
        _note(live | results if op.name == "rvv" and _needs_fresh_register(op) else live, pressure)
    _note(live, pressure)
    return live - frozenset(block.args)


def _needs_fresh_register(op: Op) -> bool:
    """RVV forbids most overlaps between a result and a source of another width, and any in a slide up or a gather."""
    if op.attrs["first_operand"] == "total" or not op.results:
        return False
    widths = {value.dtype.bits for value in op.operands + op.results if value.type.lanes} - {1}
    return len(widths) > 1 or op.result.dtype.bits == 1 or op.attrs["intrinsic"] == "vslideup"
