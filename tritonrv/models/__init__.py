"""Compiles what `torch.export` gives ahead of time, into one C function that needs no libc and no heap.

    exported program ─▶ program/ ─▶ inductor/ ─▶ steps.py ─▶ artifacts/graph/
                        fold, fuse  kernels for   a graph of   the memory plan,
                        and pack    the rest      launches     and the library

`compiling.py` calls those in turn, and `model.py` runs the result on a device. `operators/` has our own kernels. They
and Inductor's both come as the `Call`s of `calls.py`, whose tensors `buffers.py` places. This file imports no torch.
"""

from os import PathLike
from typing import TYPE_CHECKING, Any

from tritonrv.errors import Error

if TYPE_CHECKING:
    from tritonrv.models.model import Model

__all__ = ["compile", "export_decoder"]


def compile(program: "Any | str | PathLike[str]", *, weights: str | None = None) -> "Model":
    """Compile an `ExportedProgram`, or a `.pt2` file that holds one, for the open device.

    Call the result as you would the module. It also has `reset()`, and `save(folder, name=...)`.
    """
    from tritonrv import forks
    from tritonrv.versions import check_torch

    if weights is not None:
        raise Error(f"`weights` is {weights!r}, but this release can only keep weights as they are. Leave it out.")
    with forks.postponed():
        check_torch()  # another release may lack what is imported below
        from tritonrv.models.compiling import compile_model
        from tritonrv.models.devices import find_device
        from tritonrv.models.loading import exported_program

    device = find_device()
    return compile_model(exported_program(program), device, device.target, device.settings.board)


def export_decoder(module: Any, *, context: int = 512, most_tokens: int = 32) -> Any:
    """Export a causal language model of the `transformers` library in fp32, with its keys and values as state.

    The program takes `tokens`, of the shape [1, n], and `position`, the number of tokens before them. `n` is at most
    `most_tokens`, and `position + n` at most `context`. It returns the logits of the last token, as [1, vocabulary].
    """
    from importlib.util import find_spec

    from tritonrv import forks
    from tritonrv.versions import check_torch

    with forks.postponed():
        check_torch()
        if not find_spec("transformers"):
            raise Error('exporting a decoder needs the transformers library: pip install "transformers>=5"')
        from tritonrv.models import decoders

    return decoders.export_decoder(module, context=context, most_tokens=most_tokens)
