"""`export`: a library of the kernels that signatures describe, or of those that a script launches."""

import ast
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tritonrv.artifacts.export import Export, Parameter, build_library, exports_for_launches, with_overlaps
from tritonrv.compiler.pipeline import Options
from tritonrv.plugin.signature import compile_signature
from tritonrv.runtime.program import parse
from tritonrv.runtime.settings import Choices, settings_for_build
from tritonrv.workbench.scripts import run_script
from tritonrv.workbench.variants import find_kernel, record_variants


def export_signatures(
    script: Path, name: str, described: Sequence[tuple[str | None, str, str | None]], overlaps: Sequence[str],
    choices: Choices,
) -> tuple[dict[str, bytes], list[str]]:  # fmt: skip
    """Build a library from written signatures, and return its files and the names of its kernels.

    Each entry of `described` holds NAME or NAME=C_NAME, a signature, and perhaps a grid.
    """
    settings, target, board = settings_for_build(choices)
    exports = []
    for named, signature, grid in described:
        wanted, _, alias = (named or "").partition("=")
        own_name, kernel = find_kernel(script, wanted or None, choices)
        ttir, flat = compile_signature(kernel, signature)
        parameters = [Parameter(each.name, each.dtype, each.signed, each.is_pointer) for each in flat]
        origin = f"{script.name} with the signature {signature}"
        constants = _constants(kernel, signature)
        exports.append(Export(alias or own_name, parse(ttir), parameters, Options(), origin, grid, constants))
    files = build_library(name, with_overlaps(exports, overlaps), target, board, settings.tools)
    return files, [export.name for export in exports]


def export_launches(
    script: Path, arguments: Sequence[str], name: str, kernel: str | None, launch: int | None, grid: str | None,
    overlaps: Sequence[str], choices: Choices,
) -> tuple[dict[str, bytes], list[str]]:  # fmt: skip
    """Build a library of each different code that a script launches. Return its files and the kernels' names."""
    variants = record_variants(script, lambda: run_script(script, arguments), choices, kernel, launch)
    launches = [variant.recorded for variant in variants if variant.recorded]
    exports = with_overlaps(exports_for_launches(launches, script.name, grid), overlaps)
    binary = variants[0].binary
    files = build_library(name, exports, binary.target, launches[0].board, binary.tools)
    return files, [export.name for export in exports]


def _constants(kernel: Any, signature: str) -> dict[str, int]:
    """Return the integers that a signature fixes, by parameter. A grid's expression may use them."""
    while not hasattr(kernel, "arg_names"):
        kernel = kernel.fn
    constants = {}
    for name, entry in zip(kernel.arg_names, signature.split(","), strict=False):
        with contextlib.suppress(ValueError, SyntaxError):
            hint = entry.partition(":")[2].strip()
            value = 1 if hint == "1" else ast.literal_eval(entry.strip())
            if isinstance(value, int):
                constants[name] = int(value)
    return constants
