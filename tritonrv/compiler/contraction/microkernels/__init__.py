"""The table of microkernels. A new kind of instruction is a new file here, and a new entry below.

Each is also tried with the operands swapped, which turns outer products along N into outer products along M.
"""

from tritonrv.compiler.contraction.microkernels.inner_products import InnerProducts
from tritonrv.compiler.contraction.microkernels.microkernel import Microkernel
from tritonrv.compiler.contraction.microkernels.outer_products import OuterProducts

MICROKERNELS: dict[str, Microkernel] = {each.name: each for each in (OuterProducts(), InnerProducts())}
