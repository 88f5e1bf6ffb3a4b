"""Makes the grid a loop in the kernel itself, so that what no program id touches is computed once.

    while next < last:                      # at most one row of the grid at a time
        for x in range(next % width, ...):  # `program_id(0)`
            the program

`launch {field}` reads the kernel function's own arguments: "first", "last", or an axis of the grid.
A `natural` result or loop counter is from 0 to 2^31 - 1, and an `exact` trunc loses no bits.
One with a `grid_axis` gives the program's id on that axis.
A `for` with `most` goes round at least once, and at most that often.
"""

from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, empty_body_like
from tritonrv.compiler.ir.types import I32, I64, Type

MOST_PROGRAMS = 1 << 14  # in one run of the inner loop, so that merging can make one tile of them all


def loop_over_grid(kernel: Kernel) -> Kernel:
    provided: dict[tuple[str, int], Value] = {}

    def rule(_: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        return provided.get((op.name, op.attrs.get("axis", 0)))

    b = Rewriter(empty_body_like(kernel), kernel.loc, rule)
    params = b.block.args
    first, last = (b.emit("program_range", (), [Type(I64)], end=end).result for end in ("first", "last"))
    sizes = [b.emit("grid_size", (), [Type(I64)], axis=axis).result for axis in range(3)]
    with b.region(Type(I64)) as test:
        test.yields = [b.apply("icmp", test.args[0], last, predicate="ult"), test.args[0]]
    with b.region(Type(I64)) as row:
        start, line = b.apply("urem", row.args[0], sizes[0], non_negative=True), b.apply("udiv", row.args[0], sizes[0])
        count = b.apply("umin", b.apply("sub", sizes[0], start), b.apply("sub", last, row.args[0]))
        count = b.apply("umin", count, b.const(MOST_PROGRAMS, I64))
        bounds = [start, b.apply("add", start, count), b.const(1, I64)]
        with b.region(Type(I64)) as program:
            ids = [program.args[0], *(b.apply(name, line, sizes[1], non_negative=True) for name in ("urem", "udiv"))]
            for axis in range(3):
                provided["program_id", axis] = b.apply("trunc", ids[axis], dtype=I32, lossless=True, grid_axis=axis)
                provided["num_programs", axis] = b.apply("trunc", sizes[axis], dtype=I32, lossless=True)
            b.inline(kernel.body, params)
        b.emit("for", bounds, (), [program], non_negative=True, max_trips=MOST_PROGRAMS)
        row.yields = [b.apply("add", row.args[0], count)]
    b.emit("while", [first], [Type(I64)], [test, row])
    return Kernel(kernel.name, b.block, kernel.loc)
