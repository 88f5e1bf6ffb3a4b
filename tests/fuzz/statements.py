"""Stores, loops and branches, and so the whole kernel."""

from contextlib import contextmanager, nullcontext

from fuzz.addresses import Pointer, along
from fuzz.long_sums import LongSums
from fuzz.values import POINTWISE, WEIGHTS, Values, masked, replaced
from fuzz.writer import FLOATS, STORAGE_ONLY, Loop, Variable

# The types of the factors in memory, of a block's sum and of the total.
NARROW_SUMS = [
    ("int8", "int16", "int32"),
    ("uint8", "int16", "int32"),
    ("int16", "int32", "int64"),
    ("int8", "float16", "float32"),
]
NARROW_STEPS = ["{0} += {1} * {2}", "{0} += {1} * {2} + {2} * {3}", "{0} += {2} + {1}", "{0} -= {2} * {1}"]


def write_kernel(seed):
    writer = Statements(seed)
    if writer.chance(0.02):
        writer.long_sum()
    elif writer.chance(0.06):
        writer.merged_extremes()
    elif writer.chance(0.08):
        writer.row_wise()
    elif writer.chance(0.04):
        writer.narrow_sums()
    else:
        writer.program_body()
    writer.case.lines = writer.scopes[0].lines
    return writer.case


