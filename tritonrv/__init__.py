"""Run unmodified Triton kernels as bare-metal RISC-V vector code."""

# Every `import triton` loads this file, so it imports almost nothing.
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING

from tritonrv.errors import CompileError, Error, KernelFault, KernelTimeout, ToolError

if TYPE_CHECKING:
    from tritonrv.runtime.device import Device

__all__ = ["CompileError", "Error", "KernelFault", "KernelTimeout", "ToolError", "device"]


@contextmanager
def device(
    *,
    target: str | PathLike[str] | None = None,
    vlen: int | None = None,
    runner: str | None = None,
    board: str | PathLike[str] | None = None,
    toolchain: str | PathLike[str] | None = None,
    harts: int | None = None,
    timeout: float | None = None,
    profile: bool | None = None,
    caches: bool | None = None,
    check: bool | None = None,
    gdb: str | None = None,
    ssh: str | None = None,
) -> Iterator["Device"]:
    """Run every Triton launch inside the `with` block on RISC-V, and list them in the device's `launches`.

    A setting that is left out comes from the variable `TRITONRV_<NAME>`, or else has its default.
    Blocks may nest, and each thread may have its own.
    """
    from tritonrv import forks

    with forks.postponed():
        from tritonrv.plugin.activation import activate
        from tritonrv.runtime.device import Device

        opened = Device(
            target=target, vlen=vlen, runner=runner, board=board, toolchain=toolchain,
            harts=harts, timeout=timeout, profile=profile, caches=caches, check=check, gdb=gdb, ssh=ssh,
        )  # fmt: skip
    with opened, activate(opened):
        yield opened
