"""From Triton's launch to the runtime's request."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from triton.backends.driver import decompose_descriptor
from triton.runtime.jit import TensorWrapper

from tritonrv.errors import Error
from tritonrv.plugin.arrays import adapt
from tritonrv.plugin.current import current_device
from tritonrv.plugin.parameters import Parameter, parameters
from tritonrv.runtime.request import Argument, Extent, Request


class Launcher:
    """Triton calls this to launch a compiled kernel. It hands the launch to the current device."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self.name = metadata.name
        self.fp_fusion = bool(metadata.enable_fp_fusion)
        self.parameters = parameters(source)
        # A library that relaunches a compiled kernel may leave out the constexprs, or all arguments that became
        # constant. The number of arguments tells which parameters they are for.
        every_position = list(range(len(source.fn.arg_names)))
        without_constexprs = [position for position in every_position if position not in source.fn.constexprs]
        without_constants = sorted({parameter.path[0] for parameter in self.parameters})
        self.positions_by_count = {
            len(positions): positions for positions in (without_constants, without_constexprs, every_position)
        }

    def __call__(self, x: int, y: int, z: int, stream: Any, ttir: str, packed: Any, details: Any, *rest: Any) -> None:
        enter_hook, exit_hook, *args = rest
        if len(args) not in self.positions_by_count:
            raise Error(f"{self.name} takes {max(self.positions_by_count)} arguments, but was given {len(args)}")
        given = dict(zip(self.positions_by_count[len(args)], args, strict=True))
        try:
            grid = (operator.index(x), operator.index(y), operator.index(z))
        except TypeError:
            raise Error(f"the grid of {self.name} must hold integers, but is {(x, y, z)}") from None
        arguments = tuple(_argument(parameter, given) for parameter in self.parameters)
        if enter_hook:
            enter_hook(details)
        current_device().launch(Request(ttir, grid, arguments, self.fp_fusion))
        if exit_hook:
            exit_hook(details)


def _argument(parameter: Parameter, given: dict[int, Any]) -> Argument:
    """Pick one parameter's value out of the launch's arguments, which are given by position."""
    value: Any = functools.reduce(operator.getitem, parameter.path, given)
    if parameter.part is not None:
        value = decompose_descriptor(value)[parameter.part]
    value, extent = adapt(value), None
    if parameter.is_pointer:
        value, extent = memory_of(parameter.name, value)
    elif not isinstance(value, (int, float) if parameter.dtype.is_float else int):
        raise Error(f"`{parameter.name}` must be a number of type {parameter.dtype}, not {type(value).__name__}")
    return Argument(parameter.name, parameter.dtype, parameter.signed, value, extent)


def memory_of(name: str, value: Any) -> tuple[int, Extent]:
    """Return a pointer's address, and all the memory that it may reach."""
    while isinstance(value, TensorWrapper):
        value = value.base
    if value is None or isinstance(value, int):
        bare_address = value or 0
        return bare_address, Extent(bare_address, 0)
    if not hasattr(value, "data_ptr"):
        raise Error(f"`{name}` must be an array or a tensor, not {type(value).__name__}")
    if isinstance(value, np.ndarray):
        extent = _array_extent(value)
    elif hasattr(value, "untyped_storage") and hasattr(storage := value.untyped_storage(), "nbytes"):
        if storage.device.type != "cpu":
            raise Error(f"`{name}` is on the device {storage.device}: pass a CPU tensor")
        extent = Extent(storage.data_ptr(), storage.nbytes(), owner=value)
    else:
        extent = Extent(value.data_ptr(), 0, owner=value)
    # torch gives a view with no elements a null pointer.
    address = value.data_ptr()
    return address, extent if address else Extent(0, 0)


def _array_extent(array: Any) -> Extent:
    """Return the memory of the outermost array that `array` is a view of."""
    start, end = byte_bounds(array)
    base = array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            start, end = byte_bounds(base)
        base = getattr(base, "base", None)
    return Extent(start, end - start, array.flags.writeable, array)
