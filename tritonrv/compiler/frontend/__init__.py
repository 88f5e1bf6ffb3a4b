"""The front end turns the text of Triton's IR (TTIR) into tile IR.

`parser.py` parses the text into the records of `syntax.py`. `reader.py` then walks those records and builds the tile
IR. It handles calls and regions itself, with `branches.py` for early returns, and finds every other op in the `RULES`
table of `elementwise.py`, `tiles.py`, `memory.py` or `scaled_dot.py`.
"""

from tritonrv.compiler.frontend.reader import read_ttir

__all__ = ["read_ttir"]
