"""Scratch memory. A tile that lives there is written and read by ordinary stores and loads.

`buffer {bytes}` gives a pointer to memory of its own. `place_buffers` adds each one's `offset`.
"""


from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import PTR, DType, Shape, Type

ALIGNMENT = 64  # a cache line


def new_buffer(builder: Builder, size: int) -> Value:
    return builder.emit("buffer", (), [Type(PTR)], size=size).result


def pointers_into(builder: Builder, base: Value, dtype: DType, shape: Shape) -> Value:
    """Pointers to a row-major tile that starts at `base`."""
    if not shape:
        return base
    return builder.apply("addptr", base, builder.reshape(builder.iota(Type(dtype, shape).elements), shape), size=dtype.size)


def scratch_tile(builder: Builder, type_: Type) -> Value:
    """Pointers to a new buffer that holds a tile of this type."""
    return pointers_into(builder, new_buffer(builder, type_.elements * type_.dtype.size), type_.dtype, type_.shape)


def through_scratch(builder: Builder, tile: Value) -> Value:
    """The same tile, computed here and now and then read back from memory."""
    home = scratch_tile(builder, tile.type)
    builder.store(home, tile)
    return builder.load(home, tile.dtype)


def scratch_bytes(kernel: Kernel) -> int:
    return max((op.attrs["offset"] + op.attrs["size"] for op in kernel.body.walk() if op.name == "buffer"), default=0)


def place_buffers(kernel: Kernel) -> Kernel:
    """Give each buffer of a loop IR kernel an offset, so that two share bytes only if they are never alive together."""
    spans: dict[Op, list[int]] = {}
    derived: dict[Value, set[Op]] = {}
    clock = 0

    def visit(block: Block) -> set[Op]:
        """Note when each buffer is accessed, and return those that the block accesses but does not declare."""
        nonlocal clock
        touched: set[Op] = set()
        for op in block.ops:
            clock += 1
            start = clock
            buffers = set().union(*(derived.get(operand, ()) for operand in op.operands))
            if op.name == "buffer":
                derived[op.result] = {op}
            elif op.regions or op.name in _ACCESSES:
                buffers = buffers.union(*map(visit, op.regions))
                for buffer in buffers:
                    first, _ = spans.get(buffer, (start, start))
                    spans[buffer] = [min(first, start), clock]
                touched |= buffers
            else:
                derived.update(dict.fromkeys(op.results, buffers))
        return touched - set(block.ops)

    visit(kernel.body)
    buffers = [op for op in kernel.body.walk() if op.name == "buffer"]
    alive: list[Op] = []  # in the order of their offsets
    for buffer in sorted(buffers, key=lambda op: spans.setdefault(op, [0, 0])[0]):
        alive = [other for other in alive if spans[other][1] >= spans[buffer][0]]
        offset, gap = 0, 0
        while gap < len(alive) and alive[gap].attrs["offset"] < offset + buffer.attrs["size"]:
            end = alive[gap].attrs["offset"] + alive[gap].attrs["size"]
            offset, gap = max(offset, -(-end // ALIGNMENT) * ALIGNMENT), gap + 1
        buffer.attrs["offset"] = offset
        alive.insert(gap, buffer)
    return kernel


_ACCESSES = frozenset({"scalar_load", "scalar_store", "vload", "vstore", "report", "scalar_rmw", "scalar_cas"})
