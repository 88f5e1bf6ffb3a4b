"""Gives each linear layer and embedding of a program its weights in fewer bits.

    mm(x, t(weight))    ->    multiply(x),  with the `Quantised` matrix in the node's meta

The new nodes compute in torch what the kernels will, so the program can still be run or folded. A linear layer is a
product whose right operand is made of parameters. A matrix that is only a buffer, such as a bank of filters, is left
alone.
"""

import functools
from collections import defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch.export.graph_signature import InputKind
from torch.fx.node import map_arg
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from tritonrv.models.operators.operator import FLOATS, Tensor, view_of
from tritonrv.models.operators.quantised.matrix import Quantised, from_integers, quantise, rounded_activations
from tritonrv.models.origins import layer_of, refusal
from tritonrv.models.weights import torchao
from tritonrv.models.weights.precision import Precision

aten = torch.ops.aten
LINEAR, EMBEDDING = "quantised_linear", "quantised_embedding"  # keys of a node's meta
_PRODUCTS = (aten.mm.default, aten.bmm.default, aten._int_mm.default)
_PART_OF_A_SUBCLASS = ".parametrizations."  # torch names the plain tensors inside one of torchao's in this way


def quantise_layers(program: Any, precision: Precision) -> None:
    """The program must have been through `program/simplifying.py`, and is changed in place."""
    stored = _Stored(program)
    layers = [node for node in program.graph.nodes if node.target in (*_PRODUCTS, aten.embedding.default)]
    layers = [node for node in layers if _weight_of(node) in stored.made_of_parameters]
    precision.check_names(sorted({layer_of(node) for node in layers}))
    chosen = _from_torchao(layers, stored)
    chosen |= _rounded_by_us([node for node in layers if node not in chosen], stored, precision)
    for node, matrix in chosen.items():
        _put_in(node, matrix)
    program.graph.eliminate_dead_code()


def has_torchao_tensors(program: Any) -> bool:
    """They may be whole, or have been taken apart already."""
    tensors = program.state_dict.items()
    return any(is_traceable_wrapper_subclass(each) or _PART_OF_A_SUBCLASS in f".{name}" for name, each in tensors)


class _Stored:
    """The program's constants, and the nodes that depend on nothing else."""

    def __init__(self, program: Any) -> None:
        signature, tensors = program.graph_signature, {**program.state_dict, **program.constants}
        specs = dict(zip(program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
        changed = {spec.target for spec in signature.output_specs}
        unchanged = {node: spec for node, spec in specs.items() if spec.target in tensors.keys() - changed}
        self._tensors = {node: tensors[spec.target].detach() for node, spec in unchanged.items()}
        self.of_torchao = {node for node, spec in unchanged.items() if _PART_OF_A_SUBCLASS in f".{spec.target}"}
        self.made_of_parameters = {node for node, spec in unchanged.items() if spec.kind == InputKind.PARAMETER}

        constant = set(unchanged)
        for node in program.graph.nodes:
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            if node.op == "call_function" and not is_random and constant.issuperset(node.all_input_nodes):
                constant.add(node)
                if not self.made_of_parameters.isdisjoint(node.all_input_nodes):
                    self.made_of_parameters.add(node)

    def value_of(self, node: Any) -> Tensor:
        if node in self._tensors:
            return self._tensors[node]
        return node.target(*map_arg(node.args, self.value_of), **map_arg(node.kwargs, self.value_of))


def _weight_of(layer: Any) -> Any:
    """torch broadcasts a linear layer's weight over the batch if it can't join the rows of the input."""
    if layer.target is aten.embedding.default:
        return layer.args[0]
    weight, broadcasts = layer.args[1], (aten.expand.default, aten.reshape.default)
    while _dimensions(weight) > 2 and weight.target in broadcasts:
        if weight.meta["val"].shape[-2:] != weight.args[0].meta["val"].shape[-2:]:
            break
        weight = weight.args[0]
    return weight if _dimensions(weight) == 2 else None


def _dimensions(node: Any) -> int:
    return int(node.meta["val"].dim())


def _from_torchao(layers: list[Any], stored: _Stored) -> dict[Any, Quantised]:
    """Layers that share torchao's tensors share one matrix."""
    chosen, matrices = {}, {}
    for layer in layers:
        if layer.target is aten.embedding.default:
            parts = torchao.parts_of_table(layer.args[0], stored.of_torchao)
        else:
            parts = torchao.parts_of_product(layer, stored.of_torchao)
        if parts:
            tensors = [stored.value_of(part) for part in parts if part]
            if (views := tuple(map(view_of, tensors))) not in matrices:
                matrices[views] = from_integers(*tensors)
            chosen[layer] = matrices[views]
    return chosen


def _rounded_by_us(layers: list[Any], stored: _Stored, precision: Precision) -> dict[Any, Quantised]:
    """Layers that share a matrix share its rounding too, in the most bits that any of them is to have."""
    if not any(precision.bits_of(layer_of(layer)) for layer in layers):
        return {}
    matrices, users = {}, defaultdict(list)
    for layer in layers:
        weight = stored.value_of(_weight_of(layer))
        by_output = weight if layer.target is aten.embedding.default else weight.T
        view = view_of(by_output)
        if by_output.dtype in FLOATS and by_output.numel():
            matrices[view] = by_output
            users[view].append(layer)

    chosen: dict[Any, Quantised] = {}
    for view, matrix in matrices.items():
        own_bits = torch.finfo(matrix.dtype).bits
        bits = max(precision.bits_of(layer_of(layer)) or own_bits for layer in users[view])
        if bits < own_bits:
            chosen |= dict.fromkeys(users[view], _checked(quantise(matrix, bits), users[view][0]))
    return chosen


def _checked(matrix: Quantised, layer: Any) -> Quantised:
    if not matrix.is_finite():
        what = f"a weight is too large for {matrix.bits} bits, or is not a number"
        raise refusal(layer, what, "Keep that layer as it was exported.")
    return matrix


def _put_in(layer: Any, matrix: Quantised) -> None:
    in_float = functools.cache(matrix.in_float)
    dtype = torch.float32 if layer.target is aten._int_mm.default else layer.meta["val"].dtype

    def look_up(indices: Tensor) -> Tensor:
        return F.embedding(indices, in_float()).to(dtype)

    def multiply(x: Tensor) -> Tensor:
        activations = rounded_activations(x, matrix.block) if matrix.bits == 4 else x.float()
        return F.linear(activations, in_float()).to(dtype)

    if layer.target is aten.embedding.default:
        layer.target, layer.args, layer.meta[EMBEDDING] = look_up, layer.args[1:2], matrix
    else:
        layer.target, layer.args, layer.meta[LINEAR] = multiply, layer.args[:1], matrix
    layer.kwargs, layer.meta["val"] = {}, layer.meta["val"].to(dtype)
