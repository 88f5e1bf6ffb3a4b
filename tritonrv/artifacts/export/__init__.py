"""Kernels for firmware: a static library, its header and a CMake file."""

from tritonrv.artifacts.export.launches import exports_for_launches
from tritonrv.artifacts.export.library import Export, Parameter, build_library
from tritonrv.artifacts.export.overlaps import with_overlaps

__all__ = ["Export", "Parameter", "build_library", "exports_for_launches", "with_overlaps"]
