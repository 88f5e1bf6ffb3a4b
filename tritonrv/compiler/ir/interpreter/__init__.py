"""A numpy interpreter of the tile IR: the oracle that compiled code is compared with.

It checks every access, so it also finds the line, the program and the element behind a fault.

Start at `evaluator.py`, which runs a block op by op, and at `program.py`, which extends that to a whole launch. The
other files say what single ops compute, on values that are held as `arrays.py` describes.
"""

from tritonrv.compiler.ir.interpreter.arrays import Array, numpy_type
from tritonrv.compiler.ir.interpreter.evaluator import apply_to_numbers, evaluate
from tritonrv.compiler.ir.interpreter.faults import AccessFault, AssertionFault
from tritonrv.compiler.ir.interpreter.floats import round_to
from tritonrv.compiler.ir.interpreter.memory import Buffer, Memory
from tritonrv.compiler.ir.interpreter.program import interpret

__all__ = [
    "AccessFault",
    "Array",
    "AssertionFault",
    "Buffer",
    "Memory",
    "apply_to_numbers",
    "evaluate",
    "interpret",
    "numpy_type",
    "round_to",
]
