"""Has Inductor compile a whole graph, and reads the result as calls of kernels on tensors of symbolic sizes.

With `fx_wrapper`, Inductor gives an FX graph of allocations, views and launches. That is run here on fake tensors.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table, triton_kernel_wrapper_mutation
from torch._inductor import compile_fx

from tritonrv.errors import Error
from tritonrv.machine.target import Target
from tritonrv.models.calls import Call, RunTime
from tritonrv.models.inductor.backend import CONFIG, as_cpu_backend
from tritonrv.models.inductor.host_ops import ops_without_kernels
from tritonrv.models.inductor.repairs import repaired
from tritonrv.models.operators.operator import ON_ANY_TENSORS, ON_DENSE_TENSORS, OPERATORS, Tensor
from tritonrv.models.origins import TOP_LEVEL, Origin, layer_of, refusal, source_of
from tritonrv.runtime.device import Device

_CONFIG = CONFIG | {
    "fx_wrapper": True,
    "triton.autotune_at_compile_time": False,  # it would run each kernel
    # Each buffer keeps its own name, which says whose layer it is. The memory plan is what lets buffers overlap.
    "allow_buffer_reuse": False,
    "inplace_buffers": False,
    "scalar_asserts": False,  # the caller's sizes are checked before the first launch
    "alignment_asserts": False,  # an FX wrapper can't hold them
    "joint_graph_constant_folding": False,  # that is done by now, and Inductor would take `x * 0` for 0
}
_LONGEST_REASON = 400
_NO_HOST = "Firmware has no torch to fall back on. Write it with other ops, or do it outside the model."


@dataclass
class Launches:
    calls: list[tuple[Call, Origin]] = field(default_factory=list)  # in their order
    outputs: Sequence[Tensor] = ()
    constants: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # Inductor's own: the fake and the real one


def launches_of(module: Any, inputs: Sequence[Any], device: Device, target: Target) -> Launches:
    """`inputs` are fake. Inductor needs some device to be open, but launches nothing on it."""
    without_kernels: list[tuple[str, Any]] = []
    origins: dict[str, deque[Origin]] = defaultdict(deque)  # of the launches that write each buffer, by its name

    def study(fused_nodes: list[Any]) -> list[Any]:
        without_kernels.extend(ops_without_kernels(fused_nodes))
        if without_kernels:
            raise NotImplementedError
        for fused in fused_nodes:
            for buffer in fused.get_outputs():
                for name in buffer.get_mutations() or [buffer.get_name()]:
                    origins[name].append(_origin_of_kernel(fused))
        return fused_nodes

    try:
        with as_cpu_backend(device), repaired(), torch._inductor.config.patch(_post_fusion_custom_pass=study):
            wrapper = compile_fx.compile_fx_aot(module, list(inputs), config_patches=dict(_CONFIG))
    except Error:
        raise
    except Exception as error:  # Inductor wraps whatever goes wrong, in errors of several kinds
        if without_kernels:
            raise _no_kernels(without_kernels) from None
        reason = " ".join(str(getattr(error, "inner_exception", error)).split())[:_LONGEST_REASON]
        raise Error(f"torch's Inductor can't compile this model: {reason}") from error
    reader = _Reader(wrapper, target, origins)
    with detect_fake_mode(inputs):
        outputs = reader.run(*inputs)
    reader.launches.outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    return reader.launches


def _origin_of_kernel(fused: Any) -> Origin:
    """A kernel may do the work of several layers. It goes by the last of them."""
    nodes = [node for part in fused.get_nodes() for node in part.node.origins]
    in_layers = [node for node in nodes if "nn_module_stack" in node.meta]
    layer = layer_of(max(in_layers)) if in_layers else TOP_LEVEL  # FX nodes compare by their place in the graph
    lookups = {source_of(node) for node in nodes if _may_take_indices(node.target)}
    return Origin(layer, lookups.pop() if len(lookups) == 1 else None)


def _may_take_indices(op: Any) -> bool:
    if op in (ON_ANY_TENSORS, ON_DENSE_TENSORS):
        return True
    arguments = op._schema.arguments if isinstance(op, torch._ops.OpOverload) else []
    return any(each.name in ("index", "indices") and "Tensor" in str(each.type) for each in arguments)


def _no_kernels(found: list[tuple[str, Any]]) -> Error:
    (name, origin), others = found[0], list(dict.fromkeys(name for name, _ in found))[1:]
    advice = _NO_HOST
    advice += f" As the model uses them, these have no kernel either: {', '.join(others)}." if others else ""
    advice += " If that is dropout, call .eval() before you export." if "rand" in name else ""
    what = f"there is no kernel for {name}"
    return refusal(origin, what, advice) if origin else Error(f"{what}. {advice}")


class _Reader(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, wrapper: Any, target: Target, origins: dict[str, deque[Origin]]) -> None:
        super().__init__(wrapper, garbage_collect_values=False)
        self.extra_traceback = False
        self.target, self.origins, self.launches = target, origins, Launches()

    def run_node(self, node: Any) -> Any:
        arguments, keywords = self.fetch_args_kwargs_from_env(node)
        if node.target in (ON_ANY_TENSORS, ON_DENSE_TENSORS):
            tensors, key = arguments
            operator, origin = OPERATORS[key], self._next_origin([node])
            results = tensors[:1] if operator.is_in_place else operator.results(*tensors)
            self.launches.calls += [(call, origin) for call in operator.calls(self.target, results, *tensors)]
            return results
        if node.target is triton_kernel_wrapper_mutation:
            given = node.kwargs["kwargs"]
            written = [each for name, each in given.items() if name.startswith(("out_ptr", "in_out_ptr"))]
            self.launches.calls.append((_call_of(**keywords), self._next_origin(written or list(given.values()))))
            return None
        if node.target is torch.as_strided:
            source, shape, strides, offset = arguments
            return source.as_strided(shape, strides, source.storage_offset() + offset)
        value = super().run_node(node)
        if node.op == "get_attr":
            self.launches.constants.append((torch.empty_strided(value.shape, value.stride(), dtype=value.dtype), value))
            return self.launches.constants[-1][0]
        return value

    def _next_origin(self, written: list[Any]) -> Origin:
        names = [each.name for each in written if isinstance(each, torch.fx.Node)]
        origins = [self.origins[name].popleft() for name in names if self.origins.get(name)]
        return origins[0] if origins else Origin()


def _call_of(kernel_idx: int, constant_args_idx: int, grid: Any, kwargs: dict[str, Any], **_: Any) -> Call:
    """Inductor's kernels assign to their integer parameters, so only those that it marks as such can be constexprs."""
    kernel = kernel_side_table.get_kernel(kernel_idx)
    arguments = {**kwargs, **kernel_side_table.get_constant_args(constant_args_idx)}
    for parameter in kernel.params:
        value = arguments.setdefault(parameter.name, parameter.default)
        if not parameter.is_constexpr and type(value) in (int, torch.SymInt):
            # A kernel may do any arithmetic on a size, which it calls ks0, ks1 and so on.
            is_wide = parameter.name.startswith("ks") or (isinstance(value, int) and abs(value) >= 2**31)
            arguments[parameter.name] = RunTime(value, "i64" if is_wide else "i32")
    (lengths,) = grid
    x, y, z = (*lengths, 1, 1)[:3]
    return Call(kernel, (x, y, z), arguments, checks_asserts=True)
