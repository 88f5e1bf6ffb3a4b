"""Operators that torch has only for CUDA tensors, made to take the CPU tensors that stand in for those."""

from contextlib import ExitStack
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

MATRIX_PRODUCTS = (torch.mm, torch.bmm, torch.addmm, torch.baddbmm)


def without_out_dtype(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Rewrite the arguments of a matrix product, so that the operands are widened in place of the result."""
    dtype = keywords["out_dtype"]

    def widened(value: Any) -> Any:
        return value.to(dtype) if isinstance(value, torch.Tensor) else value

    return tuple(map(widened, args)), {name: widened(value) for name, value in keywords.items() if name != "out_dtype"}


def is_custom(function: object) -> bool:
    """Whether `function` is an operator that a library has registered with torch."""
    if isinstance(function, OpOverloadPacket):
        return not function._qualified_op_name.startswith(("aten::", "prim"))
    return isinstance(function, OpOverload) and is_custom(function.overloadpacket)


def admit_cpu_tensors(undo: ExitStack, custom: Any) -> None:
    """If a library has registered its operator for CUDA alone, let CPU tensors go to the same Python function."""
    is_packet = isinstance(custom, OpOverloadPacket)
    overloads = [getattr(custom, name) for name in custom.overloads()] if is_packet else [custom]
    for op in overloads:
        has_python_for_cuda = f"{op.name().replace('::', '/')}/CUDA" in torch.library._impls
        if has_python_for_cuda and not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
            library = torch.library.Library(op.namespace, "IMPL")
            undo.callback(library._destroy)
            library.impl(op, torch.library.get_kernel(op, "CUDA").call_boxed, "CPU", with_keyset=True)
