"""Steering Inductor to one Triton kernel for each matmul and convolution.

Left alone it would time a score of kernels against torch's own, and each trial here is a compilation and a simulation.
"""

from contextlib import ExitStack
from typing import Any

from torch._inductor import select_algorithm
from torch._inductor.choices import InductorChoices
from torch._inductor.kernel.bmm import bmm_template
from torch._inductor.kernel.mm import mm_template
from torch._inductor.virtualized import V

from tritonrv.plugin.patching import replace, require

require(InductorChoices, "get_ktc")

_MOST = {"BLOCK_M": 64, "BLOCK_N": 128, "BLOCK_K": 128}


def prefer_triton(undo: ExitStack) -> None:
    selector = select_algorithm.get_algorithm_selector_cache()
    require(selector, "preprocessing_fns")
    replace(undo, selector, "preprocessing_fns", [*selector.preprocessing_fns, _first_in_triton])
    undo.enter_context(V.set_choices_handler(_Choices()))


def _first_in_triton(choices: list[Any]) -> list[Any]:
    ours = [choice for choice in choices if isinstance(choice, select_algorithm.TritonTemplateCaller)]
    return (ours or choices)[:1]


class _Choices(InductorChoices):  # type: ignore[misc]
    def get_ktc(self, inputs: Any, template: Any, name: str, overrides: Any = None) -> Any:
        """The configs of one template."""
        if template in (mm_template, bmm_template):
            overrides = {**(overrides or {}), **_blocks(inputs.mnk_symbolic())}
        first = next(iter(super().get_ktc(inputs, template, name, overrides)), None)
        return iter([first] if first else [])


def _blocks(lengths: tuple[Any, Any, Any]) -> dict[str, object]:
    """Blocks need not be powers of two here, so they divide the matrices where they can, and no work is wasted."""
    blocks = {}
    for (name, most), length in zip(_MOST.items(), lengths, strict=True):
        known = int(length) if isinstance(length, int) or length.is_number else 0
        divisors = [block for block in range(most // 4, most + 1) if known % block == 0]
        blocks[name] = known if 0 < known <= most else max(divisors, default=most) if known else most // 2
    return {**blocks, "EVEN_K": bool(lengths[2] % blocks["BLOCK_K"] == 0)}
