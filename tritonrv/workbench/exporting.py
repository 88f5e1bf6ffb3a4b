"""What `export` writes: a library of the kernels that signatures describe, or of those that a script launches."""

import ast
import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonrv.errors import Error
from tritonrv.pipeline import Options
from tritonrv.plugin.signature import compile_signature
from tritonrv.runtime.export import Export, Parameter, build_library
from tritonrv.runtime.program import parse
from tritonrv.runtime.settings import Choices, settings_for_build
from tritonrv.workbench.scripts import run_script
from tritonrv.workbench.variants import find_kernel, record


def export_signatures(
    script: Path, name: str, described: Sequence[tuple[str | None, str, str | None]], overlaps: Sequence[str],
    choices: Choices,
) -> tuple[dict[str, bytes], list[str]]:  # fmt: skip
    """The files, and the kernels' names. Each is described by NAME or NAME=C_NAME, a signature, and perhaps a grid."""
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
    files = build_library(name, _with_overlaps(exports, overlaps), target, board, settings.tools)
    return files, [export.name for export in exports]


def export_launches(
    script: Path, arguments: Sequence[str], name: str, kernel: str | None, launch: int | None, grid: str | None,
    overlaps: Sequence[str], choices: Choices,
) -> tuple[dict[str, bytes], list[str]]:  # fmt: skip
    """The files, and the kernels' names. There is one for each different code that the script launches."""
    variants = record(script, lambda: run_script(script, arguments), choices, kernel, launch)
    distinct, seen = dict[object, Export](), Counter[str]()
    for variant in variants:
        assert variant.recorded
        job, key = variant.recorded.job, (variant.program.ttir, variant.options)
        if key not in distinct:
            given = job.snapshot.arguments
            parameters = [Parameter(each.name, each.dtype, each.signed, each.extent is not None) for each in given]
            values = "".join(f", {each.name} = {each.value}" for each in given if each.extent is None)
            origin = f"a launch in {script.name} with the grid {job.grid}{values}. "
            origin += "Its constexprs, and any argument that was 1, are built in."
            seen[job.kernel.name] += 1
            numbered = job.kernel.name + (f"_{seen[job.kernel.name]}" if seen[job.kernel.name] > 1 else "")
            distinct[key] = Export(numbered, job.program, parameters, job.options, origin, grid)
    exports, binary = _with_overlaps(list(distinct.values()), overlaps), variants[0].binary
    assert variants[0].recorded
    files = build_library(name, exports, binary.target, variants[0].recorded.board, binary.tools)
    return files, [export.name for export in exports]


def _constants(kernel: Any, signature: str) -> dict[str, int]:
    while not hasattr(kernel, "arg_names"):
        kernel = kernel.fn
    constants = {}
    for name, entry in zip(kernel.arg_names, signature.split(","), strict=False):
        with contextlib.suppress(ValueError, SyntaxError):
            value = 1 if entry.partition(":")[2].strip() == "1" else ast.literal_eval(entry.strip())
            if isinstance(value, int):
                constants[name] = int(value)
    return constants


def _with_overlaps(exports: list[Export], overlaps: Sequence[str]) -> list[Export]:
    """Each overlap names pointers, as in `x,out`, and applies to every kernel that has them all."""
    exports = list(exports)
    for overlap in overlaps:
        names, applied = {name.strip() for name in overlap.split(",")}, False
        for at, export in enumerate(exports):
            group = {index for index, each in enumerate(export.parameters) if each.is_pointer and each.name in names}
            if len(group) == len(names) > 1:
                joined = [other for other in export.options.overlapping if group.intersection(other)]
                apart = [other for other in export.options.overlapping if other not in joined]
                groups = tuple(sorted([*apart, tuple(sorted(group.union(*joined)))]))
                exports[at], applied = replace(export, options=replace(export.options, overlapping=groups)), True
        if not applied:
            raise Error(f"--overlap takes two or more pointers of one kernel, such as x,out, and not {overlap!r}")
    return exports
