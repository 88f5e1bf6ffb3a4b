"""What no model can have, since its memory and its launches are planned ahead."""

from typing import Any

import torch

from tritonrv.errors import Error
from tritonrv.models.operators.operator import Tensor
from tritonrv.models.origins import refusal


def refuse_odd_tensors(program: Any) -> None:
    for name, tensor in {**program.state_dict, **program.constants}.items():
        if isinstance(tensor, torch.Tensor) and (tensor.device.type != "cpu" or tensor.layout != torch.strided):
            raise Error(f"the model's `{name}` is {tensor.layout} on {tensor.device}, but must be dense and on the CPU")


def refuse_data_dependence(graph: Any) -> None:
    for node in graph.nodes:
        if node.meta.get("unbacked_bindings"):
            what = f"{node.target} gives a size or a Python number that depends on a tensor's values"
            raise refusal(node, what, "Memory is planned ahead, so keep it in a tensor of a fixed shape, and mask it.")
        if isinstance(node.target, torch._ops.HigherOrderOperator) and "triton" not in node.target.name():
            what = f"there is no kernel for torch's `{node.target.name()}`"
            raise refusal(node, what, "A model makes the same launches in every call. For a branch, use torch.where.")


def refuse_shared_state(stored: dict[str, Tensor], mutated: list[str]) -> None:
    """torch.export takes two buffers for separate, even if one is a view of the other."""
    for name in (name for name in mutated if name in stored and stored[name].numel()):
        for other, tensor in stored.items():
            if tensor is not stored[name] and _overlap(stored[name], tensor) and not tensor.is_set_to(stored[name]):
                raise Error(f"the model changes `{name}`, which shares memory with `{other}`. Give each its own.")


def _overlap(first: Tensor, second: Tensor) -> bool:
    def end(tensor: Tensor) -> int:
        last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return int(tensor.data_ptr() + (last + 1) * tensor.element_size())

    return bool(second.numel() and first.data_ptr() < end(second) and second.data_ptr() < end(first))
