"""`torch.compile(model, backend="tritonrv")`. torch loads this file only when that name is asked for.

Inductor already writes Triton for CPU tensors, given a Triton back end called "cpu". We are that back end only while
one of our own graphs is compiled or run, so other models in the process compile as before.
"""

import atexit
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tritonrv.versions import check_torch

check_torch()  # another release may lack what is imported below

import torch
import triton
from torch._dynamo.eval_frame import OptimizeContext, innermost_backend
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._inductor import compile_fx, ir
from torch._inductor.runtime import benchmarking
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._triton import has_triton, triton_backend, triton_hash_with_backend

from tritonrv import forks
from tritonrv.adapters.gpu.cuda_tensors import mark_on_gpu, on_gpu
from tritonrv.adapters.torch_compile import inductor_choices
from tritonrv.adapters.torch_compile.decompositions import decompositions
from tritonrv.adapters.torch_compile.graph_breaks import unwatched, watched
from tritonrv.adapters.torch_compile.host import HostOp, host_ops, is_in_model
from tritonrv.adapters.whole.recording import note_model_call
from tritonrv.errors import Error
from tritonrv.plugin.activation import activate
from tritonrv.plugin.compiler import RiscvBackend
from tritonrv.plugin.current import any_device_open, current_device
from tritonrv.plugin.driver import RiscvDriver
from tritonrv.plugin.patching import replace
from tritonrv.plugin.tuning.autotune import do_bench
from tritonrv.runtime.device import Device

_CONFIG = {
    "cpu_backend": "triton",
    "max_autotune_gemm": True,  # without it, matmuls and convolutions are left to torch
    "max_autotune_gemm_backends": "ATEN,TRITON",
    "max_autotune_conv_backends": "ATEN,TRITON",
    "benchmark_epilogue_fusion": False,
    "pattern_matcher": False,  # its patterns lead to the host's fused attention and oneDNN
    "layout_optimization": False,
    "comprehensive_padding": False,
    # Inductor takes the count of a reduction's loops for the index of a maximum, even after it has reordered them.
    # That makes `argmax` and the indices of max pooling wrong for a transposed input.
    "pick_loop_orders": False,
    "triton.autotune_pointwise": False,
    "compile_threads": 1,  # a worker process would have no device
    # The keys of these caches don't say which RISC-V target an entry was for, and a hit would skip our hooks.
    "fx_graph_cache": False,
    "autotune_local_cache": False,
}
_VIEWS = ("aten.view.dtype", "aten.view_as_real.default", "aten.view_as_complex.default", "aten.reshape.default")
_patches = ExitStack()  # what `_as_cpu_backend` has changed, for the thread that holds the lock
_compiling = forks.Lock(recover=_patches.close)


def backend(graph: Any, inputs: Sequence[Any], mode: str | None = None, options: Any = None) -> Callable[..., Any]:
    """Compile one graph. `options` are Inductor's. A `mode` chooses among ways to use a GPU, so it has no effect."""
    config = _CONFIG | dict(options or {})
    if config["cpu_backend"] != "triton":
        raise Error(f"the option cpu_backend={config['cpu_backend']!r} would run the model on the host: leave it out")
    placeholders = graph.graph.find_nodes(op="placeholder")
    names = [_input_name(node, value) for node, value in zip(placeholders, inputs, strict=False)]
    with _as_cpu_backend(), sdpa_kernel(SDPBackend.MATH), torch._functorch.config.patch(enable_autograd_cache=False):
        compiled = compile_fx.compile_fx(graph, inputs, _compile_graph, config, decompositions())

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


