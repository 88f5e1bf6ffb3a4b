"""One op of a library, and how it is judged."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

_generator = torch.Generator().manual_seed(0)


def data(*shape):
    return torch.randn(shape, generator=_generator)


def positive(*shape):
    return torch.rand(shape, generator=_generator) * 0.9 + 0.05


def integers(limit, *shape):
    return torch.randint(limit, shape, generator=_generator)


def learned(*shape, scale=1.0):
    """An input whose gradient is compared too."""
    return (data(*shape) * scale).requires_grad_()


@dataclass(frozen=True)
class Case:
    name: str
    inputs: Sequence[torch.Tensor]
    reference: Callable  # plain torch
    library: Callable | None = None  # None if the library takes the place of torch's own op
    enabled: Callable[[bool], AbstractContextManager] = nullcontext  # surrounds the forward pass, then the backward
    kernel: str | None = None  # one that must be among the launches
    tolerance: float = 1e-4  # for floats, as a share of the largest expected value
    device: str = "cuda"  # where the inputs lie

    @property
    def has_backward(self):
        return any(tensor.requires_grad for tensor in self.inputs)


def check(case, device):
    """Give the launches that the case made, or raise if it made none or a result is not torch's."""
    expected = _outputs(case.reference, inputs := _copies(case.inputs, case.device))
    seeds = [data(*output.shape).to(case.device, output.dtype) for output in expected if output.requires_grad]
    expected_gradients = (
        _gradients(expected, expected, inputs, _copies(seeds, case.device)) if case.has_backward else []
    )
    inputs, start = _copies(case.inputs, case.device), len(device.launches)
    with case.enabled(True):
        outputs = _outputs(case.library or case.reference, inputs)
    if len(device.launches) == start:
        raise AssertionError("it launched no kernel")
    _compare(outputs, expected, "output", case.tolerance)  # now, because a backward pass may work in place
    if case.has_backward:
        with case.enabled(False):
            gradients = _gradients(outputs, expected, inputs, seeds)
        _compare(gradients, expected_gradients, "gradient", case.tolerance)
    if case.kernel and case.kernel not in {launch.kernel for launch in device.launches[start:]}:
        raise AssertionError(f"it did not launch {case.kernel}")
    return device.launches[start:]


def _copies(tensors, device):
    return [tensor.detach().clone().to(device).requires_grad_(tensor.requires_grad) for tensor in tensors]


def _outputs(function, inputs):
    results = function(*inputs)
    return [torch.as_tensor(result) for result in (results if isinstance(results, tuple | list) else [results])]


def _gradients(outputs, expected, inputs, seeds):
    outputs = [output for output, like in zip(outputs, expected, strict=True) if like.requires_grad]
    return torch.autograd.grad(outputs, [tensor for tensor in inputs if tensor.requires_grad], seeds)


def _compare(results, expected, kind, share):
    """Floats must be within that share of the largest expected value, and the rest must be equal."""
    for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        inexact = wanted.is_floating_point() and wanted.numel()
        tolerance = share * float(wanted.detach().nan_to_num(0, 0, 0).abs().max()) if inexact else 0
        try:
            torch.testing.assert_close(got, wanted, rtol=0, atol=tolerance, equal_nan=True)
        except AssertionError as error:
            raise AssertionError(f"{kind} {number}: {' '.join(str(error).split())}") from None
