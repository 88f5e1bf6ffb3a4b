"""A nest's variables, accesses and strides. Scheduling chooses by them, and code generation derives them again."""

from collections.abc import Sequence

from tritonrv.compiler.analysis.dependence import accesses_of
from tritonrv.compiler.analysis.expressions import Atom, Expr, Opaque, Var, variables_of
from tritonrv.compiler.analysis.indexing import Condition, Indexer
from tritonrv.compiler.analysis.strides import LaneStrides
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.types import Shape


def axis_groups(shape: Shape, flattened: Sequence[tuple[int, ...]] = ()) -> list[tuple[int, ...]]:
    """The axes of each loop, in the order of the shape."""
    in_a_group = {axis for group in flattened for axis in group}
    alone = [(axis,) for axis, length in enumerate(shape) if length != 1 and axis not in in_a_group]
    return sorted([*alone, *flattened])


class NestAnalysis:
    """`flattened` is as in `Schedule`. `demand` has the conditions outside which nothing reads what it writes."""

    def __init__(
        self, indexer: Indexer, op: ops.Nest, flattened: Sequence[tuple[int, ...]], demand: list[Condition]
    ) -> None:
        self.indexer, self.op, self.demand = indexer, op, demand
        self.roots = op.roots
        groups = axis_groups(op.shape, flattened)
        self.index = indexer.flattened(op.shape, groups)
        self.variables: dict[int, Var] = {}  # each loop's, by the first of its axes
        for first_axis, *_ in groups:
            (self.variables[first_axis],) = self.index[first_axis].variables
        self.combined = None if op.combined_axis is None else self.variables[op.combined_axis]
        self.inputs = [element for root in self.roots for element in indexer.inputs(root, self.index)]
        accesses = dict.fromkeys(access for root in self.roots for access in accesses_of(indexer, root, self.index))
        self.addresses = {access: indexer.address(access.op, access.index) for access in accesses}

    def axis_of(self, var: Var) -> int:
        return next(axis for axis, each in self.variables.items() if each is var)

    def common_guards(self) -> list[Condition]:
        """The conditions that are in the mask of every root, so that the nest does nothing outside them."""
        first, *others = (self.indexer.guards(root, self.index) for root in self.roots)
        return [guard for guard in first if all(guard in guards for guards in others)]

    def strides(self, lane: Var, rows: Var | None, with_runs: bool, masks_as_bounds: bool) -> LaneStrides:
        """The strides along `lane`, when the rows of the variable `rows` are unrolled.

        With `with_runs`, strips end with the runs of just those divided indices that give some access a stride.
        """
        # The lanes that every root's mask leaves out are never run, if that mask is sure to become a loop's bound.
        known = list(self.demand)
        for guard in self.common_guards() if masks_as_bounds else []:
            if guard.expr.variables == {lane} and guard.expr.coefficient(lane):
                known.append(guard)
        # A strip's length can't depend on what changes within the strip: the unrolled row, or a loop inside it.
        changing_within_strip = {rows, self.combined} - {lane}
        known_at_start = variables_of(self.index) - changing_within_strip
        helpful: dict[Atom, None] = {}
        for address in self.addresses.values() if with_runs else ():
            trial = LaneStrides(self.indexer, lane, lambda atom: atom.variables <= known_at_start, known)
            if trial.of(address) is not None:
                helpful.update(dict.fromkeys(trial.runs))
        strides = LaneStrides(self.indexer, lane, helpful.__contains__, known)
        strides.commit_to_runs(helpful)
        return strides

    def unknown_strides(self, strides: LaneStrides) -> dict[Expr, int]:
        """The strides that are known only at run time, each with the number of bytes that would make it contiguous."""
        unknown = {}
        for access, address in self.addresses.items():
            stride = strides.of(address)
            if stride is None or stride.constant is not None:
                continue
            # They are tested before the loop, where an element of a masked tile may not be read.
            if not any(isinstance(atom, Opaque) and atom.value.shape for atom in stride.atoms()):
                unknown[stride] = access.size
        return unknown
