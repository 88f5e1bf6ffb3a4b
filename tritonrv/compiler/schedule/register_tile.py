"""The register tile of a dot, or of a loop like one: how long its vectors are, and how many rows it takes at once."""

from tritonrv.compiler.analysis.expressions import Var
from tritonrv.compiler.analysis.tile_graph import Use
from tritonrv.compiler.codegen.scope import Context
from tritonrv.machine.registers import COUNTS, REGISTERS, capacity, group, vtype

MOST_ROWS = 11  # each row needs an address in a scalar register, and so does each unrolled step
SPARE_GROUPS = 2  # for the masks and products of a loop that is not a dot
LOOP_OVERHEAD = 12  # modelled cycles


def tile_registers(context: Context, uses: list[Use], columns: int, rows: Var | None) -> tuple[int, list[int]]:
    """The cheapest `Lanes.count` by the target's cost table, and block heights that add up to any number of rows."""
    indexer, costs = context.indexer, context.target.costs
    dots = [op for op, _ in indexer.made_by(uses, "dot")]
    loops = [op for op, index in indexer.made_by(uses, "for") if index]
    # A dot that adds to another, and a loop that carries one, use the same registers.
    accumulators = sum(not dot.operands[2].made_by("dot") for dot in dots)
    accumulators += sum(bool(v.shape) and not v.made_by("dot", "for") for loop in loops for v in loop.regions[0].yields)
    tiles = [value for value, _ in indexer.reach(uses) if value.shape]
    widest = max(value.dtype.bits for value in tiles if value.dtype.is_float or value.made_by("dot", "for", "if"))
    widest = max(widest, 8)  # masks are priced as bytes
    sum_bits = dots[0].result.dtype.bits if dots else widest
    operand_bits = dots[0].operands[1].dtype.bits if dots else sum_bits
    height = rows.extent if rows else 1

    def cost(count: int, block: int) -> float:
        row = costs.cost("vfmacc.vf", vtype(sum_bits, count)) + costs.cost("flw")
        shared = costs.cost(f"vle{operand_bits}.v", vtype(operand_bits, count)) + costs.cost("add")
        if dots and sum_bits > 2 * operand_bits:
            shared += costs.cost("vsext.vf2", vtype(2 * operand_bits, count))
        if not dots:  # the loop is not unrolled, and computes its own addresses and bounds
            row, shared = row + costs.cost("add"), shared + LOOP_OVERHEAD
        return -(-columns // capacity(count, context.target.vlen)) * (height * row + -(-height // block) * shared)

    choices = []
    for count in COUNTS:
        size = group(sum_bits, count)
        spare = max(size, 2 * group(operand_bits, count) if operand_bits < sum_bits else 0)
        spare += 0 if dots else size * SPARE_GROUPS
        most = min((REGISTERS - spare) // (size * max(accumulators, 1)), MOST_ROWS, height)
        if count * widest <= 8 * 64:
            choices += [(cost(count, block), count, height % block > 0, -block) for block in range(1, max(most, 1) + 1)]
    _, count, _, block = min(choices)
    block = -block
    return count, sorted({block, max(height % block, 1) if height % block > 1 else (block + 1) // 2, 1}, reverse=True)
