"""What tensors say of their device while `torch.compile` traces a function.

Dynamo answers such questions itself, from tensors that have no memory, so it can't tell which of them are the GPU's.
We say that every tensor is on the GPU if any input of the graph is.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from tritonrv.adapters.callers import sees_gpu
from tritonrv.adapters.gpu.cuda_tensors import GPU, on_gpu
from tritonrv.plugin.patching import after_import, replace

_ANSWERS = {"method_attr_device": GPU, "method_attr_is_cuda": True, "method_get_device": 0}


def redirect(undo: ExitStack) -> None:
    after_import(undo, "torch._dynamo.variables.tensor", lambda module: _answer_for_gpu(undo, module))


def _answer_for_gpu(undo: ExitStack, module: Any) -> None:
    def answering(original: Callable[..., Any], answer: object) -> Callable[..., Any]:
        def method(variable: Any, translator: Any) -> Any:
            if sees_gpu(translator) and on_gpu([argument.example for argument in translator.output.graphargs]):
                return module.VariableTracker.build(translator, answer)
            return original(variable, translator)

        return method

    for name, answer in _ANSWERS.items():
        replace(undo, module.TensorVariable, name, answering(getattr(module.TensorVariable, name), answer))
