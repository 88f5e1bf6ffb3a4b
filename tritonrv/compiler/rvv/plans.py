"""Plans how each strip-mined loop and each horizontal reduction is written, once LMUL is known.

The plans are attributes of the ops, so they print with the IR, and writing LLVM IR has nothing left to decide:

    strips i64 0, i64 4096 [lanes=lanes0, layout='peel_last']
    %sum: f32 = vreduce %sums, f32 0.0, i64 0 [combiner='fadd', whole=True, steps=('halve', 'halve')]
"""

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.compiler.ir.types import F16, F32, Lanes
from tritonrv.compiler.rvv.instructions import COMBINERS, SPLATS
from tritonrv.machine.cost_model import CostModel
from tritonrv.machine.registers import capacity, count_at_lmul
from tritonrv.machine.target import Target


def plan_strips_and_reductions(kernel: Kernel, target: Target, model: CostModel) -> None:
    for op in kernel.body.walk():
        match op:
            case ops.Strips():
                op.layout = _strip_layout(op, target, model)
            case ops.SetVl():
                op.takes_all = _fits_one_strip(op.lanes, target)
            case ops.VReduce(whole=True):
                op.steps = _reduction_steps(op, model)


def _fits_one_strip(lanes: Lanes, target: Target) -> bool:
    return lanes.longest_strip <= capacity(lanes.count, target.least_vlen)


def _strip_layout(strips: ops.Strips, target: Target, model: CostModel) -> ops.StripLayout:
    if strips.runs:
        return "loop"  # Any strip may be a short one.
    if _fits_one_strip(strips.lanes, target):
        return "single"
    return "peel_last" if _is_worth_peeling(strips, model) else "loop"


def _is_worth_peeling(strips: ops.Strips, model: CostModel) -> bool:
    if any(op.regions for op in strips.body.ops):
        return False
    instructions = strips.body.find(ops.Instruction)
    if any(instruction.intrinsic in SPLATS for instruction in instructions):
        return False  # With a constant vl, LLVM would hoist the splats for which there is no room.
    return model.is_worth_peeling_last_strip(len(instructions), strips.lanes.longest_strip, strips.lanes.count)


def _reduction_steps(reduction: ops.VReduce, model: CostModel) -> tuple[ops.ReductionStep, ...]:
    """A whole register group is halved with plain arithmetic for as long as that is cheaper than reducing it."""
    assert reduction.source.type.lanes
    dtype, count = reduction.source.dtype, reduction.source.type.lanes.count
    steps: list[ops.ReductionStep] = []

    # A core may add the lanes one after another, and a register can have hundreds: too many for a total in fp16.
    if reduction.combiner == "fadd" and dtype is F16:
        one_register = count_at_lmul(F16.bits, 1)
        while count > one_register:
            count //= 2
            steps.append("halve" if count > one_register else "halve_and_widen")
        if not steps:
            steps.append("widen")
        dtype = F32

    combiner = COMBINERS[reduction.combiner]
    halvings = model.best_halvings(f"{combiner.elementwise}.vv", f"{combiner.reduction}.vs", dtype.bits, count)
    steps += ["halve"] * halvings
    return tuple(steps)
