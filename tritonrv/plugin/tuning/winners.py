"""The constexprs that `tritonrv tune` saved, put into the launches for which they won.

A winner was only shown to give right results for one kernel text, target and set of argument shapes and values.
So it applies to exactly those, and any other launch runs as it is written.
"""

import contextlib
import copy
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from triton.language import constexpr
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction

from tritonrv.errors import Error, KernelFault, KernelTimeout, ToolError
from tritonrv.machine.files import suggest
from tritonrv.plugin.arrays import adapt
from tritonrv.plugin.current import current_device
from tritonrv.plugin.tuning.winners_file import ADVICE, Winner, read_winners

FILE_NAME = "tritonrv-tuning.json"


@dataclass(frozen=True)
class Call:
    """`kernel[grid](*args, **keywords)`. The kernel may be wrapped in an autotuner and heuristics."""

    kernel: Any
    grid: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def layers(self) -> list[Any]:
        """From the outermost wrapper to the `@triton.jit` function."""
        layers = [self.kernel]
        while not isinstance(layers[-1], JITFunction) and hasattr(layers[-1], "fn"):
            layers.append(layers[-1].fn)
        return layers

    @property
    def function(self) -> Any:
        return self.layers[-1]

    @property
    def given(self) -> dict[str, Any]:
        """The kernel's parameters that the call names, and those that have a default."""
        defaults = {param.name: param.default for param in self.function.params if param.has_default}
        named = defaults | dict(zip(self.function.arg_names, self.args, strict=False)) | self.keywords
        return {name: named[name] for name in self.function.arg_names if name in named}

    def describe(self) -> dict[str, Any]:
        """All that a winner depends on."""
        target = current_device().target
        configs = [config.kwargs for layer in self.layers if isinstance(layer, Autotuner) for config in layer.configs]
        text = repr([*_sources(self.function, set()), *(_describe(tuple(each.items())) for each in configs)])
        return {
            "kernel": self.function.__name__,
            "source": hashlib.sha256(text.encode()).hexdigest()[:16],
            "target": target.name,
            "vlen": target.vlen,
            "grid": "a function" if callable(self.grid) else _describe(self.grid),
            "arguments": dict(self._arguments()),
        }

    def _arguments(self) -> Iterator[tuple[str, str]]:
        """Blocks that overlap are harmless out of place, but not in place, so say which arrays are the same."""
        firsts: dict[int, str] = {}
        for name, value in self.given.items():
            pointer = adapt(value)
            first = firsts.setdefault(pointer.data_ptr(), name) if hasattr(pointer, "data_ptr") else name
            yield name, _describe(value) + f" at {first}" * (first != name)

    def run(self, values: Mapping[str, Any] | None = None, grid: Sequence[int] | None = None) -> Any:
        """Launch it, with other values for some constexprs, and another grid if its own is not a function."""
        if values is None:
            return self.kernel.run(*self.args, grid=self.grid, warmup=False, **self.keywords)
        keywords = dict(values)
        kernel = _pinned(self.kernel, keywords)
        args = [keywords.pop(name, arg) for name, arg in zip(self.function.arg_names, self.args, strict=False)]
        grid = self.grid if grid is None or callable(self.grid) else tuple(grid)
        return kernel.run(*args, grid=grid, warmup=False, **self.keywords | keywords)


def storable(value: Any) -> Any:
    """A constexpr as JSON can hold it."""
    return value if isinstance(value, int | float | str | None) else _describe(value)


def _describe(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_describe, value))})"
    if hasattr(value, "block_shape"):  # a tensor descriptor, whose block a config's hook may set
        return f"descriptor of {_describe(value.base)}"
    if getattr(value, "shape", ()) != () or hasattr(value, "data_ptr"):
        return f"{value.dtype}{list(getattr(value, 'shape', ()))}"
    return text if " at 0x" not in (text := repr(value)) else type(value).__name__


def _sources(function: Any, seen: set[int]) -> Iterator[str]:
    """Its text, and that of what it uses. Triton's own key would change whenever a line is added above."""
    seen.add(id(function))
    yield function.src
    names = function.fn.__code__.co_names
    used = [function.fn.__globals__.get(name) for name in names]
    modules = [each for each in used if isinstance(each, ModuleType) and each.__name__.split(".")[0] != "triton"]
    for value in [*used, *(vars(module).get(name) for module in modules for name in names)]:
        if isinstance(value, constexpr):
            yield _describe(value.value)
        elif isinstance(value, JITFunction) and id(value) not in seen:
            yield from _sources(value, seen)


