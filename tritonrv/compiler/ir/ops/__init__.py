"""Every op of the IR, each declared once. `nodes.Op` says how to read a declaration.

elementwise.py    arithmetic, comparisons and casts, on scalars, tiles and vectors alike
tiles.py          making, viewing, loading, storing and reducing tiles
control.py        loops, branches, the grid and scratch memory
vectors.py        what only the loop IR has
"""

from tritonrv.compiler.ir.ops.control import *
from tritonrv.compiler.ir.ops.elementwise import *
from tritonrv.compiler.ir.ops.tiles import *
from tritonrv.compiler.ir.ops.vectors import *