class Statements(Values, LongSums):
    def program_body(self):
        for _ in range(self.pick(0, 0, 1, 1, 1, 2, 3)):
            self.statement(3)
        if self.chance(0.15):
            self.sweep()
        else:
            self.store(4)

    def narrow_sums(self):
        """Sums each block of products in a narrow type and adds that to a wide total, as a quantised layer does."""
        stored, narrow, wide = self.pick(*NARROW_SUMS)
        shape = rows, columns = self.pick(1, 2, 4, 8), self.pick(4, 16, 64)
        block, blocks = self.pick(2, 8, 12, 32), self.between(1, 3)
        self.case.grid = (self.between(1, 3),)
        row = self.assign("i", f"tl.program_id(0) * {rows} + tl.arange(0, {rows})[:, None]")
        column = self.assign("j", f"tl.arange(0, {columns})[None, :]")
        small = " % 5" if narrow in FLOATS else ""

        def factor(offsets):
            return self.assign("v", f"(tl.load({self.buffer(stored)} + {offsets}){small}).to(tl.{narrow})")

        total = self.define(f"tl.zeros({shape}, tl.{wide})", wide, shape, prefix="c")
        with self.block(f"for start in range(0, {self.number(block * blocks)}, {block}):"):
            sums = self.assign("c", f"tl.zeros({shape}, tl.{narrow})")
            with self.block(f"for k in range({block}):"):
                left = factor(f"{row} * {block * blocks} + start + k")
                right = factor(f"(start + k) * {columns} + {column}")
                self.emit(self.pick(*NARROW_STEPS).format(sums, left, right, self.literal(narrow)))
            self.emit(f"{total} += {sums}.to(tl.{wide}){self.pick('', '', f' * {self.literal(wide)}')}")
        self.show(total)

    def merged_extremes(self):
        """A kernel so plain that its programs or its loop will be merged, but whose integers are near their limits."""
        length, count, in_loop = self.pick(4, 16, 64, 256), self.between(2, 20), self.chance(0.4)
        self.case.grid = (1,) if in_loop else (count,)
        start, lanes = "k0" if in_loop else f"tl.program_id(0) * {length}", f"tl.arange(0, {length})"
        header = f"for k0 in range(0, {self.number(count * length)}, {length}):"
        with self.block(header) if in_loop else nullcontext():
            index, stride = self.assign("i", f"{start} + {lanes}"), self.number(self.pick(1, 2, -3), 0.8)
            value = self.pick(self.ramp(start, length), self.ramp(start, length), index)
            mask = self.pick(None, self.wrapping_test(index, count * length), self.wrapping_test(lanes, length))
            offsets = self.pick(index, f"{start} * {stride} + {lanes} * {stride}")
            self.emit(f"tl.store({self.buffer('int64', alias=False)} + {offsets}, {value}{masked(mask)})")

    def row_wise(self):
        """Straight code that reduces or scans a tile along one axis and stores the outcome, so rows may be blocked."""
        dtype, shape = self.pick(*self.dtypes), ()
        for _ in range(self.pick(2, 2, 3)):
            shape = (self.length(shape), *shape)
        axis = self.between(0, len(shape) - 1)
        self.weights = {name: WEIGHTS[name] for name in [*POINTWISE, "broadcast"]}
        pointer, mask = self.access(dtype, shape, distinct=True)
        tile = self.define(f"tl.load({pointer}{masked(mask)})", dtype, shape)
        for _ in range(self.between(1, 3)):
            self.fuel = self.between(0, 3)
            if self.chance(0.2):
                tile = self.define(f"tl.cumsum({tile}, {axis}).to(tl.{dtype})", dtype, shape)
                continue
            reduced = f"{self.reduced(tile, axis, True, 0)}.to(tl.{dtype})"
            summary = self.define(reduced, dtype, replaced(shape, axis, 1))
            tile = self.define(f"{tile} - {summary} + {self.value(dtype, shape, 2)}", dtype, shape)
            if self.chance(0.3):
                self.show(self.pick(summary, tile))
        if self.chance(0.5):
            self.show(tile)
            return
        if self.chance(0.6):  # otherwise it goes back where it came from
            pointer, mask = self.access(dtype, shape, distinct=True)
        self.emit(f"tl.store({pointer}, {tile}{masked(mask)})")

    def statement(self, depth):
        kind = self.pick("store", "store", "store", "update", "hazard", "hazard", "atomic", "loop", "branch", "return")
        nests = len(self.scopes) < 3 and depth > 0
        dtype, shape = self.dtype(), self.shape()
        if kind == "hazard" and dtype != "int1":
            self.hazard(dtype, shape, depth)
        elif kind == "update" and dtype != "int1":
            pointer, mask = self.access(dtype, shape, distinct=True)
            old = self.define(f"tl.load({pointer}{masked(mask)})", dtype, shape)
            self.emit(f"tl.store({pointer}, {old} + {self.value(dtype, shape, depth)}{masked(mask)})")
        elif kind == "atomic" and (text := self.make_atomic(dtype, shape, depth, collide=True)):
            self.emit(text)
        elif kind == "loop" and nests:
            with self.loop(shape, dtype):
                self.statement(depth - 1)
        elif kind == "branch" and nests:
            for header in [f"if {self.condition()}:", "else:"][: self.between(1, 2)]:
                with self.block(header):
                    self.statement(depth - 1)
        elif kind == "return" and len(self.scopes) == 1 and len(self.case.grid) + self.case.grid[0] > 2:
            with self.block(f"if {self.program()[0]} == {self.number(1)}:"):
                self.emit("return")
        else:
            self.store(depth)

    def store(self, depth):
        dtype, shape = self.pick(*STORAGE_ONLY) if self.chance(0.02) else self.dtype(), self.shape()
        self.fuel += 1
        value = self.value(dtype, shape, depth)
        if not self.pointwise and self.chance(0.3):
            self.show(value)
        else:
            pointer, mask = self.access(dtype, shape, distinct=True)
            self.emit(f"tl.store({pointer}, {value}{masked(mask)})")

    def show(self, value):
        """Store every lane of every program where nothing else will overwrite it."""
        terms, stride = [], 1
        for axis, length in reversed(list(enumerate(value.shape))):
            terms.append(f"{along(f'tl.arange(0, {length})', axis, len(value.shape))} * {stride}")
            stride *= length
        for axis, count in enumerate(self.case.grid):
            terms.append(f"tl.program_id({axis}) * {stride}")
            stride *= count
        self.emit(f"tl.store({self.buffer(value.dtype, alias=False)} + {' + '.join(terms[::-1])}, {value})")

    def hazard(self, dtype, shape, depth):
        """Read some memory, write over it, perhaps read or write it again, and only then use what was read."""

        def place(alias):
            layout = self.layout(shape, distinct=True)
            shift = self.pick("", "", "", " + 1", " - 1", f" + {self.uniform()}")
            return f"{self.buffer(dtype, alias)} + {layout.offsets}{shift}", masked(layout.mask)

        pointer, mask = place(alias=None)
        values = [self.define(f"tl.load({pointer}{mask})", dtype, shape)]
        for action in self.pick("w", "w", "w", "wr", "ww", "rw", "wrw"):
            pointer, mask = place(alias=True)
            if action == "r":
                values.append(self.define(f"tl.load({pointer}{mask})", dtype, shape))
            else:
                self.emit(f"tl.store({pointer}, {self.pick(*values)} + {self.pick(1, 2, *values)}{mask})")
        if self.chance(0.7):
            text = " - ".join(map(str, [*values, self.value(dtype, shape, depth - 2)]))
            self.show(self.define(text, dtype, shape))

    def sweep(self):
        """A loop that slides a tile along one axis, to store it or to add it up. Its turns may be merged."""
        dtype, shape = self.pick(*self.dtypes), self.shape() or (self.length(),)
        axis = self.between(0, len(shape) - 1)
        kept = replaced(shape, axis)
        self.weights, self.fuel = {name: WEIGHTS[name] for name in [*POINTWISE, "broadcast"]}, self.between(0, 4)
        totals = self.variables(dtype, kept, 0)[:1] if self.chance(0.6) else []
        with self.loop(shape, dtype, step=shape[axis]):
            self.scopes[-1].sweeps = True
            for action in self.pick("t", "t", "st", "ts", "tt") if totals else self.pick("s", "s", "ss"):
                value = self.value(dtype, shape, 3)
                if action == "s":
                    pointer, mask = self.access(dtype, shape, distinct=True)
                    self.emit(f"tl.store({pointer}, {value}{masked(mask)})")
                else:
                    form = self.pick(
                        "{0} + tl.sum({1}, {2})", "{0} + tl.sum({1}, {2})", "tl.maximum({0}, tl.max({1}, {2}))"
                    )
                    self.emit(f"{totals[0]} = ({form.format(totals[0], value, axis)}).to(tl.{dtype})")
        for total in totals:
            self.show(total)

    @contextmanager
    def loop(self, shape, dtype, step=None):
        step = step or self.pick(1, 1, self.length(shape), self.length(shape), self.pick(*shape, 2))
        turns = self.pick(0, 1) if self.odd() else self.between(2, 5 if len(self.scopes) == 1 else 3)
        span = max(turns * step - self.between(0, step - 1), 0)
        counter, stop = self.name("k"), self.number(span, 0.7)
        if self.odd():
            stop, span = f"({stop} + {self.uniform()} % 3)", span + 2
        kind = self.pick("while", "while", "down", "late") if self.chance(0.15 + self.oddness) else "up"
        start = f"{self.uniform()} % 3" if kind == "late" else 0
        header = f"for {counter} in range({start}, {stop}, {self.number(step, 0.15)}):"
        first_lines = []
        if kind == "down":
            header = f"for {counter} in range({stop} - 1, -1, {self.number(-step)}):"
        elif kind == "up" and self.daring():
            header, first_line = self.loop_near_a_limit(counter, step, span)
            first_lines.append(first_line)
        elif kind == "while":
            self.emit(f"{counter} = 0")
            header = f"while {counter} < {stop}:"
        swapped = self.chance(0.1) and [self.assign("q", self.buffer(dtype)) for _ in range(2)]
        for name in swapped or []:
            self.remember(Pointer(name, dtype))
        with self.block(header, Loop(counter, step, stop, max(span, 1))):
            self.scopes[-1].lines += first_lines
            yield
            if swapped:
                self.scopes[-1].last_lines.append("{0}, {1} = {1}, {0}".format(*swapped))
            if kind == "while":
                self.scopes[-1].last_lines.append(f"{counter} += {step}")

    def loop_near_a_limit(self, counter, step, span):
        """A loop that ends just short of where its type wraps, and the line that gives `counter` its usual values."""
        dtype, direction = self.pick("int32", "int32", "int64"), self.pick(1, 1, -1)
        stop = direction * (2 ** (int(dtype[3:]) - 1) - 1 - self.between(0, step))
        start, shifted = self.assign("k", self.typed(stop - direction * span, dtype)), self.name("k")
        header = f"for {shifted} in range({start}, {self.typed(stop, dtype)}, {self.number(direction * step, 0.3)}):"
        return header, f"{counter} = (({shifted} - {start}) * {direction}).to(tl.int32)"

    def variables(self, dtype, shape, depth):
        """Variables for a loop or a branch to change. The first has the type asked for."""
        types = [(dtype, shape)]
        while self.chance(0.35):
            types.append(self.pick((dtype, shape), (dtype, shape), (dtype, shape[:-1]), (self.dtype(), self.shape())))
        starts = [
            f"tl.full({shape}, {self.pick(0, 0, 1)}, tl.{dtype})"
            if self.chance(0.6)
            else self.value(dtype, shape, depth)
            for dtype, shape in types
        ]
        return [self.define(start, *type_, prefix="c") for start, type_ in zip(starts, types, strict=True)]

    def next_value(self, variable, depth):
        dtype, shape = variable.dtype, variable.shape
        if "dot" in self.weights and self.chance(0.7):
            scaled = self.chance(0.15) and dtype != "int1" and f"({variable} * {self.value(dtype, shape[:0], 0)})"
            if self.chance(0.5) and (text := self.make_dot(dtype, shape, depth, scaled or variable)):
                return text
            if text := self.make_dot(dtype, shape, depth):
                return f"{variable} + {text}"
        if self.chance(0.2):  # swaps, and updates that read other lanes
            alike = self.recall(Variable, lambda v: (v.dtype, v.shape) == (dtype, shape))
            if dtype == "int1" or not shape or self.chance(0.5):
                return alike.name
            axis = self.between(0, len(shape) - 1)
            square = len(shape) == 2 and shape[0] == shape[1]
            moved = f"tl.trans({alike})" if square else f"tl.max({alike}, {axis}, keep_dims=True).to(tl.{dtype})"
            return f"{moved} - {self.value(dtype, shape, depth)}"
        forms = ["{0} + {1}"] * 4 + ["{1} - {0}", "{1}", f"tl.maximum({{0}}, {{1}}).to(tl.{dtype})"]
        form = self.pick("{0} ^ {1}", "{0} | {1}") if dtype == "int1" else self.pick(*forms)
        if self.chance(0.15):
            form = f"tl.where({self.mask(shape, self.coordinates(shape))}, {form}, {{0}})"
        return form.format(variable, self.value(dtype, shape, depth))

    def change(self, variables, depth):
        if self.chance(0.2):
            self.statement(depth - 1)
        news = [self.define(self.next_value(v, depth), v.dtype, v.shape) for v in variables]
        self.emit(f"{', '.join(map(str, variables))} = {', '.join(map(str, news))}")
        if self.chance(0.1):
            self.store(0)

    def make_loop(self, dtype, shape, depth):
        if len(self.scopes) > 2:
            return None
        variables = self.variables(dtype, shape, depth)
        with self.loop(shape, dtype):
            self.change(variables, depth)
        return variables[0].name

    def make_branch(self, dtype, shape, depth):
        if len(self.scopes) > 3:
            return None
        variables = self.variables(dtype, shape, depth)
        for header in [f"if {self.condition()}:", "else:"][: self.between(1, 2)]:
            with self.block(header):
                self.change(variables, depth)
        return variables[0].name

    def make_chain(self, dtype, shape, depth):
        """Branches in a row, each of which may change what the one before it left."""
        if len(self.scopes) > 2:
            return None
        variables = self.variables(dtype, shape, 0)
        for _ in range(self.between(3, 8)):
            for header in [f"if {self.condition()}:", "else:"][: self.pick(1, 1, 2)]:
                with self.block(header):
                    news = [self.define(self.next_value(v, 0), v.dtype, v.shape) for v in variables]
                    self.emit(f"{', '.join(map(str, variables))} = {', '.join(map(str, news))}")
        return variables[0].name
