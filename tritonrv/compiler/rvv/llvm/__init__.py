"""Writes selected loop IR as the text of an LLVM module. LLVM is left to allocate registers and to place `vsetvli`.

    kernel.py          walks the kernel and writes each op
    scalars.py         scalar arithmetic
    sequences.py       the vector ops whose instructions depend on LMUL
    interleaved.py     the loads and stores of interleaved data, which depend on it too
    packed_dots.py     dot and matrix instructions
    control_flow.py    loops and branches as basic blocks
    builder.py         LLVM's instructions, and the module round them
    metadata.py        line tables and branch weights
    syntax.py          types, values and strings

The text is in LLVM 18's syntax, which later versions also read. llvmlite only verifies it, because llvmlite's own
builder lacks scalable vectors, bfloat and volatile accesses.
"""

from tritonrv.compiler.rvv.llvm.kernel import write_llvm

__all__ = ["write_llvm"]
