"""Kernels that add up very many floats, and are judged by an error bound.

All the terms are positive and nearly equal, so that rounding errors pile up and do not cancel. A result may differ from
the interpreter's by as many roundings as the written order makes in a row, twice over, and by a fixed number more.
"""

from fuzz.case import Memory
from fuzz.writer import Writer

ROUNDING_ERROR = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-53}
SPARE_ROUNDINGS = {"float16": 20, "bfloat16": 4, "float32": 200, "float64": 200}


class LongSums(Writer):
    def long_sum(self):
        dtype = self.pick("float16", "float16", "float32", "float32", "float32", "float64", "bfloat16")
        columns = self.pick(1, 1, 1, 4, 16)
        block = self.pick(1024, 4096, 16384, 65536) // columns
        passes = self.pick(1, 4, 16, 32) if block * columns < 65536 else self.pick(1, 4)
        length = block * passes - self.pick(0, self.between(0, block - 1))
        self.case.grid = (1,)
        self.case.tolerance = ROUNDING_ERROR[dtype] * (2 * passes + SPARE_ROUNDINGS[dtype])
        self.case.memories += [Memory(dtype, self.pick(1, 3), self.pick(1, 1, 2)), Memory(dtype, 0, 1)]
        self.case.pointers |= {"p0": (0, 0), "p1": (1, 0)}

        stop, shape = self.parameter(length), (block, columns) if columns > 1 else (block,)
        row = f"(k0 + tl.arange(0, {block})){'[:, None]' if columns > 1 else ''}"
        at = f"{row} % 2048 * {columns} + tl.arange(0, {columns})[None, :]" if columns > 1 else f"{row} % 32768"
        terms = f"(tl.load(p0 + {at}, {row} < {stop}, 0.0) * {self.pick(0.1, 0.013) / 64}).to(tl.{dtype})"
        start, step, total = self.pick(
            (shape, f"c0 + {terms}", "tl.sum(c0, 0)"),
            (shape, f"tl.where({row} < {stop}, c0 + {terms}, c0)", "tl.sum(c0, 0)"),
            (shape, f"c0 + {terms}", "tl.reduce((c0, c0), 0, sum_and_max)[0]"),
            (shape[1:], f"c0 + tl.sum({terms}, 0)", "c0"),
        )
        self.emit(f"c0 = tl.full({start}, 0, tl.{dtype})")
        with self.block(f"for k0 in range(0, {stop}, {block}):"):
            self.emit(f"c0 = ({step}).to(tl.{dtype})")
        self.emit(f"tl.store(p1{f' + tl.arange(0, {columns})' if columns > 1 else ''}, {total})")
