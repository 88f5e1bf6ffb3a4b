"""The constexprs that `tritonrv tune` saved, put into the launches for which they won.

A winner was only shown to give right results for one kernel text, target and set of argument shapes and values.
So it applies to exactly those, and any other launch runs as it is written.
"""

import contextlib
import copy
import hashlib
import os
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
from tritonrv.plugin.tuning.winners_file import ADVICE, Winner, read_winners, same_but_for_source
from tritonrv.text import notify_once

FILE_NAME = "tritonrv-tuning.json"
_HASH_DIGITS = 16


@dataclass(frozen=True)
class Call:
    """One launch, `kernel[grid](*args, **keywords)`. The kernel may be wrapped in an autotuner and heuristics."""

    kernel: Any
    grid: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def layers(self) -> list[Any]:
        """The kernel's wrappers, outermost first, and then the `@triton.jit` function itself."""
        layers = [self.kernel]
        while not isinstance(layers[-1], JITFunction) and hasattr(layers[-1], "fn"):
            layers.append(layers[-1].fn)
        return layers

    @property
    def function(self) -> Any:
        return self.layers[-1]

    @property
    def autotuner_configs(self) -> list[Any]:
        return [config for layer in self.layers if isinstance(layer, Autotuner) for config in layer.configs]

    @property
    def given(self) -> dict[str, Any]:
        """The value of each parameter that the call passes or that has a default, in the kernel's order."""
        defaults = {param.name: param.default for param in self.function.params if param.has_default}
        positional = dict(zip(self.function.arg_names, self.args, strict=False))
        named = defaults | positional | self.keywords
        return {name: named[name] for name in self.function.arg_names if name in named}

    def describe(self) -> dict[str, Any]:
        """Return everything that a winner depends on. Tuning files hold this, so it must stay as it is."""
        target = current_device().target
        sources = list(_sources(self.function, seen=set()))
        configs = [_describe(tuple(config.kwargs.items())) for config in self.autotuner_configs]
        digest = hashlib.sha256(repr(sources + configs).encode()).hexdigest()
        return {
            "kernel": self.function.__name__,
            "source": digest[:_HASH_DIGITS],
            "target": target.name,
            "vlen": target.vlen,
            "grid": "a function" if callable(self.grid) else _describe(self.grid),
            "arguments": dict(self._arguments()),
        }

    def _arguments(self) -> Iterator[tuple[str, str]]:
        """Describe each argument, and say which arrays start at the same address.

        Blocks that overlap are harmless when a kernel works out of place, but not when it works in place.
        """
        first_name_at: dict[int, str] = {}
        for name, value in self.given.items():
            description, pointer = _describe(value), adapt(value)
            if hasattr(pointer, "data_ptr"):
                first = first_name_at.setdefault(pointer.data_ptr(), name)
                if first != name:
                    description += f" at {first}"
            yield name, description

    def run(self, values: Mapping[str, Any] | None = None, grid: Sequence[int] | None = None) -> Any:
        """Make the launch. `values` replace some constexprs, and `grid` replaces a grid that is not a function."""
        if values is None:
            return self.kernel.run(*self.args, grid=self.grid, warmup=False, **self.keywords)
        overrides = dict(values)
        kernel = _pinned(self.kernel, overrides)
        args = [overrides.pop(name, arg) for name, arg in zip(self.function.arg_names, self.args, strict=False)]
        grid = self.grid if grid is None or callable(self.grid) else tuple(grid)
        return kernel.run(*args, grid=grid, warmup=False, **self.keywords | overrides)


def storable(value: Any) -> Any:
    """Return a constexpr in a form that JSON can hold."""
    return value if isinstance(value, int | float | str | None) else _describe(value)


