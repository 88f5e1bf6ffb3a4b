"""A call of a Triton kernel on tensors, and the TTIR for it. Whatever is known of the call is built into that."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tritonrv.compiler.ir.types import DType
from tritonrv.errors import Error
from tritonrv.plugin.launcher import memory_of
from tritonrv.plugin.parameters import Parameter, read_type
from tritonrv.plugin.signature import Typed, compile_typed
from tritonrv.runtime.device import Device
from tritonrv.runtime.request import Argument, Request

_SPELLINGS = {
    torch.bool: "u1", torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64",
    torch.uint8: "u8", torch.uint16: "u16", torch.uint32: "u32", torch.uint64: "u64",
    torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32", torch.float64: "fp64",
    torch.float8_e4m3fn: "fp8e4nv", torch.float8_e5m2: "fp8e5",
}  # fmt: skip


class RunTime(NamedTuple):
    """A number that a kernel must get at run time, though it may be known."""

    value: Any
    spelling: str  # of its type


@dataclass(frozen=True)
class Call:
    """A tensor, a `torch.SymInt` or a `RunTime` is given at run time. Any other argument is a constexpr."""

    kernel: Any
    grid: tuple[Any, Any, Any]
    arguments: Mapping[str, Any]  # One may be a tuple of others.
    multiply_adds: Any = 0
    checks_asserts: bool = False
    continues: bool = False  # It finishes what the call before it began, on the same tensors.

    def specialised(self) -> tuple[str, list[tuple[Parameter, Any]]]:
        """Return the TTIR, and each of its parameters with its argument."""
        names = self.kernel.arg_names
        types = tuple(_typed(self.arguments[name]) for name in names)
        # The text tells apart the constants that Python takes for equal, such as 0, 0.0 and -0.0.
        ttir, parameters = _compile(self.kernel, types, repr(types), self.checks_asserts)
        given = [each for name in names for each in _at_run_time(self.arguments[name])]
        return ttir, list(zip(parameters, given, strict=True))


def element_type(dtype: Any) -> tuple[DType, bool]:
    """Our type for one of torch's, and whether it is signed."""
    return read_type("a tensor", _spelling_of(dtype))


def _spelling_of(dtype: Any) -> str:
    if dtype not in _SPELLINGS:
        raise Error(f"the model has a tensor of {dtype}, which kernels can't take")
    return _SPELLINGS[dtype]


def launch_now(call: Call, device: Device) -> None:
    """Make a call whose tensors are real."""
    ttir, given = call.specialised()
    arguments = tuple(
        Argument(each.name, each.dtype, each.signed, *memory_of(each.name, tensor)) for each, tensor in given
    )
    device.launch(Request(ttir, call.grid, arguments))


def _typed(argument: Any) -> object:
    if isinstance(argument, torch.Tensor):
        return Typed("*" + _spelling_of(argument.dtype))
    if isinstance(argument, RunTime):
        return Typed(argument.spelling)
    if isinstance(argument, tuple):
        return tuple(map(_typed, argument))
    if isinstance(argument, torch.SymInt):
        return int(argument.node.expr) if argument.node.expr.is_number else Typed("i32")
    return argument


def _at_run_time(argument: Any) -> Iterator[Any]:
    if isinstance(argument, RunTime):
        yield argument.value
    elif isinstance(argument, tuple):
        for each in argument:
            yield from _at_run_time(each)
    elif isinstance(_typed(argument), Typed):
        yield argument


@functools.lru_cache(maxsize=1024)
def _compile(kernel: Any, types: tuple[object, ...], _: str, debug: bool) -> tuple[str, tuple[Parameter, ...]]:
    return compile_typed(kernel, dict(zip(kernel.arg_names, types, strict=True)), debug)
