"""Run unmodified Triton kernels as bare-metal RISC-V vector code."""

from tritonrv.errors import CompileError, Error, KernelFault, KernelTimeout, ToolError

__all__ = ["CompileError", "Error", "KernelFault", "KernelTimeout", "ToolError"]
