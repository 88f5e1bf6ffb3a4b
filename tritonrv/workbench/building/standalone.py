"""`build`: an ELF for each launch of a script, with its kernel's explanation inside, or an object for a signature."""

from collections.abc import Sequence
from pathlib import Path

from tritonrv.artifacts.objects import object_files
from tritonrv.artifacts.standalone import build_standalone_elf, with_explanation
from tritonrv.runtime.settings import Choices
from tritonrv.workbench.scripts import run_script
from tritonrv.workbench.variants import record_variants, variant_from_signature

Files = dict[str, dict[str, bytes]]  # by name, then by suffix, with the main file first


def build_script(
    script: Path,
    arguments: Sequence[str],
    choices: Choices,
    kernel: str | None,
    launch: int | None,
    rtol: float | None,
    atol: float | None,
) -> Files:
    files = {}
    for variant in record_variants(script, lambda: run_script(script, arguments), choices, kernel, launch):
        assert variant.recorded
        built = build_standalone_elf(variant.recorded, rtol, atol).files
        files[variant.name] = built | {".elf": with_explanation(built[".elf"], variant.explain().as_json())}
    return files


def build_signature(script: Path, kernel: str | None, signature: str, choices: Choices) -> Files:
    variant = variant_from_signature(script, kernel, signature, choices)
    return {variant.name: object_files(variant.binary)}
