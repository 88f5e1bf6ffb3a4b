"""The schedule of a loop nest: every choice about its loops, as a record that can be printed, compared and searched.

`schedule/` makes these records, and `codegen/` follows them. Axes are numbered as in the nest's shape. An axis of
length 1 has no loop. `types.Lanes` explains a vector's `count`.

A schedule is for the nest's main part, where the masks are true. The remainder seldom runs, so it always gets the
smallest code: single rows, and no loop unrolled, peeled or copied.
"""

from dataclasses import dataclass
from typing import Literal

from tritonrv.compiler.ir.types import Shape
from tritonrv.machine.registers import BITS_PER_COUNT, COUNTS

ReductionMethod = Literal["sequential", "each_strip", "partial_totals", "inner_products", "tree", "log_steps"]

_METHODS: dict[ReductionMethod, str] = {
    "sequential": "the elements are combined one after another",
    "each_strip": "each strip is reduced straight into a scalar",
    "partial_totals": "each lane keeps a partial total, and the lanes meet at the end",
    "inner_products": "each row of the register tile keeps a vector of partial sums, whose lanes meet at the end",
    "tree": "each lane keeps a partial result, and a tree of slides combines them at the end",
    "log_steps": "each strip is scanned in log steps",
}


@dataclass(frozen=True)
class RegisterTile:
    """Unroll and jam: the innermost loop works on several rows of `axis` at once."""

    axis: int | None  # None if the nest has a single row
    heights: tuple[int, ...]  # The rows are taken in blocks of the first height, and what is left in those of the next.
    count: int | None = None  # The length of each row's vector. None leaves that to LMUL selection.
    segments: bool = False  # The rows of a block are neighbours in memory, and are stored by one instruction.


@dataclass(frozen=True)
class Reduction:
    """How a nest reduces or scans its combined axis."""

    method: ReductionMethod
    block: int | None = None  # A long sum of floats is added up this many elements at a time, to stay accurate.
    peels_first_strip: bool = False  # A full first strip is taken as the partial totals, in place of their identities.
    widens_fp16: bool = False  # A sum in fp16 keeps its totals in fp32.


@dataclass(frozen=True)
class Schedule:
    loop_order: tuple[int, ...] = ()  # outermost first
    flattened: tuple[tuple[int, ...], ...] = ()  # Groups of axes that share one loop, which is named by the first.
    vector_axis: int | None = None  # None for scalar code
    register_tile: RegisterTile | None = None
    cache_block: int | None = None  # The vector axis is cut into blocks of this length, whose loop is the outermost.
    reduction: Reduction | None = None
    max_count: int = max(COUNTS)  # a limit on the vector's length
    ends_strips_at_runs: bool = False  # Strips end where a divided index wraps, so that its accesses are contiguous.
    # A stride that only run time knows is tested for being 1, either before a second copy of the loop or at its access.
    stride_test: Literal["before_loop", "at_access"] = "at_access"
    masks_as_bounds: bool = True  # A mask that is affine in the loop variables bounds the loops.
    skips_unread: bool = False  # The nest, or one of its stores, leaves out the parts of scratch that nothing reads.
    why_scalar: str = ""  # what the user is told, if the nest has loops but no vector axis

    def describe(self, shape: Shape) -> list[str]:
        """The loops in words, a line for each, indented as they are nested."""
        lines = [f"for cache blocks of {self.cache_block} along axis {self.vector_axis}"] if self.cache_block else []
        for depth, axis in enumerate(self.loop_order, start=len(lines)):
            axes = next((group for group in self.flattened if group[0] == axis), (axis,))
            names = f"axis {axis}" if len(axes) == 1 else f"axes {' and '.join(map(str, axes))}"
            length = " x ".join(str(shape[each]) for each in axes)
            lines.append("  " * depth + f"for {names} ({length}){self._describe_loop(axis)}")
        if self.reduction:
            blocks = f", in blocks of {self.reduction.block}" if self.reduction.block else ""
            lines.append("  " * len(lines) + _METHODS[self.reduction.method] + blocks)
        notes = {
            "strips end where a divided index wraps": self.ends_strips_at_runs,
            "a second copy runs if every unknown stride is 1": self.stride_test == "before_loop",
            "what nothing reads is left out": self.skips_unread,
            f"scalar code, since {self.why_scalar}": self.why_scalar,
        }
        return lines + [note for note, applies in notes.items() if applies]

    def _describe_loop(self, axis: int) -> str:
        tile = self.register_tile
        if axis == self.vector_axis:
            return ": vector axis" + (f", VLEN / {BITS_PER_COUNT // tile.count} lanes" if tile and tile.count else "")
        if not tile or axis != tile.axis:
            return ""
        kind = "segments" if tile.segments else "register tile"
        then = f", then {' and '.join(map(str, tile.heights[1:]))}" if tile.heights[1:] else ""
        return f": {kind} of {tile.heights[0]} rows{then}"
