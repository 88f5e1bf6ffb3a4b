"""A bare-metal board behind any GDB server: XuanTie's DebugServer, OpenOCD or QEMU's stub."""

from tritonrv.runners.gdb.runner import Gdb

__all__ = ["Gdb"]
