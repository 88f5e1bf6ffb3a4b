"""A kernel's text, parsed once and compiled once for each set of features and overlaps."""

import functools
from dataclasses import astuple, dataclass, replace

from tritonrv import frontend, pipeline
from tritonrv.image import cache
from tritonrv.image.binary import Binary
from tritonrv.image.tools import Tools
from tritonrv.ir.nodes import Kernel, Value
from tritonrv.ir.ops import ATOMICS
from tritonrv.ir.types import PTR
from tritonrv.machine.target import Target


@dataclass(frozen=True, eq=False)
class Program:
    ttir: str
    kernel: Kernel  # as parsed
    makes_pointers: bool  # from integers, or by loading them
    shows_addresses: bool  # it matters to the kernel what its pointers' values are
    stored_to: frozenset[int]  # the parameters through which it may write


@functools.lru_cache(maxsize=256)
def parse(ttir: str) -> Program:
    kernel = frontend.read_ttir(ttir)
    ops = list(kernel.body.walk())
    makes = any(op.name in ("bitcast", "load") and op.result.dtype is PTR for op in ops)
    values = [op.operands[0] for op in ops if op.name == "bitcast"] + [
        op.operands[1] for op in ops if op.name == "store"
    ]
    values += [operand for op in ops if op.name == "print" for operand in op.operands]
    shows = makes or any(value.dtype is PTR for value in values)
    return Program(ttir, kernel, makes, shows, frozenset(range(len(kernel.params))) if makes else _stored_to(kernel))


def _stored_to(kernel: Kernel) -> frozenset[int]:
    """Go back from the address of each store. Any pointer that goes into an op may be any that comes out."""
    sources: dict[Value, tuple[Value, ...]] = {}
    waiting = []
    for op in kernel.body.walk():
        inputs = [*op.operands, *(value for region in op.regions for value in region.yields)]
        outputs = [*op.results, *(value for region in op.regions for value in region.args)]
        sources |= dict.fromkeys(outputs, tuple(value for value in inputs if value.dtype is PTR))
        if op.name == "store" or op.name in ATOMICS:
            waiting.append(op.operands[0])
    reached = set()
    while waiting:
        if (value := waiting.pop()) not in reached:
            reached.add(value)
            waiting += sources.get(value, ())
    return frozenset(index for index, param in enumerate(kernel.params) if param in reached)


@functools.lru_cache(maxsize=256)
def compile_program(program: Program, options: pipeline.Options, target: Target, tools: Tools) -> Binary:
    # A set's repr differs between processes, so sets go into the key in order.
    features = replace(target, extensions=frozenset()), target.isa
    specialisation = astuple(replace(options, disabled=frozenset())), sorted(options.disabled)
    compiled = cache.cached(
        ("kernel", cache.sources_digest(), program.ttir, features, specialisation),
        lambda: pipeline.compile_kernel(program.kernel, target, options),
    )
    return Binary(program.kernel.name, options.symbol, compiled, target, tools)
