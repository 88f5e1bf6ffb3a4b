"""The state of a kernel being written: scopes, names, parameters and shapes."""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

from fuzz.case import Case, Memory
from tritonrv.compiler.options import OPTIMISATIONS

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
STORAGE_ONLY = ["float8e5", "float8e4nv"]


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    shape: tuple

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Loop:
    counter: str
    step: int
    stop: str
    span: int  # the counter stays below this


@dataclass
class Scope:
    loop: Loop | None = None
    sweeps: bool = False  # its accesses should move with the loop
    lines: list = field(default_factory=list)
    last_lines: list = field(default_factory=list)  # pointer updates, which close a loop's body
    known: list = field(default_factory=list)  # variables, coordinates, layouts and pointers


class Writer:
    """Each kernel draws its own habits, so that some are plain enough for the fast paths and some are not."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        grid = rng.choice([(1,), (1,), (2,), (3,), (5,), (9,), (2, 3), (3, 2), (1, 4), (2, 2, 2)])
        self.case = Case(seed, grid, fusion=rng.random() < 0.9)
        self.scopes = [Scope()]
        self.count = 0
        self.oddness = rng.choice([0.02, 0.05, 0.1, 0.2, 0.35])
        self.aliasing = rng.choice([0, 0, 0.4, 0.9])
        self.wide_indices = rng.choice([0, 0, 0.5, 1])
        self.extremity = rng.choice([0, 0, 0, 0.1, 0.3, 0.6])  # how often integers come near their limits
        self.from_memory = rng.choice([0, 0, 0, 0.3, 1])  # how often a size or a stride is loaded, not passed
        if rng.random() < 0.3:
            self.case.disabled = sorted(rng.sample(OPTIMISATIONS, rng.choice([1, 1, 2, 4, 8])))
        self.room = rng.choice([64, 512, 2048, 4096])
        self.powers_of_two = rng.random() < 0.6
        lengths = [1, 2, 4, 4, 8, 8, 16, 16, 32, 32, 64, 128, 512, 2048]
        if not self.powers_of_two:
            lengths += [3, 3, 5, 6, 7, 9, 12, 17, 24, 33, 65, 100, 257, 1100]
        self.lengths = rng.sample([n for n in lengths if n <= self.room], 3)
        if max(self.lengths) < 64 and rng.random() < 0.5:  # a tile of one strip hides most mistakes of order
            self.lengths[0] = rng.choice([n for n in lengths if 64 <= n <= self.room])
        self.pointwise = rng.random() < 0.12  # one 1-D shape and no reductions, so that programs may merge
        if self.pointwise:
            self.case.grid = rng.choice([(2,), (7,), (37,), (5, 2)])
        self.dtypes = [rng.choice(["float32", "int32"]), *rng.sample(INTEGERS + FLOATS * 2, rng.randint(0, 2))]

    def chance(self, probability):
        return self.random.random() < probability

    def odd(self):
        return self.chance(self.oddness)

    def pick(self, *choices):
        return self.random.choice(choices)

    def between(self, low, high):
        return self.random.randint(low, max(low, high))

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def emit(self, line):
        self.scopes[-1].lines.append(line)

    def remember(self, thing):
        self.scopes[-1].known.append(thing)
        return thing

    def recall(self, kind, wanted=lambda thing: True):
        """Something in scope, or None."""
        scopes = self.scopes[-1:] if self.scopes[-1].sweeps and not self.odd() else self.scopes
        found = [thing for scope in scopes for thing in scope.known if type(thing) is kind and wanted(thing)]
        return self.pick(*found) if found else None

    def assign(self, prefix, text):
        name = self.name(prefix)
        self.emit(f"{name} = {text}")
        return name

    def define(self, text, dtype, shape, prefix="v"):
        name = self.assign(prefix, text)
        self.case.types[name] = dtype, shape
        return self.remember(Variable(name, dtype, shape))

    @contextmanager
    def block(self, header, loop=None):
        self.scopes.append(scope := Scope(loop))
        yield
        self.scopes.pop()
        self.scopes[-1].lines += [header, *("    " + line for line in scope.lines + scope.last_lines or ["pass"])]

    @contextmanager
    def before_block(self):
        """Write ahead of the innermost block, whose own lines are not placed until it closes."""
        inner = self.scopes.pop()
        yield
        self.scopes.append(inner)

    def parameter(self, value):
        name = self.name("n")
        self.case.numbers[name] = value
        if self.chance(0.6):
            self.case.opaque.append(name)
        return name

    def number(self, value, at_run_time=0.5):
        return self.parameter(value) if self.chance(at_run_time) else f"({value})" if value < 0 else str(value)

    def buffer(self, dtype, alias=None):
        """A pointer parameter: a fresh one, an earlier one, or one into the same memory as an earlier one."""
        pointers, memories = self.case.pointers, self.case.memories
        alike = [name for name, (index, _) in pointers.items() if memories[index].dtype == dtype]
        alike = [name for name in alike if memories[pointers[name][0]].count != 1]  # those hold sizes and strides
        if alike and (self.chance(self.aliasing) if alias is None else alias):
            earlier = alike[-1] if alias else self.pick(*alike)
            if self.chance(0.4):
                return earlier
            index, offset = pointers[earlier]
            place = index, offset + self.pick(0, 0, 1, 1, -1, 3, self.pick(*self.lengths), -self.pick(*self.lengths))
        else:
            low, count = (0, 2) if dtype == "int1" else (0, 7) if dtype[0] == "u" else (-3, 8)
            memories.append(Memory(dtype, low, 0 if dtype in INTEGERS and self.odd() else count))
            place = len(memories) - 1, 0
        pointers[name := self.name("p")] = place
        return name

    def dtype(self):
        return self.pick(*INTEGERS, *FLOATS, "int1") if self.chance(self.oddness / 2) else self.pick(*self.dtypes)

    def length(self, beside=()):
        """Of one more axis for a tile that has the axes `beside`."""
        room = self.room // math.prod(beside)
        return self.pick(*[n for n in self.lengths if n <= room] or [n for n in (1, 2, 4, 8) if n <= max(room, 1)])

    def shape(self):
        if self.pointwise:
            return (self.lengths[0],)
        if self.chance(0.6) and (earlier := self.recall(Variable, lambda v: v.shape)):
            return earlier.shape
        shape = ()
        for _ in range(self.pick(0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3)):
            shape = (self.length(shape), *shape)
        return shape
