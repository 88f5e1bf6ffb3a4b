"""Integers near the ends of their types: indices that wrap on their way to a small value, and masks that wrap.

What is written here has one right answer, because Triton's integers wrap. A compiler that takes an index for an
unbounded integer gets another.
"""

from fuzz.case import Memory
from fuzz.writer import Writer

WIDE_INTEGERS = ["int32", "int32", "uint32", "uint32", "int64", "uint64"]


def bits_of(dtype):
    return int(dtype.lstrip("uint"))


def signed(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


class Extremes(Writer):
    def daring(self):
        return self.chance(self.extremity)

    def edge(self, dtype, reach):
        """A number within `reach` of a place where integers of this type wrap, or where an analysis might give up."""
        bits = bits_of(dtype)
        centre = self.pick(2 ** (bits - 1), 2 ** (bits - 1), 2**bits, 2 ** (bits - 2), -(2 ** (bits - 2)), 2**31, 2**60)
        return centre - self.pick(0, 1, self.between(0, reach), self.between(0, reach), self.between(-reach, 0))

    def typed(self, number, dtype):
        """A scalar with these low bits, which comes as a constant, as an argument or from memory."""
        number, source = (
            signed(number, bits_of(dtype)),
            self.pick("constant", "argument", "argument", "memory", "memory"),
        )
        if source == "memory":
            return self.loaded(number, dtype)
        text = self.parameter(number) if source == "argument" else f"tl.full((), {number}, tl.int64)"
        return f"tl.cast({text}, tl.{dtype})"

    def loaded(self, number, dtype):
        """Half of these loads are the same for all programs, and so may leave the grid's loop."""
        self.case.memories.append(Memory(dtype, number, 1))
        self.case.pointers[name := self.name("p")] = len(self.case.memories) - 1, 0
        return f"tl.load({name}{self.pick('', ' + tl.program_id(0)')})"

    def number(self, value, at_run_time=0.5):
        return (
            self.loaded(value, "int32")
            if self.chance(self.from_memory * at_run_time)
            else super().number(value, at_run_time)
        )

    def detour(self, index, span):
        """The same index, or one that is a little larger, as an int32 whose arithmetic wraps on the way."""
        dtype, lag = self.pick(*WIDE_INTEGERS), self.between(0, 3)
        wide, bits, edge = f"{index}.to(tl.{dtype})", bits_of(dtype), self.edge(dtype, span)
        odd, shift = self.between(0, 2 ** (bits - 1)) * 2 + 1, self.between(1, 6)
        tag = self.between(1, 2**shift - 1) << bits - shift

        def scalar(number):
            return self.typed(number, dtype)

        def tagged(high):
            scaled = self.pick(f"{high} << {shift}", f"{high} * {2**shift}")
            return f"({scaled}) + ({wide} & {2**shift - 1})"

        text = self.pick(
            lambda: f"{wide} + {scalar(edge + lag)} - {scalar(edge)}",
            lambda: f"{wide} + ({scalar(edge + lag)} - {scalar(edge)})",
            lambda: f"{scalar(edge)} + {wide} + {scalar(lag - edge)}",
            lambda: f"{wide} * {scalar(odd)} * {scalar(pow(odd, -1, 2**bits))}",
            lambda: f"{wide} * {scalar(edge)} + {wide} * {scalar(1 - edge)}",
            lambda: f"{wide} + {scalar(tag)} * {2**shift}",
            lambda: tagged(f"(({wide} >> {shift}) + {scalar(tag)})"),
            lambda: tagged(f"(({wide} >> {shift}) | {scalar(tag)})"),
            lambda: f"({wide} + {scalar(edge)}).to(tl.int64) - {scalar(edge)}.to(tl.int64)",
        )()
        return f"({text}).to(tl.int32)"

    def wrapping_test(self, index, span):
        """A comparison of an index that is likely to change its answer within `span`, and to wrap there too."""
        dtype, inside = self.pick(*WIDE_INTEGERS), self.between(0, span)
        wide, edge, relation = f"{index}.to(tl.{dtype})", self.edge(dtype, span), self.pick("<", "<", "<=", ">", ">=")
        step = self.pick(2, -1, 2 ** bits_of(dtype) // self.between(2, 2 * span + 2) + 1)
        other = self.pick(*WIDE_INTEGERS, "int16")

        def scalar(number, dtype=dtype):
            return self.typed(number, dtype)

        left, right = self.pick(
            lambda: (f"{scalar(edge)} + {wide}", scalar(edge + inside)),
            lambda: (f"{scalar(edge + inside)} - {wide}", scalar(edge)),
            lambda: (wide, f"{scalar(edge + inside)} - {scalar(edge)}"),
            lambda: (index, f"({scalar(edge + inside)} - {scalar(edge)}).to(tl.int32)"),
            lambda: (wide, f"{scalar(edge)} - {scalar(self.pick(0, 1, -1))}"),
            lambda: (f"({scalar(edge)} + {wide}).to(tl.{other})", scalar(self.pick(0, edge + inside), other)),
            lambda: (f"{wide} * {scalar(step)}", scalar(self.pick(0, step * inside))),
            lambda: (f"({wide} << {bits_of(dtype) - self.between(1, 7)})", scalar(self.pick(0, 1, edge))),
            lambda: (f"({scalar(edge)} + {wide} - {scalar(edge + inside)}).to(tl.int32)", "0"),
        )()
        return f"({left} {relation} {right})"

    def ramp(self, start, length):
        """`start + arange(length)` times a large step, in two terms: only the first has 64 bits.

        It moves on by one block as `start` does, so merging may stretch the second term until that overflows.
        """
        step = self.typed(
            self.pick(1, -1) * (2**31 // self.pick(length, length, 2 * length, length // 2 + 1) - 1), "int32"
        )
        step = self.assign("k", step)
        first, second = f"tl.cast({start}, tl.int64) * {step}", f"tl.arange(0, {length}) * {step}"
        bound = f"tl.cast({step}, tl.int64) * {self.between(0, 5 * length)}"
        return self.pick(f"({first} + {second})", f"({first} + {second} >> 28)", f"({second} < {bound} - {first})")
