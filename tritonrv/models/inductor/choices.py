"""Steering Inductor to one Triton kernel for each matmul, and for each convolution of three axes.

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

_LARGEST_BLOCKS = {"BLOCK_M": 64, "BLOCK_N": 128, "BLOCK_K": 128}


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
        """Return only the first of a template's configs. A matmul's gets blocks that suit its matrices."""
        if template in (mm_template, bmm_template):
            overrides = {**(overrides or {}), **_blocks(inputs.mnk_symbolic())}
        first = next(iter(super().get_ktc(inputs, template, name, overrides)), None)
        return iter([first] if first else [])


def _blocks(lengths: tuple[Any, Any, Any]) -> dict[str, object]:
    """Choose a matmul's constexprs from its M, N and K."""
    blocks = {
        name: _block(length, largest) for (name, largest), length in zip(_LARGEST_BLOCKS.items(), lengths, strict=True)
    }
    _, _, k = lengths
    return {**blocks, "EVEN_K": bool(k % blocks["BLOCK_K"] == 0)}


def _block(length: Any, largest: int) -> int:
    """Choose a block that divides the length if one can, so that no work is wasted. It need not be a power of two."""
    is_static = isinstance(length, int) or length.is_number
    known = int(length) if is_static else 0
    if not known:
        return largest // 2
    if known <= largest:
        return known
    divisors = [block for block in range(largest // 4, largest + 1) if known % block == 0]
    return max(divisors, default=largest)