def _describe(value: Any) -> str:
    """Return a text for a value that is the same in every run. An array is described by its dtype and shape."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_describe, value))})"
    if hasattr(value, "block_shape"):  # a tensor descriptor, whose block a config's hook may set
        return f"descriptor of {_describe(value.base)}"
    if getattr(value, "shape", ()) != () or hasattr(value, "data_ptr"):
        return f"{value.dtype}{list(getattr(value, 'shape', ()))}"
    text = repr(value)
    shows_address = " at 0x" in text
    return type(value).__name__ if shows_address else text


def _sources(function: Any, seen: set[int]) -> Iterator[str]:
    """Yield the text of a `@triton.jit` function, and of the functions and global constexprs that it uses.

    Triton's own cache key won't do, because it changes whenever a line is added above the function.
    """
    seen.add(id(function))
    yield function.src
    names = function.fn.__code__.co_names
    used = [function.fn.__globals__.get(name) for name in names]
    modules = [each for each in used if isinstance(each, ModuleType) and each.__name__.split(".")[0] != "triton"]
    used_through_modules = [vars(module).get(name) for module in modules for name in names]
    for value in used + used_through_modules:
        if isinstance(value, constexpr):
            yield _describe(value.value)
        elif isinstance(value, JITFunction) and id(value) not in seen:
            yield from _sources(value, seen)


def _pinned(kernel: Any, values: dict[str, Any]) -> Any:
    """Return a copy of a kernel's wrappers in which no heuristic or autotuner chooses other values than these.

    An autotuner passes its config's values itself, so those are removed from `values`.
    """
    if isinstance(kernel, JITFunction):
        return kernel
    pinned = copy.copy(kernel)
    if isinstance(kernel, Heuristics):
        pinned.values = {name: rule for name, rule in kernel.values.items() if name not in values}
    pinned.fn = _pinned(kernel.fn, values)
    if isinstance(kernel, Autotuner):
        config = _config_with(values, kernel.configs)
        for name in config.kwargs:
            values.pop(name, None)
        pinned.configs = [config]
        kernel.best_config = config
    return pinned


def _config_with(values: Mapping[str, Any], configs: list[Any]) -> Any:
    """Return a copy of the config that is closest to `values`, changed where it differs from them."""

    def agreeing(config: Any) -> set[str]:
        return {name for name, own in config.kwargs.items() if storable(own) == values.get(name, storable(own))}

    closest = copy.copy(max(configs, key=lambda config: len(agreeing(config))))
    kept = agreeing(closest)
    closest.kwargs = {name: own if name in kept else values[name] for name, own in closest.kwargs.items()}
    return closest


def file_for(call: Call) -> Path | None:
    """Return the tuning file. It lies beside the kernel's source, unless TRITONRV_TUNING names another or is `off`."""
    if chosen := os.environ.get("TRITONRV_TUNING"):
        return None if chosen == "off" else Path(chosen)
    return Path(call.function.fn.__code__.co_filename).with_name(FILE_NAME)


def _saved_winner(call: Call) -> Winner | None:
    path, name = file_for(call), call.function.__name__
    saved = read_winners(path) if path else []
    winners = [winner for winner in saved if winner["launch"]["kernel"] == name]
    if not winners:
        return None
    launch = call.describe()
    for winner in winners:
        if winner["launch"] == launch:
            _check_names(call, winner, path)
            notify_once(f"{name} runs with {_listed(winner)}, as saved in {path}")
            if winner.get("measure") == "estimated_cycles" and current_device().settings.caches:
                notify_once(f"{name} was tuned without the caches. To count them, run `tritonrv tune --caches`.")
            return winner
    if any(same_but_for_source(winner["launch"], launch) for winner in winners):
        notify_once(f"{name} has changed since it was tuned, so it runs as written")
    return None


def _listed(winner: Winner) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in winner["values"].items())


def _check_names(call: Call, winner: Winner, path: Path | None) -> None:
    """Refuse a winner that sets anything but constexprs and the values of an autotuner's configs.

    An unknown name can't just be skipped, because the saved grid is right only with all of the winner's values.
    """
    name = call.function.__name__
    configs = call.autotuner_configs
    constexprs = [param.name for param in call.function.params if param.is_constexpr]
    known = dict.fromkeys([*constexprs, *(key for config in configs for key in config.kwargs)])
    for key in winner["values"]:
        if key not in known:
            raise Error(f"{path}: `{key}` is not a constexpr of {name}. {suggest(key, known)}\n    {ADVICE}")
    if not winner["values"] and not configs:
        raise Error(f"{path}: the winner for {name} has no values\n    {ADVICE}")


def _run_winner(call: Call, winner: Winner) -> Any:
    """Launch with a winner's values.

    The winner ran when it was saved. So if Triton or the grid's function now refuses a value, the file has been edited,
    and the error names it.
    """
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
    """Ask `chooser` for each launch's winner, in place of reading the tuning file."""
    _choosers.append(chooser)
    try:
        yield
    finally:
        _choosers.remove(chooser)


def launching_winners(_: object) -> Callable[..., Any]:
    """Replace `kernel[grid]`, so that every launch first looks for its winner."""

    def __getitem__(kernel: Any, grid: Any) -> Any:
        def launch(*args: Any, **keywords: Any) -> Any:
            call = Call(kernel, grid, args, keywords)
            winner = _choosers[-1](call) if isinstance(call.function, JITFunction) else None
            return _run_winner(call, winner) if winner else call.run()

        return launch

    return __getitem__
