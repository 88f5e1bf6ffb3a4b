"""A kernel's TTIR from a written signature, with no launch and no device."""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from tritonrv.errors import Error
from tritonrv.plugin.activation import extended_triton
from tritonrv.plugin.compiler import LaunchOptions
from tritonrv.plugin.jit import KernelInMemory
from tritonrv.plugin.parameters import Parameter, parameters


def compile_signature(kernel: Any, signature: str) -> tuple[str, tuple[Parameter, ...]]:
    """Return the TTIR and the flat parameters for a signature such as `*fp32:16, i32, 1024`.

    As in `triton.tools.compile`, each parameter gets a type or a constant. After a type, `:16` promises
    a multiple of 16, and `:1` that the value is 1.
    """
    function = _jit_function(kernel)
    source = _specialised(function, signature)
    flat = parameters(source)
    with extended_triton():
        return KernelInMemory(source, LaunchOptions(debug=bool(function.debug))).function, flat


class Typed(NamedTuple):
    """Stands for an argument that is given at run time."""

    spelling: str  # of its type, such as "*fp32" or "i32"


def compile_typed(kernel: Any, arguments: Mapping[str, object], debug: bool) -> tuple[str, tuple[Parameter, ...]]:
    """As `compile_signature`. Each argument is `Typed`, a constant, or a plain tuple of those."""
    constants: dict[tuple[int, ...], object] = {}

    def spelling_of(argument: object, path: tuple[int, ...]) -> object:
        if isinstance(argument, Typed):
            return argument.spelling
        if isinstance(argument, tuple):
            return tuple(spelling_of(each, (*path, index)) for index, each in enumerate(argument))
        constants[path] = argument
        return "constexpr"

    types = {name: spelling_of(arguments[name], (position,)) for position, name in enumerate(kernel.arg_names)}
    source = ASTSource(kernel, types, constants)
    with extended_triton():
        return KernelInMemory(source, LaunchOptions(debug=debug)).function, parameters(source)


def _jit_function(kernel: Any) -> Any:
    """Return the `@triton.jit` function inside any autotuners and heuristics."""
    while not isinstance(kernel, JITFunction):
        if not hasattr(kernel, "fn"):
            raise Error(f"{getattr(kernel, '__name__', kernel)!r} is not a @triton.jit function")
        kernel = kernel.fn
    return kernel


def _specialised(function: Any, signature: str) -> Any:
    """Return the `ASTSource` that has the signature's types, constants and hints."""
    entries = [entry.strip() for entry in signature.split(",")] if signature.strip() else []
    if len(entries) != len(function.params):
        names = ", ".join(function.arg_names)
        raise Error(f"the signature has {len(entries)} entries, but {function.__name__} takes these: {names}")
    types, constants, attributes = {}, {}, {}
    for param, entry in zip(function.params, entries, strict=True):
        spelling, _, hint = (part.strip() for part in entry.partition(":"))
        if hint not in ("", "1", "16"):
            raise Error(f"`{entry}` in the signature has a hint other than `:1` and `:16`")
        try:
            constants[param.name] = 1 if hint == "1" else ast.literal_eval(spelling)
            types[param.name] = "constexpr"
        except (ValueError, SyntaxError):  # it is no literal, so it names a type
            if param.is_constexpr:
                raise Error(
                    f"`{param.name}` is a constexpr: the signature must give its value, not `{entry}`"
                ) from None
            types[param.name] = spelling
            attributes[(param.num,)] = [["tt.divisibility", 16]] if hint else []
    return ASTSource(function, types, constants, attributes)
