"""Indices, masks and pointers."""

import math
from dataclasses import dataclass

from fuzz.extremes import Extremes


@dataclass(frozen=True)
class Coordinate:
    """A tile of consecutive indices, such as `program_id(0) * 16 + arange(0, 16)`."""

    name: str
    length: int
    span: int  # it stays below this
    bound: str  # what a kernel would mask it by


@dataclass(frozen=True)
class Layout:
    """Offsets and a mask. Accesses that share one are the likeliest to be fused."""

    offsets: str
    mask: str | None
    shape: tuple
    distinct: bool  # whether the offsets are meant to differ from one another


@dataclass(frozen=True)
class Pointer:
    name: str
    dtype: str
    layout: Layout | None = None  # None for a scalar that stands in for a parameter


def along(text, axis, rank):
    return text if rank == 1 else f"{text}[{', '.join(':' if k == axis else 'None' for k in range(rank))}]"


class Addresses(Extremes):
    def program(self):
        """A scalar that tells programs apart, and how many values it takes."""
        axis = self.between(0, len(self.case.grid) - 1)
        text, count = f"tl.program_id({axis})", self.case.grid[axis]
        if self.odd():
            text = self.pick(f"({text} // 2)", f"({text} % 2)", f"(tl.num_programs({axis}) - 1 - {text})")
        return text, count

    def uniform(self):
        """A small scalar integer."""
        loops = [scope.loop.counter for scope in self.scopes if scope.loop]
        if self.chance(self.oddness / 2):
            return f"({self.value('int32', (), 1)} & 3)"
        if self.chance(self.extremity / 4):
            return self.detour("tl.program_id(0)", 8)
        if self.chance(self.from_memory / 2):
            return self.loaded(self.between(0, 4), "int32")
        return self.pick(*loops, *loops, self.program()[0], f"tl.cast({self.parameter(self.between(0, 4))}, tl.int32)")

    def condition(self):
        """More often true than not, or little would be left to compare."""
        relation, number = self.pick(("<", 2), ("<", 4), (">", 0), ("!=", 1), ("!=", 2), ("% 2 ==", 0), ("==", 0))
        return f"({self.uniform()} {relation} {self.number(number)})"

    def bound(self, span, length):
        whole = span - self.pick(0, min(1, length - 1), self.between(0, length - 1), self.between(0, length // 2))
        unusual = self.pick(0, 1, -2, span + 3, self.between(0, span), self.between(0, span))
        return self.number(unusual if self.chance(self.oddness / 2) else whole, 0.8)

    def coordinate(self, length, unlike=()):
        loop = self.scopes[-1].loop
        earlier = self.recall(Coordinate, lambda c: c.length == length and c not in unlike)
        if earlier and self.chance(0.5 if loop and not self.scopes[-1].sweeps else 0.85):
            return earlier
        text, span, bound = f"tl.arange(0, {length})", length, None
        if self.chance(self.wide_indices / 2):
            text += ".to(tl.int64)"
        if loop and loop.step == length and self.chance(0.9):
            text, span, bound = f"{loop.counter} + {text}", loop.span + length, loop.stop
        elif loop and abs(loop.step) == 1 and self.chance(0.5):
            text, span = f"{loop.counter} * {length} + {text}", loop.span * length
        elif self.chance(0.95 if self.pointwise else 0.5):
            program, count = self.program()
            wide = ".to(tl.int64)" if self.chance(self.wide_indices) else ""
            text, span = f"{program}{wide} * {length} + {text}", count * length
        elif self.odd():
            text, span = self.pick(f"{self.uniform()} + {text}", f"tl.arange(3, {length + 3})"), length + 4
        return self.remember(Coordinate(self.assign("i", text), length, span, bound or self.bound(span, length)))

    def coordinates(self, shape):
        chosen = []
        for length in shape:
            chosen.append(self.coordinate(length, unlike=chosen if self.chance(0.8) else ()))
        return chosen

    def test_of_axis(self, coordinate, index):
        n, small = coordinate.bound, self.between(1, 4)
        if self.daring():
            return self.wrapping_test(index, coordinate.span)
        if not self.odd():
            return f"({index} < {n})"
        inside = self.between(0, coordinate.span - 1)
        return self.pick(
            lambda: f"({n} > {index})",
            lambda: f"({index} <= {n} - {small})",
            lambda: f"({index} >= {self.number(inside)})",
            lambda: f"({index} - {self.number(small)} >= 0) & ({index} - {small} < {n})",
            lambda: f"({index} * {self.number(self.pick(2, 3, -1, -2, 0))} + {self.number(small)} < {n})",
            lambda: f"({n} - {index} * {small} > {self.uniform()})",
            lambda: f"({index} {self.pick('==', '!=')} {self.number(inside)})",
            lambda: f"({index} % {self.number(small + 1)} {self.pick('==', '<', '!=')} 1)",
            lambda: f"({index} // {self.number(small + 1)} < {self.number(inside // 2)})",
            lambda: f"(({index} - {self.number(small)}).to(tl.uint32) < tl.cast({self.parameter(inside)}, tl.uint32))",
            lambda: f"({index}.to(tl.{self.pick('int8', 'uint8', 'int16', 'int64')}) < {small * 9})",
            lambda: f"({index} < tl.minimum({n}, {self.uniform()} * {small}))",
        )()

    def mask(self, shape, coordinates, offsets=None):
        """The name of a mask that broadcasts to `shape`."""
        indices = [along(c.name, axis, len(shape)) for axis, c in enumerate(coordinates)]
        tests = [self.test_of_axis(c, i) for c, i in zip(coordinates, indices, strict=True) if self.chance(0.8)]
        while self.odd() or not tests:
            if indices and not self.chance(0.2 + self.oddness + bool(tests)):
                tests.append(self.test_of_axis(coordinates[-1], indices[-1]))
                continue
            kind = self.pick("uniform", "data", "diagonal", "diagonal", "flat")
            if kind == "diagonal" and len(indices) > 1:
                first, second = self.random.sample(indices, 2)
                relation = self.pick("<", "<=", ">=", "==", f"+ {self.number(self.between(-3, 9))} >", "* 2 >", "< 9 -")
                tests.append(f"({first} {relation} {second})")
            elif kind == "flat" and offsets:
                tests.append(f"({offsets} < {self.number(self.between(0, self.room // 8), 0.8)})")
            else:
                tests.append(self.value("int1", shape, 1).name if kind == "data" else self.condition())
        self.random.shuffle(tests)
        text = tests[0]
        for test in tests[1:]:
            text = f"({text} | ({test}))" if self.chance(self.oddness / 2) else f"{text} & {test}"
        return self.assign("mask", f"~({text})" if self.chance(self.oddness / 4) else text)

    def bend(self, coordinate, index, shape, distinct):
        """An index that is no longer a plain run, and the span that it then needs."""
        span, length = coordinate.span, coordinate.length
        run = self.pick(2, 3, 4, 5, 8, 16, 24, 64)
        divisor, lag, pitch = self.number(run, 0.3), self.number(self.between(1, 5)), run + self.pick(0, 0, 1, 5)
        choices = [
            lambda: (f"({index} // {divisor} * {self.number(pitch)} + {index} % {divisor})", (span // run + 1) * pitch),
            lambda: (f"({index} % {divisor} * {self.number(span // run + 1)} + {index} // {divisor})", span + run),
            lambda: (f"({index} // {run * 2} * {run * 2} + {index} // 2 % {run} + {index} % 2 * {run})", span + 128),
            lambda: (f"(({index} + {lag}) % {self.number(length + self.pick(0, 0, 3))})", length + 3),
            lambda: (f"({coordinate.bound} - 1 - {index})", span),
            lambda: (f"({index} - {lag})", span),
            lambda: (f"({index} ^ {self.between(1, 3)})", span + 4),
            lambda: (f"({index} * 2 + ({self.value('int32', shape, 1)} & 1))", span * 2),
        ]  # fmt: skip
        if not distinct:
            choices += [
                lambda: (f"({index} % {divisor})", run),
                lambda: (f"({index} % {self.number(self.between(1, span + 2), 0.9)})", span),
                lambda: (f"({index} {self.pick(f'// {divisor}', '>> 2', '& 7')})", span),
                lambda: (f"(({index} - {lag}) {self.pick('%', '//')} {divisor})", span),
                lambda: (f"(({index} - {lag}).to(tl.{self.pick('uint8', 'int8')}).to(tl.int32))", 16),
                lambda: (f"tl.{self.pick('minimum', 'maximum')}({index}, {coordinate.bound} - 1)", span),
                lambda: (f"({index} * 0 + ({self.value('int32', shape, 1)} & 15))", 16),
                lambda: (f"({index} * {self.number(0)})", 1),
            ]
        return self.pick(*choices)()

    def layout(self, shape, distinct):
        earlier = self.recall(Layout, lambda layout: layout.shape == shape and layout.distinct >= distinct)
        if earlier and self.chance(0.4 if self.scopes[-1].loop else 0.6):
            return earlier
        coordinates = self.coordinates(shape)
        axes = list(reversed(range(len(shape))))
        if self.chance(0.25):
            self.random.shuffle(axes)
        if shape and self.chance(0.4 - self.oddness) and math.prod(c.span for c in coordinates) < 4 * self.room:
            return self.dense_layout(shape, coordinates, axes)
        terms, stride, all_distinct = [], self.pick(2, 3, 4, -1) if self.odd() else 1, True
        for axis in axes:
            coordinate = coordinates[axis]
            index, span = along(coordinate.name, axis, len(shape)), coordinate.span
            if self.odd():
                index, span = self.bend(coordinate, index, shape, distinct)
                all_distinct &= distinct
            elif span * abs(stride) > 4 * self.room:
                span = coordinate.length  # programs will overlap, but memory stays small
            if self.chance(self.extremity / 2):
                index, span = self.detour(index, span), span + 3
            if self.chance(self.wide_indices / 2):
                index += ".to(tl.int64)"
            terms.insert(0, index if stride == 1 and self.chance(0.8) else f"{index} * {self.number(stride)}")
            stride *= (span + self.pick(0, 0, 0, 1, 3)) * (-1 if self.chance(self.oddness / 3) else 1)
        if not shape or self.chance(0.3):
            step = stride if abs(stride) <= self.room and not self.odd() else self.pick(1, -1, 2)
            terms.insert(0, f"{self.uniform()} * {self.number(step)}")
        offsets = self.assign("at", " + ".join(terms))
        mask = self.mask(shape, coordinates, offsets) if self.chance(0.7 if shape else 0.2) else None
        return self.remember(Layout(offsets, mask, shape, all_distinct))

    def dense_layout(self, shape, coordinates, axes):
        """A tensor without gaps, as most real kernels have: the bounds in the mask are also the strides."""
        terms, tests, stride = [], [], ""
        for axis in axes:
            index, bound = along(coordinates[axis].name, axis, len(shape)), coordinates[axis].bound
            terms.insert(0, index + stride)
            tests.insert(0, f"({index} < {bound})")
            stride += f" * {bound}"
        if self.chance(0.3):
            terms.insert(0, self.uniform() + stride)
        return self.remember(
            Layout(self.assign("at", " + ".join(terms)), self.assign("mask", " & ".join(tests)), shape, True)
        )

    def base(self, dtype):
        if self.chance(0.5) and (earlier := self.recall(Pointer, lambda p: p.dtype == dtype and not p.layout)):
            return earlier.name
        if self.chance(self.oddness / 4):
            return f"tl.where({self.condition()}, {self.buffer(dtype)}, {self.buffer(dtype)})"
        return self.buffer(dtype)

    def access(self, dtype, shape, distinct):
        """A tile of pointers and its mask, which may be None."""

        def fits(p):
            return p.dtype == dtype and p.layout and p.layout.shape == shape and p.layout.distinct >= distinct

        if self.chance(self.aliasing / 2) and (earlier := self.recall(Pointer, fits)):
            return earlier.name, earlier.layout.mask
        if self.scopes[-1].loop and self.chance(0.4):
            return self.advancing_access(dtype, shape, distinct)
        layout = self.layout(shape, distinct)
        pointer = self.remember(Pointer(self.assign("q", f"{self.base(dtype)} + {layout.offsets}"), dtype, layout))
        return pointer.name, self.mask(shape, self.coordinates(shape)) if self.chance(self.oddness / 2) else layout.mask

    def advancing_access(self, dtype, shape, distinct):
        """Pointers that are made before the loop and carried through it."""
        scope = self.scopes[-1]
        with self.before_block():
            layout = self.layout(shape, distinct)
            pointer = self.remember(Pointer(self.assign("q", f"{self.base(dtype)} + {layout.offsets}"), dtype, layout))
        step = self.number(scope.loop.step if scope.sweeps else self.pick(*shape, *shape, 1, -1, 40, 0))
        if self.odd():
            step = self.pick(self.uniform(), along(f"tl.arange(0, {shape[0]})", 0, len(shape)) if shape else step)
        scope.last_lines.append(f"{pointer.name} += {step}")
        if scope.loop.step not in shape or self.chance(0.3):
            return pointer.name, layout.mask
        index = along(f"tl.arange(0, {scope.loop.step})", shape.index(scope.loop.step), len(shape))
        left = f"({index} < {scope.loop.stop} - {scope.loop.counter})"
        return pointer.name, self.assign("mask", f"{layout.mask} & {left}" if layout.mask else left)
