"""Kernels for firmware: a static library, its header and a CMake file."""

from tritonrv.runtime.export.library import Export, Parameter, build_library

__all__ = ["Export", "Parameter", "build_library"]
