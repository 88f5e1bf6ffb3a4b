"""The *guards* of a program: rules about its sizes that torch has relied on, in exporting it or in compiling it."""

from typing import Any
from weakref import WeakKeyDictionary

import sympy
from torch._export.utils import _detect_fake_mode_from_gm
from torch.utils._sympy.functions import Max

from tritonrv.models.program.sizes import Sizes

# How many guards each program had before it was first compiled. torch adds to the program's own list.
_exported_counts: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


class Guards:
    def __init__(self, program: Any) -> None:
        """Make this before the program is compiled."""
        fake_mode = _detect_fake_mode_from_gm(program.graph_module)
        self._shapes = fake_mode and fake_mode.shape_env
        if self._shapes:
            _exported_counts.setdefault(self._shapes, len(self._shapes.guards))

    def impose_on(self, sizes: Sizes) -> None:
        """The caller must keep to the guards of the export. Those that compiling has added must always hold."""
        for number, guard in enumerate(self._shapes.guards if self._shapes else []):
            if number < _exported_counts[self._shapes]:
                sizes.require(self._shapes.replace(guard.expr))
            elif not (isinstance(guard.expr, sympy.Ne) and guard.expr.rhs == 1):
                # torch asks if a length is 1 only to drop or broadcast an axis, and its code for any length suits 1
                # too. For the same reason it takes each size for 2 or more.
                sizes.rely_on(guard.expr.xreplace({each: Max(each, 2) for each in guard.expr.free_symbols}))
