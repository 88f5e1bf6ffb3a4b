"""A model's memory: whether it fits a board, and where it lies on the host while Python calls the model."""

from collections.abc import Mapping

import numpy as np

from tritonrv.artifacts.graph.graph import Buffer
from tritonrv.artifacts.graph.plan import CONSTANTS, PARAMETERS, STATE, WORKSPACE, Plan
from tritonrv.compiler.analysis.arena import aligned
from tritonrv.compiler.ir.interpreter import Array as Bytes
from tritonrv.errors import Error
from tritonrv.machine.board import Board

_ALIGNMENT = 1 << 21  # With this, the sets of the modelled caches that an array falls into are the same in every run.


class Memory:
    """All that the C function would be given, and its constants, one after another in the host's memory."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        sizes = {CONSTANTS: plan.constant_bytes, WORKSPACE: plan.workspace_bytes, STATE: plan.state_bytes}
        sizes |= {PARAMETERS + number: each.buffer.size for number, each in enumerate(plan.graph.parameters)}
        self._starts, end = {}, 0
        for base, size in sizes.items():
            self._starts[base], end = end, aligned(end + size)
        unaligned = np.zeros(end + _ALIGNMENT, np.uint8)
        self._bytes = unaligned[-unaligned.ctypes.data % _ALIGNMENT :]
        # The plan then uses this copy too, so the packed weights are freed, and the module's own may change.
        for offset, data in plan.constants.items():
            self._bytes[offset : offset + len(data)] = data
            plan.constants[offset] = self._bytes[offset : offset + len(data)]
        for buffer in (buffer for buffer in plan.places if buffer.is_constant):
            buffer.contents = self.of(buffer)

    def of(self, buffer: Buffer) -> Bytes:
        base, offset = self._plan.places[buffer]
        start = self._starts[base] + offset
        return self._bytes[start : start + buffer.size]


def check_fit(needs: Mapping[str, int], board: Board) -> None:
    """Raise if the parts of a model take more than the board's RAM. `needs` has the bytes of each."""
    if (total := sum(needs.values())) > board.ram_size:
        parts = ", ".join(f"{size:,} of {part}" for part, size in needs.items() if size)
        raise Error(
            f"the model needs at least {total:,} bytes, but the board {board.name} has {board.ram_size:,} of RAM. "
            f"It needs {parts}. Lower the bounds of its sizes, quantise its weights, or correct the board's `ram`."
        )
