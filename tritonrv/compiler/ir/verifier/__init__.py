"""Checks that a kernel is well-formed IR of a given level.

`structure.py` checks what every op's declaration says. `tile_rules.py` and `vector_rules.py` check each op's types.
"""

from tritonrv.compiler.ir.verifier.structure import InvalidIR, verify

__all__ = ["InvalidIR", "verify"]
