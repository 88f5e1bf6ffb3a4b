"""Compiles what `torch.export` gives ahead of time, into one C function that needs no libc and no heap.

    exported program ─▶ weights/ ─▶ program/ ─▶ inductor/ ─▶ steps.py ─▶ artifacts/graph/
                        fewer bits  fold, fuse  kernels for   a graph of   the memory plan,
                                    and pack    the rest      launches     and the library

`compiling.py` calls those in turn, and `model.py` runs the result on a device. `operators/` has our own kernels. They
and Inductor's both come as the `Call`s of `calls.py`, whose tensors `buffers.py` places. `tracing.py` makes torch's
part faster. `decoders.py` exports a language model, with the cache of `decoder_cache.py`. This file imports no torch.
"""

from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, Any

from tritonrv import forks
from tritonrv.errors import Error
from tritonrv.models.weights.precision import Keep, Precision
from tritonrv.versions import check_torch

if TYPE_CHECKING:
    from tritonrv.models.model import Model

__all__ = ["compile", "export_decoder", "rounded"]


def compile(program: "Any | str | PathLike[str]", *, weights: str | None = None, keep: Keep = ()) -> "Model":
    """Compile an `ExportedProgram`, or a `.pt2` file that holds one, for the open device.

    Call the result as you would the module. It also has `reset()`, and `save(folder, name=...)`.

    `weights` is "fp16", "int8" or "int4", for linear layers and embeddings. `keep` names the layers that stay as they
    were exported, or is a dict from such names to other types.
    """
    precision = Precision(weights, keep)
    with forks.postponed():
        check_torch()  # another release may lack what is imported below
        from tritonrv.models.compiling import compile_model
        from tritonrv.models.devices import find_device
        from tritonrv.models.loading import exported_program

    device = find_device()
    return compile_model(exported_program(program), device, device.target, device.settings.board, precision)


def rounded(program: "Any | str | PathLike[str]", *, weights: str | None = None, keep: Keep = ()) -> Any:
    """Return a torch module that rounds weights and activations as the result of `compile` does, but runs on the host.

    It is for measuring what fewer bits cost in accuracy, on more data than a simulator could take.
    """
    precision = Precision(weights, keep)
    with forks.postponed():
        check_torch()
        from tritonrv.models.loading import exported_program
        from tritonrv.models.reference import rounded_module

    return rounded_module(exported_program(program), precision)


def export_decoder(module: Any, *, context: int = 512, most_tokens: int = 32) -> Any:
    """Export a causal language model of the `transformers` library in fp32, with its keys and values as state.

    The program takes `tokens`, of the shape [1, n], and `position`, the number of tokens before them. `n` is at most
    `most_tokens`, and `position + n` at most `context`. It returns the logits of the last token, as [1, vocabulary].
    """
    with forks.postponed():
        check_torch()
        if not find_spec("transformers"):
            raise Error('exporting a decoder needs the transformers library: pip install "transformers>=5"')
        from tritonrv.models import decoders

    return decoders.export_decoder(module, context=context, most_tokens=most_tokens)
