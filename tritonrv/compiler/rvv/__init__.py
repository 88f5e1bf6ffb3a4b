"""Takes loop IR to LLVM IR in four steps.

1. `combine_interleaved` replaces the strided accesses to interleaved data with cheaper ones.

    field_loops.py     unrolls the short loops that take one field in each iteration
    access_groups.py   finds the loads, or the stores, that may run as one
    interleaving.py    chooses each group's form

2. `select_instructions` gives each vector op its RVV instructions.

    selection.py       sends each op to the file for its kind
    integers.py        integer and mask arithmetic
    floats.py          float arithmetic and conversions
    memory.py          loads and stores
    instructions.py    builds an instruction with the operands of its LLVM intrinsic

3. `select_lmul` makes the choices that depend on the 32 vector registers.

    lmul.py            chooses each nest's LMUL
    pressure.py        finds the vectors that are live at each point
    hoisting.py        moves splats out of loops
    plans.py           plans each strip-mined loop and horizontal reduction for the chosen LMUL

4. `write_llvm`, in `llvm/`, writes the result as text. It decides nothing.
"""

from tritonrv.compiler.rvv.interleaving import combine_interleaved
from tritonrv.compiler.rvv.llvm import write_llvm
from tritonrv.compiler.rvv.lmul import select_lmul
from tritonrv.compiler.rvv.selection import select_instructions

__all__ = ["combine_interleaved", "select_instructions", "select_lmul", "write_llvm"]
