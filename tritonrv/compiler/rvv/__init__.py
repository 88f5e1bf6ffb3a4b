"""Takes loop IR to LLVM IR in three steps.

1. `select_instructions` gives each vector op its RVV instructions.

    selection.py       sends each op to the file for its kind
    integers.py        integer and mask arithmetic
    floats.py          float arithmetic and conversions
    memory.py          loads and stores
    instructions.py    builds an instruction with the operands of its LLVM intrinsic

2. `select_lmul` makes the choices that depend on the 32 vector registers.

    lmul.py            chooses each nest's LMUL
    pressure.py        finds the vectors that are live at each point
    hoisting.py        moves splats out of loops
    plans.py           plans each strip-mined loop and horizontal reduction for the chosen LMUL

3. `write_llvm`, in `llvm/`, writes the result as text. It decides nothing.
"""

from tritonrv.compiler.rvv.llvm import write_llvm
from tritonrv.compiler.rvv.lmul import select_lmul
from tritonrv.compiler.rvv.selection import select_instructions

__all__ = ["select_instructions", "select_lmul", "write_llvm"]
