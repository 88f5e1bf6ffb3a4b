"""TTIR text to tile IR. `parser.py` reads the syntax, and `reader.py` gives it its meaning."""

from tritonrv.compiler.frontend.reader import read_ttir

__all__ = ["read_ttir"]
