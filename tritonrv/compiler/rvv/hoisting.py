"""Hoists splats out of strip-mined loops. `lmul.py` says which ones there are registers for.

    strips ... {                              %all = vlmax
      %half = vfmv.v.f 0.5, %vl               %half = vfmv.v.f 0.5, %all
      %y = vfmacc %half, %x, %x, %vl    ->    strips ... {
    }                                           %y = vfmacc %half, %x, %x, %vl
                                              }

The wrinkle is that many instructions overwrite their first operand. A hoisted splat would have to be copied for such a
user, which costs as much as making it again. The multiply-add above is spared only because it is the last to read `%x`,
so that LLVM can turn it round to overwrite that.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tritonrv.compiler.analysis.uses import Uses
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.types import I1, I64, Lanes, Type
from tritonrv.compiler.rvv.instructions import SPLATS, lanes_of
from tritonrv.compiler.rvv.pressure import Pressure, register_of

EqualSplats = list[ops.Instruction]  # They all give the same vector, so one hoisted splat can stand for them.


class _Enclosing(NamedTuple):
    """A loop or a branch, and the block in which it stands."""

    op: Op
    block: Block


class SplatHoister:
    def __init__(self, kernel: Kernel, pressure: Pressure) -> None:
        self._kernel = kernel
        self._pressure = pressure
        self._uses = Uses(kernel.body)
        self._paths: dict[Op, tuple[_Enclosing, ...]] = {}  # what encloses each splat, from the outside in
        self._depths: dict[Value, int] = {}  # how many ops enclose each value's definition
        self._nests_inside: dict[Op, set[Lanes]] = defaultdict(set)
        self._vlmax_before: dict[tuple[Op, Lanes], Value] = {}  # All the splats before one op share a VLMAX.
        self._replacements: dict[Value, Value] = {}
        self._survey(kernel.body, ())

    def candidates(self, ops_in_strips: Iterable[Op]) -> list[EqualSplats]:
        """The splats among these ops that may leave their loops, grouped by the vector that they give."""
        groups: dict[Hashable, EqualSplats] = defaultdict(list)
        for op in ops_in_strips:
            if isinstance(op, ops.Instruction) and op.intrinsic in SPLATS and self._may_leave(op):
                scalar = _scalar_of(op)
                # Constants are compared as text, since 0.0 equals -0.0 and a NaN equals nothing.
                content = repr(scalar.constant) if scalar and scalar.constant is not None else scalar
                groups[op.result.dtype, content].append(op)
        return list(groups.values())

    def hoist(self, splats: EqualSplats, lanes: Lanes) -> None:
        """Makes the splat once, in all lanes. Its users change over in `replace_uses`."""
        first = splats[0]
        anchor, block = self._destination(splats, lanes)
        builder = Builder(Block(), first.loc)
        if (anchor, lanes) not in self._vlmax_before:
            self._vlmax_before[anchor, lanes] = builder.emit("vlmax", (), [Type(I64)], lanes=lanes).result
        sources = []
        if scalar := _scalar_of(first):  # A constant is made again, as it may have been defined inside the loop.
            sources.append(scalar if scalar.constant is None else builder.const(scalar.constant, scalar.dtype))
        tail = builder.emit("undefined", (), [first.result.type]).result
        operands = [tail, *sources, self._vlmax_before[anchor, lanes]]
        hoisted = builder.emit("rvv", operands, [first.result.type], **first.attrs).result

        position = block.ops.index(anchor)
        block.ops[position:position] = builder.block.ops
        self._replacements.update((splat.result, hoisted) for splat in splats)

    def replace_uses(self) -> None:
        """Makes every user take the hoisted splats, which leaves those in the loops dead."""
        if self._replacements:
            self._kernel.body.replace_uses(self._replacements)

    def _survey(self, block: Block, path: tuple[_Enclosing, ...]) -> set[Lanes]:
        """Notes where everything in the block stands, and returns the nests that have an op in it."""
        nests: set[Lanes] = set()
        self._depths.update(dict.fromkeys(block.args, len(path)))
        for op in block.ops:
            self._depths.update(dict.fromkeys(op.results, len(path)))
            if isinstance(op, ops.Instruction) and op.intrinsic in SPLATS:
                self._paths[op] = path
            if lanes := lanes_of(op):
                nests.add(lanes)
            for region in op.regions:
                self._nests_inside[op] |= self._survey(region, (*path, _Enclosing(op, block)))
                nests |= self._nests_inside[op]
        return nests

    def _may_leave(self, splat: ops.Instruction) -> bool:
        """Whether the splat is the same in every strip, and no user would have to copy it."""
        tail, *_ = splat.arguments
        depth_of_strips = next(depth for depth, (op, _) in enumerate(self._paths[splat]) if isinstance(op, ops.Strips))
        if self._least_depth(splat) > depth_of_strips or not tail.defined_by(ops.Undefined):
            return False
        return not any(self._would_copy(user, splat.result) for user in self._uses.users(splat.result))

    def _would_copy(self, user: Op, splat: Value) -> bool:
        if user.regions:
            return True  # A loop or a branch hands the splat on, in a register of its own.
        if not isinstance(user, ops.Instruction):
            return False
        first, *others = user.arguments
        is_overwritten = first is splat and bool(user.results) and user.result.dtype is not I1
        if not is_overwritten or user.first_operand != "total":
            return is_overwritten
        # A multiply-add can overwrite a factor instead, if that has the same type and is read for the last time.
        left, right, *_ = others
        last_read_here = self._pressure.last_uses[user] - {splat}
        return not any(
            factor.dtype is splat.dtype and register_of(factor) in last_read_here for factor in (left, right)
        )

    def _least_depth(self, splat: ops.Instruction) -> int:
        """How far out the splat could go before its scalar is no longer defined."""
        scalar = _scalar_of(splat)
        return self._depths[scalar] if scalar and scalar.constant is None else 0

    def _destination(self, splats: EqualSplats, lanes: Lanes) -> _Enclosing:
        """The op before which the splat is made.

        The splat leaves as many loops as hold no other nest, whose registers it would take.
        """
        paths = [self._paths[splat] for splat in splats]
        reaching_all: list[_Enclosing] = []  # What is made before one of these is seen by all the splats' users.
        for enclosing in zip(*paths, strict=False):
            reaching_all.append(enclosing[0])
            if len({op for op, _ in enclosing}) > 1:
                break
        for candidate in reaching_all[self._least_depth(splats[0]) :]:
            if self._nests_inside[candidate.op] == {lanes}:
                return candidate
        return reaching_all[-1]


def _scalar_of(splat: ops.Instruction) -> Value | None:
    """The scalar that a splat repeats. `vid` has none."""
    _tail, *sources, _vl = splat.arguments
    return sources[0] if sources else None
