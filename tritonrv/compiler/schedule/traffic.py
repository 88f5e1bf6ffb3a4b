"""Describes the accesses of a loop nest to the cost model, which estimates their traffic through the caches."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tritonrv.compiler.analysis.dependence import IndexedAccess
from tritonrv.compiler.analysis.expressions import Expr, Iteration, Var
from tritonrv.machine.cost_model import ASSUMED_LENGTH, ASSUMED_TRIP_COUNT
from tritonrv.machine.footprints import Stream


class Loop(NamedTuple):
    """One of the loops over a variable. A variable that is cut into blocks has two, of which the outer has a step.

    A loop with a step of 0 goes over the same elements again.
    """

    var: Var
    trip_count: int
    step: int = 1


def assumed_length(var: Var) -> int:
    if isinstance(var, Iteration):
        return ASSUMED_TRIP_COUNT
    return min(ASSUMED_LENGTH, var.extent) if var.symbol else var.extent


def streams_of(addresses: Mapping[IndexedAccess, Expr], loops: Sequence[Loop]) -> list[Stream]:
    """Accesses to the same addresses, such as a load and a store in place, are one stream."""
    streams: dict[Expr, Stream] = {}
    for access, address in addresses.items():
        strides = [_stride(access, address, loop.var) for loop in loops]
        steps = tuple(_scaled(stride, loop.step) for stride, loop in zip(strides, loops, strict=True))
        writes = access.writes or (address in streams and streams[address].writes)
        streams[address] = Stream(access.size, steps, writes)
    return list(streams.values())


def _scaled(stride: int | None, step: int) -> int | None:
    return None if stride is None and step else (stride or 0) * step


def _stride(access: IndexedAccess, address: Expr, var: Var) -> int | None:
    stride = address.coefficient(var)
    return access.size if stride is None and may_be_contiguous(access, address, var) else stride


def may_be_contiguous(access: IndexedAccess, address: Expr, var: Var) -> bool:
    """Whether an unknown stride is likely to be one element: it is on the last axis, and no other axis has that."""
    is_on_last_axis = bool(access.index) and var in access.index[-1].variables
    return is_on_last_axis and not any(address.coefficient(other) == access.size for other in address.variables)
