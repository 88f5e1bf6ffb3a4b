"""What the hardware and the tools are: targets, boards, toolchains and cost tables."""

from tritonrv.machine.target import load_target

__all__ = ["load_target"]
