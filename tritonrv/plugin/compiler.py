"""The back end. Its stages end at TTIR: only a launch knows which arguments overlap, so it compiles the rest."""

import functools
import hashlib
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import BaseBackend, GPUTarget

from tritonrv.errors import CompileError

# Libraries take the back end's name for a torch device type, and our tensors are the CPU's.
# TTIR is the same for every RISC-V target, so Triton sees just one.
TARGET = GPUTarget(backend="cpu", arch="riscv64", warp_size=32)


@dataclass(frozen=True)
class LaunchOptions:
    """The keywords of a launch, and what Triton's front end asks of a back end."""

    debug: bool = False
    enable_fp_fusion: bool = field(default_factory=lambda: os.environ.get("TRITON_DEFAULT_FP_FUSION") != "0")
    sanitize_overflow: bool = False
    arch: str = TARGET.arch
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4nv", "fp8e5", "fp8e4b8", "fp8e5b16", "fp8e4b15")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    default_dot_input_precision: str = "ieee"
    max_num_imprecise_acc_default: int = 0

    # Settings for GPUs, accepted and ignored.
    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    warp_size: int = TARGET.warp_size
    maxnreg: int | None = None
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 1
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    enable_reflect_ftz: bool = True
    allow_flush_denorm: bool = False
    extern_libs: Any = None
    ir_override: str | None = None
    instrumentation_mode: str = ""
    fpsan_homomorphic_casts: bool = False

    def hash(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


class Unverified:
    """Wraps a module or an op, and claims that it is valid.

    Triton's C++ verifier would refuse the sizes of its tiles, so none of Triton's passes may run on it.
    """

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def verify(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def __str__(self) -> str:
        return str(self.inner)


def _run_triton_passes(module: Any, metadata: dict[str, Any]) -> Any:
    """Run Triton's clean-up passes. Loops stay rolled, because our passes keep their carried values in registers."""
    metadata["name"] = module.get_entry_func_name()
    metadata["shared"] = 1  # scripts divide by it to size their grids
    if isinstance(module, Unverified):
        return module
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_combine(manager)
    passes.ttir.add_reorder_broadcast(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    try:
        manager.run(module, "make_ttir")
    except RuntimeError:
        raise CompileError(
            f"Triton refused {metadata['name']}, and has printed the line and the reason above"
        ) from None
    return module


def _generic_form(module: Any, _: dict[str, Any]) -> bytes:
    """Print the module in MLIR's generic form, which is the one that our front end parses.

    MLIR uses that form for a module that fails verification, and an unknown attribute makes it fail.
    """
    module.set_attr("generic", ir.builder(module.context).get_unit_attr())
    return str(module.str()).encode()


@functools.cache
def _sources_hash() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class RiscvBackend(BaseBackend):  # type: ignore[misc]
    binary_ext = "generic"

    @staticmethod
    def supports_target(target: Any) -> bool:
        return bool((target.backend, target.arch) == (TARGET.backend, TARGET.arch))

    def hash(self) -> str:
        return _sources_hash()

    def parse_options(self, options: dict[str, Any]) -> LaunchOptions:
        known = {option.name for option in fields(LaunchOptions)}
        return LaunchOptions(**{name: value for name, value in options.items() if name in known and value is not None})

    def add_stages(self, stages: dict[str, Any], options: LaunchOptions, language: Any = None) -> None:
        stages["ttir"] = _run_triton_passes
        stages[self.binary_ext] = _generic_form

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()

    def get_codegen_implementation(self, options: LaunchOptions) -> dict[str, Any]:
        from tritonrv.plugin.fp8e4b15 import convert

        return {"min_dot_size": lambda *_: (1, 1, 1), "convert_custom_types": convert}

    def load_dialects(self, context: Any) -> None:
        """TTIR needs no dialects beyond Triton's own."""

    def get_module_map(self) -> dict[str, Any]:
        """Map no modules: `language/generator.py` swaps functions where they are called, however they were imported."""
        return {}