def _pinned(kernel: Any, values: dict[str, Any]) -> Any:
    """A copy of the wrappers that leaves these values alone. Those that an autotuner will pass leave `values`."""
    if isinstance(kernel, JITFunction):
        return kernel
    pinned = copy.copy(kernel)
    if isinstance(kernel, Heuristics):
        pinned.values = {name: rule for name, rule in kernel.values.items() if name not in values}
    pinned.fn = _pinned(kernel.fn, values)
    if isinstance(kernel, Autotuner):

        def agreeing(config: Any) -> set[str]:
            return {name for name, own in config.kwargs.items() if storable(own) == values.get(name, storable(own))}

        config = copy.copy(max(kernel.configs, key=lambda config: len(agreeing(config))))
        same = agreeing(config)
        config.kwargs = {name: own if name in same else values[name] for name, own in config.kwargs.items()}
        for name in config.kwargs:
            values.pop(name, None)
        pinned.configs, kernel.best_config = [config], config
    return pinned


def file_for(call: Call) -> Path | None:
    """Beside the kernel's source, unless TRITONRV_TUNING names another file or is `off`."""
    if chosen := os.environ.get("TRITONRV_TUNING"):
        return None if chosen == "off" else Path(chosen)
    return Path(call.function.fn.__code__.co_filename).with_name(FILE_NAME)


@functools.cache
def _say_once(notice: str) -> None:
    print(f"tritonrv: {notice}", file=sys.stderr)


def _saved_winner(call: Call) -> Winner | None:
    path, name = file_for(call), call.function.__name__
    winners = [each for each in (read_winners(path) if path else ()) if each["launch"]["kernel"] == name]
    launch = call.describe() if winners else {}
    for winner in winners:
        if winner["launch"] == launch:
            _check_names(call, winner, path)
            _say_once(f"{name} runs with {_listed(winner)}, as saved in {path}")
            return winner
    if any(winner["launch"] | {"source": launch["source"]} == launch for winner in winners):
        _say_once(f"{name} has changed since it was tuned, so it runs as written")
    return None


def _listed(winner: Winner) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in winner["values"].items())


def _check_names(call: Call, winner: Winner, path: Path | None) -> None:
    """A winner may set constexprs and whatever an autotuner sets. Its grid is right only with all of its values."""
    name = call.function.__name__
    configs = [config for layer in call.layers if isinstance(layer, Autotuner) for config in layer.configs]
    constexprs = [param.name for param in call.function.params if param.is_constexpr]
    known = dict.fromkeys([*constexprs, *(key for config in configs for key in config.kwargs)])
    for key in winner["values"]:
        if key not in known:
            raise Error(f"{path}: `{key}` is not a constexpr of {name}. {suggest(key, known)}\n    {ADVICE}")
    if not winner["values"] and not configs:
        raise Error(f"{path}: the winner for {name} has no values\n    {ADVICE}")


def _run_winner(call: Call, winner: Winner) -> Any:
    """It ran when it was saved. If Triton or a grid's function now refuses a value, that value has been edited."""
    try:
        return call.run(winner["values"], winner["grid"])
    except (KernelFault, KernelTimeout, ToolError, OSError):
        raise
    except Exception as error:
        what = f"{call.function.__name__} can't be launched with the saved {_listed(winner)}"
        raise Error(f"{file_for(call)}: {what}\n    {ADVICE}\n{type(error).__name__}: {error}") from error


_choosers: list[Callable[[Call], Winner | None]] = [_saved_winner]


@contextlib.contextmanager
def choosing_with(chooser: Callable[[Call], Winner | None]) -> Iterator[None]:
    """Ask this for each launch's winner, in place of the saved ones."""
    _choosers.append(chooser)
    try:
        yield
    finally:
        _choosers.remove(chooser)


def launching_winners(_: object) -> Callable[..., Any]:
    def __getitem__(kernel: Any, grid: Any) -> Any:
        def launch(*args: Any, **keywords: Any) -> Any:
            call = Call(kernel, grid, args, keywords)
            winner = _choosers[-1](call) if isinstance(call.function, JITFunction) else None
            return _run_winner(call, winner) if winner else call.run()

        return launch

    return __getitem__
