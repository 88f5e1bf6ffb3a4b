"""Everything that is changed in Triton while a device is open.

Triton has no hook for some of what we need, so a few of its functions are replaced while any device is open.
`_REPLACEMENTS` lists them all. Each replacement is a function of the original. The active driver is replaced as well,
by one that the caller gives.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import triton.language as tl
from triton.backends.driver import DriverBase

from tritonrv import forks
from tritonrv.plugin import arrays, jit
from tritonrv.plugin.current import open_default_on_demand
from tritonrv.plugin.language import sizes
from tritonrv.plugin.patching import add, missing, replace
from tritonrv.plugin.tuning import autotune, winners

_REPLACEMENTS: dict[str, Callable[[Any], Any]] = {
    "triton.runtime.jit:create_function_from_signature": arrays.binding_arrays,
    "triton.runtime.jit:JITFunction.run": jit.postponing_forks,
    "triton.runtime.jit:JITFunction._do_compile": jit.compiling_in_memory,
    "triton.runtime.jit:KernelInterface.__getitem__": winners.launching_winners,
    "triton.compiler.compiler:get_cache_key": jit.keyed_on_ttir,
    "triton.compiler.compiler:ASTSource.make_ir": jit.using_our_generator,
    "triton.language.core:validate_block_shape": sizes.allowing_any_size,
    "triton.tools.tensor_descriptor:TensorDescriptor.__post_init__": arrays.describing_arrays,
    "triton.tools.tensor_descriptor:TensorDescriptor.from_tensor": arrays.describing_whole_arrays,
    "triton.runtime.autotuner:Autotuner.run": autotune.tuning_for_each_device,
    "triton.runtime.autotuner:Autotuner.prune_configs": autotune.pruning_alike_configs,
    "triton.runtime.autotuner:Autotuner._bench": autotune.passing_over_faults,
    "triton.runtime.autotuner:Autotuner.check_disk_cache": autotune.skipping_disk_cache,
    "triton.runtime.autotuner:Autotuner.do_bench": lambda _: property(lambda _: autotune.do_bench),
    "triton.testing:do_bench": lambda _: autotune.do_bench,
    "triton.testing:do_bench_cudagraph": lambda _: autotune.do_bench,
}

_lock = forks.Lock()
_users = 0  # how many `replacements_in_place` blocks are open, in all threads
_undo = ExitStack()
_for_process: ExitStack | None = None  # never closed


def _replace_all(driver: DriverBase) -> ExitStack:
    with ExitStack() as undo:
        owner, name, _ = _find("triton.runtime.driver:driver._active")
        replace(undo, owner, name, driver)
        for target, replacement in _REPLACEMENTS.items():
            owner, name, original = _find(target)
            replace(undo, owner, name, replacement(original))
        # Triton 3.9 kept this stub, but not its public name.
        _, name, stub = _find("triton.language.core:advance")
        add(undo, tl, name, stub)
        return undo.pop_all()


def _find(target: str) -> tuple[Any, str, Any]:
    """Return the owner, the name and the present value of the attribute that "module:path" names."""
    module, _, path = target.partition(":")
    owners, _, name = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(f"{module}:{owners}")
        return owner, name, inspect.getattr_static(owner, name)
    except (ImportError, AttributeError) as error:
        raise missing(f"{module}.{path}") from error


@contextmanager
def replacements_in_place(driver: DriverBase) -> Iterator[None]:
    """Keep Triton patched while any thread is inside such a block. The first to enter supplies the driver."""
    global _users, _undo
    with forks.postponed(), _lock:
        if not _users:
            _undo = _replace_all(driver)
        _users += 1
    try:
        yield
    finally:
        with forks.postponed(), _lock:
            _users -= 1
            if not _users:
                _undo.close()


def replace_for_process(driver: DriverBase) -> None:
    """From now on, send launches outside any open device to one whose settings come from the environment."""
    global _for_process
    if _for_process is None:
        open_default_on_demand()
        stack = ExitStack()
        stack.enter_context(replacements_in_place(driver))
        _for_process = stack
