"""`torch.compile(model, backend="tritonrv")`. torch loads this file only when that name is asked for."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tritonrv.versions import check_torch

check_torch()  # another release may lack what is imported below

import torch
from torch._dynamo.eval_frame import OptimizeContext, innermost_backend
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._inductor import compile_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._triton import has_triton

from tritonrv.adapters.gpu.cuda_tensors import mark_on_gpu, on_gpu
from tritonrv.adapters.torch_compile.graph_breaks import unwatched, watched
from tritonrv.adapters.torch_compile.host import HostOp, host_ops
from tritonrv.adapters.torch_compile.torchao import use_quantised_kernels
from tritonrv.adapters.whole.recording import note_model_call
from tritonrv.errors import Error
from tritonrv.models.devices import find_device
from tritonrv.models.inductor.backend import CONFIG, as_cpu_backend
from tritonrv.models.inductor.decompositions import decompositions
from tritonrv.models.inductor.host_ops import ops_without_kernels
from tritonrv.models.origins import source_of
from tritonrv.plugin.activation import activate
from tritonrv.plugin.patching import replace
from tritonrv.runtime.device import Device
from tritonrv.text import notify


def backend(graph: Any, inputs: Sequence[Any], mode: str | None = None, options: Any = None) -> Callable[..., Any]:
    """Compile one graph. `options` are Inductor's. A `mode` chooses among ways to use a GPU, so it has no effect."""
    config = CONFIG | dict(options or {})
    if config["cpu_backend"] != "triton":
        raise Error(f"the option cpu_backend={config['cpu_backend']!r} would run the model on the host: leave it out")
    placeholders = graph.graph.find_nodes(op="placeholder")
    names = [_input_name(node, value) for node, value in zip(placeholders, inputs, strict=False)]
    with _as_cpu_backend(), sdpa_kernel(SDPBackend.MATH), torch._functorch.config.patch(enable_autograd_cache=False):
        compiled = compile_fx.compile_fx(graph, inputs, _compile_graph, config, decompositions(find_device().target))

    def run(*args: Any) -> Any:
        with unwatched(), _device() as device, note_model_call(device, list(zip(names, args, strict=True))) as results:
            outputs = compiled(*args)
            results += outputs
        return mark_on_gpu(outputs) if on_gpu(args) else outputs

    return run


def _input_name(node: Any, value: object) -> str | None:
    """Return what the model's code calls this argument, or None for one of its weights."""
    if isinstance(value, torch.nn.Parameter) or re.search(r"_(buffers|parameters)_|^l_self_", node.name):
        return None
    # Dynamo calls a local `x` "l_x_", and starts the name of a global with "g_".
    return re.sub(r"^[lg]_(kwargs_)?", "", node.name).strip("_")


def _compile_graph(module: Any, *args: Any, **keywords: Any) -> Any:
    """Inductor calls this for the forward graph, and for the backward graph when that is first needed."""
    use_quantised_kernels(module)
    left_on_host: list[HostOp] = []

    def find_host_ops(fused_nodes: list[Any]) -> list[Any]:
        for name, origin in ops_without_kernels(fused_nodes):
            source = source_of(origin) if origin else None
            left_on_host.append(HostOp(name, str(source or "")))
        return fused_nodes

    with _as_cpu_backend(), torch._inductor.config.patch(_post_fusion_custom_pass=find_host_ops):
        graph = compile_fx.compile_fx_inner(module, *args, **keywords)
    for op in dict.fromkeys(left_on_host):
        notify(f"{op} stays on the host")
    if call := getattr(graph, "current_callable", None):  # a graph that computes nothing has none

        def run(inputs: list[Any]) -> Any:
            with _as_cpu_backend(), _device() as device:
                host_ops(device).update(left_on_host)
                return call(inputs)

        graph.current_callable = run
    return graph


@contextmanager
def _device() -> Iterator[Device]:
    with activate(device := find_device()):
        yield device


@contextmanager
def _as_cpu_backend() -> Iterator[None]:
    with unwatched(), as_cpu_backend(find_device()):
        yield


@functools.wraps(has_triton)
def _has_triton() -> bool:
    """Say yes while a model is traced for our back end.

    Dynamo asks this before it takes a launch into a graph, and it traces the model before it calls `backend`.
    """
    try:
        compiler = InstructionTranslator.current_tx().output.compiler_fn
    except AttributeError:  # nothing is being traced
        compiler = None
    return getattr(compiler, "_compiler_name", None) == "tritonrv" or bool(has_triton())


_optimize = OptimizeContext.__call__


def _optimize_and_watch(context: Any, model: Any) -> Any:
    """Wrap a function for `torch.compile`, and watch for ops that it leaves outside its graphs.

    For a module or a class, Dynamo calls this again with the method.
    """
    compiled = _optimize(context, model)
    chosen = innermost_backend(context.callback)
    is_ours = getattr(chosen, "compiler_fn", chosen) is backend
    if is_ours and inspect.isfunction(compiled) and not context.fullgraph:
        return watched(compiled, find_device)
    return compiled


# Dynamo needs these two patches before it calls `backend`, so they are never undone. They change nothing for any other
# back end.
_for_process = ExitStack()
vars(_has_triton)["cache_clear"] = has_triton.cache_clear
replace(_for_process, torch.utils._triton, "has_triton", _has_triton)
replace(_for_process, OptimizeContext, "__call__", _optimize_and_watch)
