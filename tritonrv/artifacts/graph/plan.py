"""Decides where each buffer of a graph lies. It has that one address for the whole run.

A parameter lies in the caller's memory, state in the caller's block for it, and a constant in the library. The rest
share the workspace, where those that are never in use together overlap. The workspace starts with each hart's scratch.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from tritonrv.artifacts.graph.graph import Buffer, Graph
from tritonrv.compiler.analysis.arena import Lifetime, aligned, place
from tritonrv.compiler.ir.interpreter import Array

# The bases that an offset can be from. That of NUMBER is 0, and each parameter has its own, from PARAMETERS on.
NUMBER, CONSTANTS, WORKSPACE, STATE, PARAMETERS = range(5)


class Place(NamedTuple):
    """An address, or a scalar, as an offset from a base that is known only at run time. It is `struct place` in C."""

    base: int
    offset: int


class Plan:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.constants: dict[int, Array] = {}  # by their offsets, in order
        self.constant_bytes = 0
        self._constant_offsets: dict[bytes, int] = {}
        self.places = {each.buffer: Place(PARAMETERS + number, 0) for number, each in enumerate(graph.parameters)}

        self.state_bytes = 0
        for buffer in graph.state if graph.takes_state_block else ():
            self.places[buffer] = Place(STATE, self.state_bytes)
            self.state_bytes += aligned(buffer.size)

        self.first_use: dict[Buffer, int] = {}  # the number of a step, from 0
        last_use: dict[Buffer, int] = {}
        for number, step in enumerate(graph.steps):
            for buffer in step.buffers:
                self.first_use.setdefault(buffer, number)
                last_use[buffer] = number
        last_use |= {copy.source.buffer: len(graph.steps) for copy in graph.final_copies}
        for buffer in self.first_use:
            if buffer.is_constant and buffer not in self.places:
                assert buffer.contents is not None
                self.places[buffer] = self.constant(buffer.contents, buffer.skew)
        self.first_state = {buffer: self.contents(data) for buffer, data in graph.state.items()}

        self.scratch_bytes = aligned(max((step.binary.compiled.scratch_bytes for step in graph.steps), default=0))
        all_scratch = self.scratch_bytes * graph.board.harts
        temporaries = [buffer for buffer in self.first_use if buffer not in self.places]
        lifetimes = [Lifetime(each.size + each.skew, self.first_use[each], last_use[each]) for each in temporaries]
        offsets, shared_bytes = place(lifetimes)
        for buffer, offset in zip(temporaries, offsets, strict=True):
            self.places[buffer] = Place(WORKSPACE, all_scratch + offset + buffer.skew)
        self.workspace_bytes = all_scratch + shared_bytes
        self.unshared_bytes = all_scratch + sum(aligned(lifetime.size) for lifetime in lifetimes)

    def constant(self, data: Array, skew: int = 0) -> Place:
        """Add bytes to the constants. Equal data is stored once."""
        key = bytes([skew]) + hashlib.sha256(data.data).digest()
        if key not in self._constant_offsets:
            self._constant_offsets[key] = offset = aligned(self.constant_bytes) + skew
            self.constants[offset], self.constant_bytes = data, offset + len(data)
        return Place(CONSTANTS, self._constant_offsets[key])

    def contents(self, data: Array) -> Place:
        """Return the source of a copy that gives a buffer these contents. Zeros take up no constants."""
        return self.constant(data) if data.any() else Place(NUMBER, 0)

    def constants_in_pieces(self) -> Iterator[bytes | memoryview]:
        """Yield all of the constants' bytes. They may be large, so they are joined only where they must be."""
        end = 0
        for offset, data in self.constants.items():
            yield from (bytes(offset - end), data.data)
            end = offset + len(data)

    @property
    def needs(self) -> dict[str, int]:
        """The bytes of memory that each part takes."""
        return {
            "constants": self.constant_bytes,
            "state": self.state_bytes,
            "workspace": self.workspace_bytes,
            "inputs and outputs": sum(each.buffer.size for each in self.graph.parameters),
        }
