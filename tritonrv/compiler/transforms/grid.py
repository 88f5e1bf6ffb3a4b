"""Makes the grid a loop in the kernel itself, so that what no program id touches is computed only once.

A call runs the programs from `first` to `last - 1`, numbered with axis 0 fastest:

    while next < last:                           # at most one row of the grid at a time
        for x in range(next % width, ...):       # `program_id(0)`
            the program
"""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.rewrite import Rewriter, empty_body_like
from tritonrv.compiler.ir.types import I32, I64, Type

MAX_PROGRAMS_IN_A_ROW = 1 << 14  # The inner loop is cut at this, so that coalescing can make one tile of all of it.


def loop_over_grid(kernel: Kernel) -> Kernel:
    program_ids: list[Value] = []
    program_counts: list[Value] = []

    def rule(_: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if isinstance(op, ops.ProgramId):
            return program_ids[op.axis]
        return program_counts[op.axis] if isinstance(op, ops.NumPrograms) else None

    body = empty_body_like(kernel)
    b = Rewriter(body, kernel.loc, rule)
    first, last = (b.emit("program_range", (), [Type(I64)], end=end).result for end in ("first", "last"))
    sizes = [b.emit("grid_size", (), [Type(I64)], axis=axis).result for axis in range(3)]
    width, height, _ = sizes
    with b.region(Type(I64)) as test:
        (next_program,) = test.args
        test.yields = [b.apply("icmp", next_program, last, predicate="ult"), next_program]
    with b.region(Type(I64)) as row:
        (next_program,) = row.args
        start = b.apply("urem", next_program, width, non_negative=True)
        row_number = b.apply("udiv", next_program, width)
        count = b.apply("umin", b.apply("sub", width, start), b.apply("sub", last, next_program))
        count = b.apply("umin", count, b.const(MAX_PROGRAMS_IN_A_ROW, I64))
        bounds = [start, b.apply("add", start, count), b.const(1, I64)]
        with b.region(Type(I64)) as program:
            (x,) = program.args
            y = b.apply("urem", row_number, height, non_negative=True)
            z = b.apply("udiv", row_number, height, non_negative=True)
            for axis, position in enumerate((x, y, z)):
                program_ids.append(b.apply("trunc", position, dtype=I32, lossless=True, grid_axis=axis))
                program_counts.append(b.apply("trunc", sizes[axis], dtype=I32, lossless=True))
            b.inline(kernel.body, body.args)
        b.emit("for", bounds, (), [program], non_negative=True, max_trips=MAX_PROGRAMS_IN_A_ROW)
        row.yields = [b.apply("add", next_program, count)]
    b.emit("while", [first], [Type(I64)], [test, row])
    return Kernel(kernel.name, body, kernel.loc)