def _compile_graph(*args: Any, **keywords: Any) -> Any:
    """Inductor calls this for the forward graph, and for the backward graph when that is first needed."""
    left_on_host: list[HostOp] = []

    def find_host_ops(fused_nodes: list[Any]) -> list[Any]:
        for fused in fused_nodes:
            for part in fused.get_nodes():
                if op := _host_op(part.node):
                    left_on_host.append(op)
        return fused_nodes

    with _as_cpu_backend(), torch._inductor.config.patch(_post_fusion_custom_pass=find_host_ops):
        graph = compile_fx.compile_fx_inner(*args, **keywords)
    for op in dict.fromkeys(left_on_host):
        print(f"tritonrv: {op} stays on the host", file=sys.stderr)
    if call := getattr(graph, "current_callable", None):  # a graph that computes nothing has none

        def run(inputs: list[Any]) -> Any:
            with _as_cpu_backend(), _device() as device:
                host_ops(device).update(left_on_host)
                return call(inputs)

        graph.current_callable = run
    return graph


def _host_op(node: Any) -> HostOp | None:
    """Return the op that torch's own library computes for a node of Inductor's IR, or None if it computes nothing."""
    if not isinstance(node, ir.ExternKernel) or isinstance(node, ir.MultiOutput | ir.UserDefinedTritonKernel):
        return None
    origins = [origin for origin in (node.origin_node, node.fx_node, *node.origins) if origin is not None]
    name = str(node.op_overload or (origins[0].target if origins else type(node).__name__))
    if name in _VIEWS or isinstance(node, ir.AssertScalar):
        return None
    return HostOp(name, _line_of_model(origins[0]) if origins else "")


def _line_of_model(origin: Any) -> str:
    """Return the innermost "FILE:LINE" of the model in an FX node's stack trace, or an empty string."""
    frames = re.findall(r'File "(.*)", line (\d+)', origin.meta.get("stack_trace") or "")
    in_model = [f"{file}:{line}" for file, line in frames if is_in_model(file)]
    return in_model[-1] if in_model else ""


@functools.cache
def _default_device() -> Device:
    device = Device()
    atexit.register(device.close)
    return device


def _find_device() -> Device:
    """Return the open device, or else open one with settings from the environment.

    A user who names this back end has asked for a device.
    """
    return current_device() if any_device_open() else _default_device()


@contextmanager
def _device() -> Iterator[Device]:
    with activate(device := _find_device()):
        yield device


class _CpuBackend(RiscvBackend):
    """The back end for the CPU target that Inductor makes up.

    It leaves our own target to `RiscvBackend`, because Triton refuses two back ends for one target.
    """

    @staticmethod
    def supports_target(target: Any) -> bool:
        return bool(target.backend == "cpu") and not RiscvBackend.supports_target(target)


@contextmanager
def _as_cpu_backend() -> Iterator[None]:
    """Be Triton's "cpu" back end for a while. Blocks may nest, and only the outermost one patches anything."""
    with forks.postponed(), _compiling, unwatched(), _device(), ExitStack() as outermost:
        is_registered = getattr(triton.backends.backends.get("cpu"), "compiler", None) is _CpuBackend
        if not is_registered:
            undo = outermost.enter_context(_patches)
            _register_cpu_backend(undo)
            replace(undo, benchmarking.Benchmarker, "benchmark_cpu", lambda _, function, **__: do_bench(function))
            inductor_choices.prefer_triton(undo)
        yield


def _register_cpu_backend(undo: ExitStack) -> None:
    backends = triton.backends.backends
    before = dict(backends)

    def restore() -> None:
        del backends["cpu"]
        backends.update(before)

    undo.callback(restore)
    backends["cpu"] = triton.backends.Backend(_CpuBackend, RiscvDriver)
    _forget_backends()
    undo.callback(_forget_backends)


def _forget_backends() -> None:
    """Clear what torch has cached about Triton's back ends."""
    for cached in (has_triton, triton_backend, triton_hash_with_backend):
        cached.cache_clear()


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
        return watched(compiled, _find_device)
    return compiled


# Dynamo needs these two patches before it calls `backend`, so they are never undone. They change nothing for any other
# back end.
_for_process = ExitStack()
vars(_has_triton)["cache_clear"] = has_triton.cache_clear
replace(_for_process, torch.utils._triton, "has_triton", _has_triton)
replace(_for_process, OptimizeContext, "__call__", _optimize_and_watch)
