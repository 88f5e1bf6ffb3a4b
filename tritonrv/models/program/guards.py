"""The *guards* of a program: rules about its sizes that torch has relied on.

torch keeps them in one list, and adds to it whenever it traces the program. A program from a file starts with none of
those of its export, which come back when it is first traced again.
"""

from typing import Any

import sympy
from torch.utils._sympy.functions import Max, Mod, PythonMod

from tritonrv.errors import Error
from tritonrv.models.program.sizes import Sizes


class Guards:
    def __init__(self, shapes: Any, sizes: Sizes) -> None:
        """`shapes` is the program's `ShapeEnv`. The caller must keep to the guards that it has by now."""
        self._shapes, self._sizes = shapes, sizes
        self._seen = 0
        for guard in self._new_limits():
            sizes.require(guard)

    def refuse_new_ones(self) -> None:
        """A guard that Inductor has added would surprise the caller."""
        for guard in self._new_limits(simplify=False):
            what = f"torch's Inductor can compile this model only for sizes with {self._sizes.text(guard)}"
            raise Error(f"{what}. Give the Dim a range or a step for which that holds, or keep that size fixed.")

    def _new_limits(self, simplify: bool = True) -> list[Any]:
        """The guards since the last call that rule out some legal sizes.

        torch takes each size for 2 or more, which `shortest.py` checks. It also asks whether other lengths are 1, but
        only to drop or broadcast an axis, and its code for any length suits 1 too.
        """
        new, self._seen = self._shapes.guards[self._seen :], len(self._shapes.guards)
        limits = []
        for guard in (self._shapes.replace(each.expr) if simplify else each.expr for each in new):
            if isinstance(guard, sympy.Ne) and guard.rhs == 1 and not guard.has(Mod, PythonMod):
                continue
            from_two = guard.xreplace({each: Max(each, 2) for each in guard.free_symbols})
            if self._sizes.seems_to_hold(from_two):
                self._sizes.require(from_two)  # This adds a check only if the sizes were too many to try.
            else:
                limits.append(guard)
        return limits
