"""The table of microkernels. A new way to multiply is a new file here, and a new entry below.

Each is also tried with the operands swapped, which turns outer products along N into outer products along M.
"""

from typing import Any

from tritonrv.compiler.contraction.microkernels.inner_products import InnerProducts
from tritonrv.compiler.contraction.microkernels.microkernel import Microkernel
from tritonrv.compiler.contraction.microkernels.outer_products import OuterProducts
from tritonrv.compiler.contraction.microkernels.packed_dots import PackedDots
from tritonrv.machine.dot_instructions import DOT_INSTRUCTIONS

_ALL: list[Microkernel[Any]] = [OuterProducts(), InnerProducts(), *map(PackedDots, DOT_INSTRUCTIONS)]
MICROKERNELS = {microkernel.name: microkernel for microkernel in _ALL}
