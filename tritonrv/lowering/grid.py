"""Makes the grid a loop in the kernel itself, so that what no program id touches is computed once.

    while next < last:                      # one row of the grid at a time
        for x in range(next % width, ...):  # `program_id(0)`
            the program

`launch {field}` reads the kernel function's own arguments: "first", "last", or an axis of the grid.
`merged_programs` gives the number of programs that this pass through a merged kernel stands for.
A `trunc` that `counts` loses no bits and gives no negative number.
"""

from tritonrv.ir.nodes import Kernel, Op, Value
from tritonrv.ir.rewrite import Rewriter
from tritonrv.ir.types import I32, I64, Type


def loop_over_grid(kernel: Kernel) -> Kernel:
    merged = next((op.attrs["most"] for op in kernel.body.walk() if op.name == "merged_programs"), 1)
    provided: dict[tuple[str, int], Value] = {}

    def rule(_: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        return provided.get((op.name, op.attrs.get("axis", 0)))

    b = Rewriter(kernel, rule, lambda type_: type_)
    params = b.block.args
    first, last, *sizes = (b.emit("launch", (), [Type(I64)], field=at).result for at in ("first", "last", 0, 1, 2))
    with b.region(Type(I64)) as test:
        test.yields = [b.apply("icmp", test.args[0], last, predicate="ult"), test.args[0]]
    with b.region(Type(I64)) as row:
        start, line = (b.apply(name, row.args[0], sizes[0]) for name in ("urem", "udiv"))
        count = b.apply("umin", b.apply("sub", sizes[0], start), b.apply("sub", last, row.args[0]))
        stop = b.apply("add", start, count)
        with b.region(Type(I64)) as program:
            ids = [program.args[0], b.apply("urem", line, sizes[1]), b.apply("udiv", line, sizes[1])]
            for axis in range(3):
                provided["program_id", axis] = b.apply("trunc", ids[axis], dtype=I32, counts=True)
                provided["num_programs", axis] = b.apply("trunc", sizes[axis], dtype=I32, counts=True)
            together = b.apply("umin", b.apply("sub", stop, ids[0]), b.const(merged, I64))
            provided["merged_programs", 0] = b.apply("trunc", together, dtype=I32, counts=True)
            b.inline(kernel.body, params)
        b.emit("for", [start, stop, b.const(merged, I64)], (), [program])
        row.yields = [b.apply("add", row.args[0], count)]
    b.emit("while", [first], [Type(I64)], [test, row])
    return Kernel(kernel.name, b.block, kernel.loc)
