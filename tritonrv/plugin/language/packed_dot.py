"""Lets our own operators use a dot or a matrix instruction on weights that were packed for it beforehand.

It is not a public name. A user's kernel reaches these instructions through `tl.dot`, which packs its operands itself.
"""

from typing import Any

from triton.language import core

from tritonrv.plugin.language.libdevice import extern


@core.builtin  # type: ignore[untyped-decorator]
def packed_dot(left: Any, right: Any, sums: Any, instruction: Any, _semantic: Any = None) -> Any:
    """The op `packed_dot` of the tile IR, with signed bytes. `instruction` is the name of a `DotInstruction`.

    It travels as an elementwise call, whose operands must all have one shape. So the factors are repeated to fill it.
    """
    s, (rows, lanes), (_, words) = _semantic, map(int, sums.shape), map(int, left.shape)
    repeated_left = s.broadcast_impl_shape(s.expand_dims(left, 1), [rows, lanes // words, words])
    factors = s.reshape(repeated_left, [rows, lanes], False), s.broadcast_impl_shape(right, [rows, lanes])
    return extern(s, core._unwrap_if_constexpr(instruction), [sums, *factors])
