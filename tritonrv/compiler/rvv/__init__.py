"""Loop IR to LLVM IR: instruction selection, LMUL selection, and the text that the toolchain gets."""

from tritonrv.compiler.rvv.llvm import write_llvm
from tritonrv.compiler.rvv.lmul import select_lmul
from tritonrv.compiler.rvv.selection import select_instructions

__all__ = ["select_instructions", "select_lmul", "write_llvm"]
