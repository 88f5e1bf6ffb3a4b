"""Puts our operators in the place of the layers that `weights/choosing.py` has quantised, and packs their weights."""

from collections.abc import Sequence
from typing import Any

import torch

from tritonrv.machine.target import Target
from tritonrv.models.operators.matmul import Matmul
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.operators.quantised.embedding import QuantisedEmbedding
from tritonrv.models.operators.quantised.layout import Layout
from tritonrv.models.operators.quantised.linear import QuantisedLinear
from tritonrv.models.operators.quantised.matrix import Quantised
from tritonrv.models.program.constants import Constants
from tritonrv.models.program.fusion import Fusion
from tritonrv.models.program.replacing import call_before, replace_fused
from tritonrv.models.weights.choosing import EMBEDDING, LINEAR

aten = torch.ops.aten


def use_quantised_operators(graph: Any, constants: Constants, target: Target) -> None:
    """Changes the graph in place."""
    replacer = _Replacer(constants, target)
    for node in list(graph.nodes):
        if LINEAR in node.meta:
            replacer.linear(node, node.meta.pop(LINEAR))
        elif EMBEDDING in node.meta:
            replacer.embedding(node, node.meta.pop(EMBEDDING))


class _Replacer:
    def __init__(self, constants: Constants, target: Target) -> None:
        self.constants, self.target = constants, target
        self._packed: dict[tuple[Quantised, Layout], list[Any]] = {}
        self._rounded: dict[object, Any] = {}

    def linear(self, node: Any, matrix: Quantised) -> None:
        (x,), layout = node.args, Layout.of(matrix, self.target, node.meta["val"].dtype)
        fusion = Fusion([node], channel_axis=-1, own_weight=None, may_shift=True, takes_residual=True)
        fusion.follow(self.constants)
        epilogue = fusion.epilogue(has_bias=fusion.bias is not None)
        bias = [] if fusion.bias is None else [self.constants.add(fusion.bias.float().contiguous())]
        dtype, shape = node.meta["val"].dtype, fusion.last.meta["val"].shape

        def with_residual_as(others: Sequence[Tensor], *leading: int) -> Sequence[Tensor]:
            return (*others[:-1], others[-1].reshape(*leading, layout.columns)) if epilogue.has_residual else others

        def in_floats(x: Tensor, *others: Tensor) -> Tensor:
            operator = Matmul(epilogue, layout.width, layout.columns)
            return operator(x.reshape(1, -1, layout.depth), *with_residual_as(others, 1, -1)).reshape(shape)

        def in_blocks(rounded: Sequence[Tensor], *others: Tensor) -> Tensor:
            return QuantisedLinear(layout, dtype, epilogue)(*rounded, *with_residual_as(others, -1)).reshape(shape)

        if layout.bits == 16:
            replace_fused(fusion, in_floats, [x, *self._pack(matrix, layout), *bias])
        else:
            replace_fused(fusion, in_blocks, [self._round(x, node, layout), *self._pack(matrix, layout), *bias])

    def embedding(self, node: Any, matrix: Quantised) -> None:
        (indices,), layout = node.args, Layout.of(matrix, self.target, node.meta["val"].dtype)
        operator = QuantisedEmbedding(layout, node.meta["val"].dtype)

        def look_up(indices: Tensor, *packed: Tensor) -> Tensor:
            return operator(indices.flatten(), *packed).reshape(*indices.shape, layout.depth)

        node.target, node.args = look_up, (indices, *self._pack(matrix, layout))

    def _pack(self, matrix: Quantised, layout: Layout) -> list[Any]:
        if (matrix, layout) not in self._packed:
            self._packed[matrix, layout] = [self.constants.add(tensor) for tensor in layout.pack(matrix)]
        return self._packed[matrix, layout]

    def _round(self, x: Any, layer: Any, layout: Layout) -> Any:
        """Layers that take the same rows, however each of them has reshaped those, share one rounding."""
        rounding, depth, source = layout.rounding, layout.depth, x
        while source.target is aten.reshape.default:
            source = source.args[0]
        if (key := (source, rounding, depth)) not in self._rounded:
            self._rounded[key] = call_before(layer, layer, lambda x: rounding.all_results(x.reshape(-1, depth)), [x])
        return self._rounded[key]
