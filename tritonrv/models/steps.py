"""Compiles a call of a kernel on fake tensors to one step of a graph of launches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from tritonrv.artifacts.graph.formulas import Formula, apply, bounds
from tritonrv.artifacts.graph.graph import Address, Buffer, Step
from tritonrv.compiler.pipeline import Options
from tritonrv.errors import Location
from tritonrv.image.binary import Binary
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.models.buffers import Buffers
from tritonrv.models.calls import Call
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.origins import Origin
from tritonrv.models.program.sizes import Sizes
from tritonrv.plugin.parameters import Parameter as KernelParameter
from tritonrv.runtime.program import Numbers, Program, compile_for_numbers, compile_for_range, parse

_BAD_INDEX = "index out of bounds"  # how Inductor, and our own operators, begin the message of that assert


@dataclass(frozen=True)
class ModelStep(Step):
    """A step, with what a device needs beside it to make the launch and to report on it."""

    program: Program
    options: Options
    parameters: tuple[KernelParameter, ...]
    layer: str
    multiply_adds: Formula
    tensor_bytes: Formula


def compile_step(call: Call, origin: Origin, buffers: Buffers, board: Board, tools: Tools) -> ModelStep:
    """Layers that are alike have the same TTIR and options, and so are compiled once."""
    ttir, given = call.specialised()
    sizes, target = buffers.sizes, buffers.target
    parameters, values = tuple(parameter for parameter, _ in given), [value for _, value in given]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    arguments = tuple(
        buffers.address_of(each) if isinstance(each, torch.Tensor) else sizes.formula(each) for each in values
    )
    x, y, z = map(sizes.formula, call.grid)

    program, options = parse(ttir), _options(arguments, board)
    smallest, largest = (_extreme(arguments, (x, y, z), end) for end in (0, 1))
    if smallest == largest:
        options, binary = compile_for_numbers(program, options, target, tools, largest)
    else:
        options, binary = compile_for_range(program, options, target, tools, smallest, largest)
    if origin.lookup:
        binary = _with_index_checks_at(origin.lookup, binary)
    work = sizes.formula(call.multiply_adds), 0 if call.continues else _bytes_in(tensors, sizes)
    return ModelStep(binary, (x, y, z), arguments, program, options, parameters, origin.layer, *work)


def _with_index_checks_at(line: Location, binary: Binary) -> Binary:
    """Make a bad index be reported at the model's line, since the user did not write the kernel that finds it."""
    sites = binary.compiled.sites
    if not any(site.text.startswith(_BAD_INDEX) for site in sites):
        return binary
    moved = tuple(replace(site, loc=line) if site.text.startswith(_BAD_INDEX) else site for site in sites)
    return replace(binary, compiled=replace(binary.compiled, sites=moved))


def _options(arguments: Sequence[Address | Formula], board: Board) -> Options:
    """Constants are never written, so it does not matter if they overlap."""
    by_buffer: dict[Buffer, list[int]] = {}
    by_address: dict[Address, list[int]] = {}
    for position, argument in enumerate(arguments):
        if isinstance(argument, Address) and not argument.buffer.is_constant:
            by_buffer.setdefault(argument.buffer, []).append(position)
            by_address.setdefault(argument, []).append(position)
    overlapping, identical = (
        tuple(tuple(group) for group in groups if len(group) > 1)
        for groups in (by_buffer.values(), by_address.values())
    )
    return Options(overlapping=overlapping, identical=identical, concurrent=board.harts > 1)


def _extreme(arguments: Sequence[Address | Formula], grid: Sequence[Formula], end: int) -> Numbers:
    """Each number at its least if `end` is 0, and at its greatest if it is 1."""
    x, y, z = (bounds(length)[end] for length in grid)
    return Numbers([0 if isinstance(each, Address) else bounds(each)[end] for each in arguments], (x, y, z))


def _bytes_in(tensors: Sequence[Tensor], sizes: Sizes) -> Formula:
    total: Formula = 0
    for tensor in tensors:
        viewed = sizes.formula(tensor.numel() * tensor.element_size())
        held = sizes.formula(tensor.untyped_storage().nbytes())  # less, if the view is a broadcast
        total = apply("+", total, apply("min", viewed, held))
    return total
