"""The sizes of a random matrix product, and how its programs find their tiles."""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from fuzz.case import Memory
from fuzz.writer import Writer

MOST_STEPS = 400  # iterations of the K loop in a whole launch, which is what the interpreter's time follows


@dataclass(eq=False)
class Axis:
    """M, N or K. Its strings are expressions of the kernel."""

    name: str
    size: int
    block: int
    scalar: bool = False  # A program takes one index at a time, and its tiles lack this axis.
    step: int = 0  # from one tile's origin to the next, which is normally the block
    shift: int = 0  # the first tile's origin
    limit: str = ""  # the size
    origin: str = ""  # the first index of the present tile
    index: str = ""  # all the indices of the present tile

    @property
    def tiles(self):
        return math.ceil(self.size / (self.step or self.block))

    @property
    def fits(self):
        """Whether the tiles cover the axis exactly, so that an author could leave out its mask."""
        return self.size % self.block == 0 and self.step == self.block and not self.shift

    def from_origin(self, origin):
        return origin if self.scalar else f"({origin} + tl.arange(0, {self.block}))"


@dataclass(frozen=True)
class Factor:
    """One of the things that the programs are numbered by."""

    name: str
    count: int
    text: str  # the count, as the kernel gets it


class ProductGrids(Writer):
    """A product draws one more habit: how often it does something that makes it wrong or delicate to join tiles."""

    def __init__(self, seed):
        super().__init__(seed)
        self.delicacy = self.pick(0, 0, 0.03, 0.06, 0.12, 0.25)
        self.wide_indices = self.chance(0.15)
        self.powers_of_two = self.chance(0.85)
        self.coordinates = {}  # the name of a factor: this program's position in it
        self.collides = False  # whether several programs may store to one element

    def delicate(self):
        return self.chance(self.delicacy)

    def size(self, value):
        """Return a size or a stride as a constant, an argument or a load."""
        if self.chance(self.from_memory / 2):
            return self.assign("size", f"tl.load({self.pointer(Memory('int32', value, 1))})")
        return self.number(value, 0.8)

    def pointer(self, memory):
        self.case.memories.append(memory)
        self.case.pointers[name := self.name("p")] = len(self.case.memories) - 1, 0
        return name

    def program_scalar(self):
        """Return a small integer that differs between programs."""
        choices = [*self.coordinates.values(), *(f"tl.program_id({axis})" for axis in range(len(self.case.grid)))]
        return f"({self.pick(*choices)} % 3)"

    def choose_sizes(self, scalar_axes, has_k_loop):
        is_large = self.chance(0.3)  # It then needs several cache blocks on the machine with small caches.
        self.m, self.n, self.k = axes = [self._axis(name, name in scalar_axes, is_large) for name in "mnk"]
        if self.chance(0.04):
            self.k.size = 0
        self.batch = 1 if is_large else self.pick(1, 1, 1, 2, 3)
        self.splits = self.pick(2, 3, 4) if has_k_loop and self.chance(0.15) else 1
        if not has_k_loop:
            self.k.block = 1 << max(self.k.size - 1, 0).bit_length()
        while self.batch * math.prod(max(axis.tiles, 1) for axis in axes) > MOST_STEPS:
            finest = max(axes, key=lambda axis: axis.tiles)
            if finest.scalar:
                finest.size //= 2
            else:
                finest.block *= 2
        for axis in axes:
            axis.step, axis.limit = axis.block, self.size(axis.size)
            if self.delicate():
                axis.shift = self.pick(1, 3, -1, -2, -axis.block, -axis.block - 1, axis.block // 2)
            if self.delicate():  # The tiles overlap, or have gaps between them.
                axis.step = max(self.pick(axis.block - 1, axis.block // 2, axis.block + 1, 2 * axis.block), 1)
                self.collides |= axis.step < axis.block

    def _axis(self, name, scalar, is_large):
        blocks = [1, 2, 4, 8, 8, 16, 16, 16, 32, 32, 64, 128] + ([] if self.powers_of_two else [3, 5, 6, 12, 24, 48])
        block = 1 if scalar else self.pick(*blocks)
        ragged = self.between(60, 150) if is_large else self.between(2, min(4 * block + 8, 70))
        whole_blocks = max(ragged // block, 1) * block
        few = self.pick(1, 1, 2, 3, 5)
        return Axis(name, self.pick(ragged, ragged, ragged, ragged, whole_blocks, whole_blocks, few), block, scalar)

    @contextmanager
    def each_tile(self):
        """Choose the grid. What is written inside runs for each tile, with the origins and indices of M and N set."""
        groups = self._grid_axes()
        grid = [math.prod(factor.count for factor in group) for group in groups]
        positions = [f"tl.program_id({axis})" for axis in range(len(groups))]
        with ExitStack() as blocks:
            is_persistent = self.chance(0.2)
            if is_persistent:
                grid[0] = self.between(1, 5)
                positions[0] = blocks.enter_context(self._persistent_loop(groups[0], grid[0]))
            # The grid may cover only a part of the output, or have more programs than there are tiles.
            grid = [max(length + self.pick(-2, -1, -1, 1), 1) if self.delicate() else length for length in grid]
            self.case.grid = tuple(grid)
            for position, group in zip(positions, groups, strict=True):
                self._decode(position, group)
            for axis in (self.m, self.n):
                self._place_tile(axis)
            if skipped := self._skipped_tiles():
                if is_persistent or self.chance(0.4):
                    blocks.enter_context(self.block(f"if not ({skipped}):"))
                else:
                    with self.block(f"if {skipped}:"):
                        self.emit("return")
            yield

    def _tile_count(self, axis):
        return self.pick(f"tl.cdiv({axis.limit}, {axis.step})", f"(({axis.limit} + {axis.step - 1}) // {axis.step})")

    def _grid_axes(self):
        """Return the factors that each axis of the grid holds, the fastest first."""
        down, across = (Factor(axis.name, axis.tiles, self._tile_count(axis)) for axis in (self.m, self.n))
        if self.chance(0.25):
            factors = [Factor("grouped", down.count * across.count, f"({down.text} * {across.text})")]
        else:
            factors = [factor for factor in (down, across) if factor.count > 1 or self.chance(0.7)] or [down]
        copies = 2 if self.delicate() else 1  # programs that have the same tile
        self.collides |= copies > 1
        for name, count in [("batch", self.batch), ("split", self.splits), ("copy", copies)]:
            if count > 1:
                factors.append(Factor(name, count, self.number(count)))
        self.random.shuffle(factors)
        groups = []
        for factor in factors:
            if len(groups) == 3 or (groups and self.chance(0.3)):
                groups[-1].append(factor)
            else:
                groups.append([factor])
        return groups

    @contextmanager
    def _persistent_loop(self, factors, programs):
        total, counter = self.assign("total", " * ".join(factor.text for factor in factors)), self.name("work")
        step, form = self.pick("tl.num_programs(0)", programs), self.pick("for", "for", "while", "chunks")
        if form == "while":
            self.emit(f"{counter} = tl.program_id(0)")
            header = f"while {counter} < {total}:"
        elif form == "for":
            header = f"for {counter} in range(tl.program_id(0), {total}, {step}):"
        else:
            chunk = self.assign("chunk", f"tl.cdiv({total}, {step})")
            first = f"tl.program_id(0) * {chunk}"
            header = f"for {counter} in range({first}, tl.minimum({first} + {chunk}, {total})):"
        with self.block(header):
            if form == "while":
                self.scopes[-1].last_lines.append(f"{counter} += {step}")
            yield counter

    def _decode(self, position, factors):
        """Split a position on one axis of the grid into the coordinates that were folded into it."""
        for factor in factors:
            is_slowest = factor is factors[-1]
            coordinate = self.assign(factor.name + "_at", position if is_slowest else f"{position} % {factor.text}")
            position = f"{position} // {factor.text}"
            if factor.name == "grouped":
                self._decode_grouped(coordinate)
            else:
                self.coordinates[factor.name] = coordinate

    def _decode_grouped(self, tile):
        slow, fast = self.pick((self.m, self.n), (self.m, self.n), (self.n, self.m))
        group = self.pick(1, 2, 3, 4, 8)
        per_band = self.assign("per_band", f"{group} * {self._tile_count(fast)}")
        first = self.assign("first", f"{tile} // {per_band} * {group}")
        height = self.assign("height", f"tl.minimum({self._tile_count(slow)} - {first}, {group})")
        within = self.pick(tile, f"{tile} % {per_band}")
        self.coordinates[slow.name] = self.assign(slow.name + "_at", f"{first} + {within} % {height}")
        self.coordinates[fast.name] = self.assign(fast.name + "_at", f"{tile} % {per_band} // {height}")

    def _place_tile(self, axis):
        tile = self.coordinates.get(axis.name, "0")
        if self.odd():
            tile = f"({self._tile_count(axis)} - 1 - {tile})"
        if self.delicate():  # Some tiles are taken several times, and others never.
            table = self.pointer(Memory("int32", 0, axis.tiles))
            tile = self.pick(f"({tile} // 2)", f"({tile} % 2)", f"tl.load({table} + {tile})")
            self.collides = True
        if self.wide_indices:
            tile = f"tl.cast({tile}, tl.int64)"
        shift = f" + {self.number(axis.shift)}" if axis.shift else ""
        axis.origin = self.assign(axis.name + "_origin", f"{tile} * {axis.step}{shift}")
        axis.index = self.assign(axis.name + "_index", axis.from_origin(axis.origin))

    def _skipped_tiles(self):
        """Return the condition under which a program leaves its tile alone, or None."""
        m, n = self.m, self.n
        if self.delicate():
            above_diagonal, chequered = f"{n.origin} > {m.origin}", f"({m.origin} + {n.origin}) // {m.step} % 2 == 1"
            return self.pick(above_diagonal, chequered, f"{self.program_scalar()} == 1")
        return f"({m.origin} >= {m.limit}) | ({n.origin} >= {n.limit})" if self.chance(0.1) else None
