"""From a `@triton.jit` function to TTIR, without Triton's disk cache.

That cache's key takes 0.4 s to compute, longer than making the TTIR again. It also leaves out the kernel's file,
so that a kernel that has moved would keep its old source positions.
"""

import hashlib
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import triton
from triton import knobs
from triton._C.libtriton import ir
from triton.compiler.compiler import AsmDict, ASTSource, CompiledKernel, filter_traceback

from tritonrv import forks
from tritonrv.plugin.compiler import TARGET, LaunchOptions, RiscvBackend
from tritonrv.plugin.launcher import Launcher
from tritonrv.plugin.patching import require

require(CompiledKernel, "_init_handles")


def postponing_forks(original: Callable[..., Any]) -> Callable[..., Any]:
    """Hold back forks during a launch. A first launch imports modules and hashes the source, both under locks."""

    def run(function: Any, /, *args: Any, **keywords: Any) -> Any:
        with forks.postponed():
            return original(function, *args, **keywords)

    return run


def using_our_generator(original: Callable[..., Any]) -> Callable[..., Any]:
    """Make the TTIR of a RISC-V kernel with the code generator in `language/generator.py`."""

    def make_ir(source: Any, target: Any, options: Any, codegen_fns: Any, module_map: Any, context: Any) -> Any:
        if not isinstance(options, LaunchOptions):
            return original(source, target, options, codegen_fns, module_map, context)
        # The generator can't be imported until Triton has finished loading.
        from tritonrv.plugin.language.generator import generate

        return generate(source.fn, source, context, options, codegen_fns, module_map)

    return make_ir


def _generate(source: Any, options: LaunchOptions) -> Any:
    backend = RiscvBackend(TARGET)
    context = ir.context()
    ir.load_dialects(context)
    try:
        codegen_fns = backend.get_codegen_implementation(options)
        return source.make_ir(TARGET, options, codegen_fns, backend.get_module_map(), context)
    except Exception as error:
        filter_traceback(error)
        raise


class KernelInMemory(CompiledKernel):  # type: ignore[misc]
    """A compiled kernel that has no files behind it. Its `function` is the TTIR in generic form."""

    module = _module_pid = None
    n_regs, n_spills = 32, 0

    def __init__(self, source: Any, options: LaunchOptions) -> None:
        self.src = source
        self.hash = hashlib.sha256((source.hash() + options.hash()).encode()).hexdigest()
        metadata = {"hash": self.hash, "target": TARGET, "triton_version": triton.__version__, **vars(options)}
        stages: dict[str, Any] = {}
        RiscvBackend(TARGET).add_stages(stages, options)
        code = _generate(source, options)
        self.asm = AsmDict(source=str(code))
        for name, stage in stages.items():
            code = stage(code, metadata)
            self.asm[name] = code if isinstance(code, bytes) else str(code)
        self.metadata = namedtuple("KernelMetadata", metadata)(**metadata)
        self.metadata_group: dict[str, str] = {}
        self.packed_metadata = ()
        self.name = metadata["name"]
        self.kernel = code
        self.function: str = code.decode()
        self._run = Launcher(source, self.metadata)

    def _init_handles(self) -> None:
        """There is nothing to load."""


def compiling_in_memory(original: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a launch's kernel to a `KernelInMemory`, and call Triton's hooks as it would itself."""

    def _do_compile(
        function: Any, key: str, signature: Any, device: Any, constexprs: Any, options: Any, attrs: Any, warmup: bool
    ) -> Any:
        if not isinstance(options, LaunchOptions):
            return original(function, key, signature, device, constexprs, options, attrs, warmup)
        details = (key, signature, TARGET, device, constexprs, options, [attrs], warmup)
        if function._call_hook(knobs.runtime.jit_cache_hook, *details):
            return None
        kernel = KernelInMemory(ASTSource(function, signature, constexprs, attrs), options)
        kernel_cache = function.device_caches[device][0]
        kernel_cache[key] = kernel
        function._call_hook(knobs.runtime.jit_post_compile_hook, *details)
        return kernel

    return _do_compile


def keyed_on_ttir(original: Callable[..., str]) -> Callable[..., str]:
    """A direct call of `triton.compile` must have files. Key them on the raw TTIR, which can't be stale."""

    def get_cache_key(source: Any, backend: Any, options: Any, env_vars: Any) -> str:
        if not (isinstance(options, LaunchOptions) and isinstance(source, ASTSource)):
            return original(source, backend, options, env_vars)
        return "-".join([triton.__version__, backend.hash(), options.hash(), str(_generate(source, options))])

    return get_cache_key
