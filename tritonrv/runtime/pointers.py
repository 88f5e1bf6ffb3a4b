"""What a kernel does with its pointers, as far as the runtime needs to know before it runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.ops import ATOMICS
from tritonrv.compiler.ir.types import PTR
from tritonrv.errors import Location

_Sources = Mapping[Value, tuple[Value, ...]]


@dataclass(frozen=True)
class PointerUse:
    makes_pointers: bool  # from integers, or by loading them
    shows_addresses: bool  # it matters to the kernel what its pointers' values are
    stored_to: frozenset[int]  # the parameters through which it may write
    alignments: Mapping[int, int]  # the widest element that it may reach through each parameter
    keeps_alignment: bool  # every access is aligned if the parameters are


def pointer_use(kernel: Kernel) -> PointerUse:
    ops = list(kernel.body.walk())
    sources = _sources(ops)
    accesses = [op for op in ops if op.name in ("load", "store") or op.name in ATOMICS]
    makes = any(op.name in ("bitcast", "load") and op.result.dtype is PTR for op in ops)
    shown = [op.operands[op.name == "store"] for op in ops if op.name in ("bitcast", "store")]
    shown += [operand for op in ops if op.name == "print" for operand in op.operands]

    def parameters(values: set[Value]) -> list[int]:
        return [index for index, param in enumerate(kernel.params) if param in values]

    alignments: dict[int, int] = {}
    keeps_alignment = not makes
    for size in (2, 4, 8):
        behind = _behind(sources, (op for op in accesses if (op.results or op.operands[1:])[0].dtype.size == size))
        alignments |= dict.fromkeys(parameters(behind), size)
        steps = [op.attrs["size"] for value in behind if (op := value.made_by("addptr"))]
        keeps_alignment &= all(step % size == 0 for step in steps)
    written = set(kernel.params) if makes else _behind(sources, (op for op in accesses if op.name != "load"))
    shows = makes or any(value.dtype is PTR for value in shown)
    return PointerUse(makes, shows, frozenset(parameters(written)), alignments, keeps_alignment)


def parameters_behind(kernel: Kernel, access: str, line: Location | None = None) -> set[int]:
    """The parameters through which the kernel may "load" or "store", anywhere or on one line. An atomic does both."""
    ops = list(kernel.body.walk())
    accesses = [op for op in ops if op.name == access or op.name in ATOMICS]
    behind = _behind(_sources(ops), (op for op in accesses if line is None or str(op.loc) == str(line)))
    return {index for index, param in enumerate(kernel.params) if param in behind}


def _sources(ops: list[Op]) -> _Sources:
    """The pointers that each value may come from. Outside a `for`, any that goes into an op may come out of it."""
    sources: dict[Value, tuple[Value, ...]] = {}
    for op in ops:
        if op.name == "for":
            body = op.regions[0]
            for first, inside, again, last in zip(op.operands[3:], body.args[1:], body.yields, op.results, strict=True):
                sources[inside] = sources[last] = first, again
        else:
            inputs = [*op.operands, *(value for region in op.regions for value in region.yields)]
            outputs = [*op.results, *(value for region in op.regions for value in region.args)]
            sources |= dict.fromkeys(outputs, tuple(value for value in inputs if value.dtype is PTR))
    return sources


def _behind(sources: _Sources, accesses: Iterable[Op]) -> set[Value]:
    """Every pointer that the accesses' addresses may come from."""
    waiting, reached = [op.operands[0] for op in accesses], set()
    while waiting:
        if (value := waiting.pop()) not in reached:
            reached.add(value)
            waiting += sources.get(value, ())
    return reached
