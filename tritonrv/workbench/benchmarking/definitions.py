"""How a user writes a benchmark, and how we find the benchmarks in a file."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonrv import forks
from tritonrv.errors import Error
from tritonrv.machine.files import NameOrPath
from tritonrv.workbench.scripts import import_script, users_code

TRITON = "Triton"  # the label of the kernel's side

Shape = tuple[Any, ...]

_importing = forks.Lock()


@dataclass(frozen=True)
class Baseline:
    """A C function to measure beside the kernel."""

    source: NameOrPath  # relative to the benchmark's file
    function: str | None = None  # by default, the benchmark's name
    flags: Sequence[str] = ()  # for the compiler, after -O3
    toolchain: NameOrPath | None = None  # by default, the kernel's


@dataclass(frozen=True, kw_only=True)
class Case:
    """A benchmark at one shape."""

    triton: Callable[[], object]  # makes the launches; if it returns arrays, they are checked in place of `output`
    output: Any  # the array that gets the result, or a tuple of them
    expected: Any = None  # what they must hold; by default, what Triton left in them
    arguments: Sequence[Any] = ()  # of the C functions: arrays, integers and floats
    flops: float = 0
    bytes: float | None = None  # that must be moved; by default, those of the arrays
    arithmetic: Any = None  # the dtype that it computes in, for the core's peak; by default, the output's
    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True)
class Benchmark:
    name: str
    make_case: Callable[..., Case]
    shapes: tuple[Shape, ...]
    baselines: dict[str, Baseline]  # by label; the first is 100%

    def __call__(self, *shape: Any) -> Case:
        try:
            inspect.signature(self.make_case).bind(*shape)
        except TypeError:
            takes = inspect.signature(self.make_case)
            raise Error(f"the shape {shape_label(shape)} doesn't fit the benchmark `{self.name}{takes}`") from None
        with users_code():
            case = self.make_case(*shape)
        if not isinstance(case, Case):
            raise Error(f"the benchmark `{self.name}` must return a Case, not {type(case).__name__}")
        return case


def benchmark(
    shapes: Sequence[Any], baselines: Mapping[str, Baseline | NameOrPath] | None = None
) -> Callable[[Callable[..., Case]], Benchmark]:
    """Mark a function that takes the parts of a shape and returns a `Case`. A path stands for `Baseline(path)`."""
    if callable(shapes) or not len(shapes):
        raise Error("a benchmark needs shapes, as in @benchmark(shapes=[(64, 64), (256, 256)])")
    if TRITON in (baselines or {}):
        raise Error(f"`{TRITON}` is the label of the kernel, so a baseline needs another")

    def decorate(function: Callable[..., Case]) -> Benchmark:
        folder = Path(function.__code__.co_filename).absolute().parent
        resolved = {
            label: _resolve_baseline(label, given, folder, function.__name__)
            for label, given in (baselines or {}).items()
        }
        tuples = tuple(tuple(shape) if isinstance(shape, tuple | list) else (shape,) for shape in shapes)
        return Benchmark(function.__name__, function, tuples, resolved)

    return decorate


def _resolve_baseline(label: str, given: Baseline | NameOrPath, folder: Path, default_function: str) -> Baseline:
    """Fill in a baseline's function, and make its paths absolute. They are relative to the benchmark's folder."""
    baseline = given if isinstance(given, Baseline) else Baseline(given)
    if isinstance(baseline.flags, str):
        raise Error(f"the flags of the baseline `{label}` must be a list, such as {baseline.flags.split()}")
    toolchain = baseline.toolchain
    if toolchain is not None and os.path.isfile(folder / toolchain):
        toolchain = folder / toolchain
    function = baseline.function or default_function
    return replace(baseline, source=folder / baseline.source, function=function, toolchain=toolchain)


def shape_label(shape: Shape) -> str:
    return "x".join(str(getattr(part, "__name__", part)) for part in shape)


def benchmarks_among(names: Mapping[str, Any]) -> dict[str, Benchmark]:
    """Return the benchmarks among a module's globals, leaving out those that it only imports."""
    found = [value for value in names.values() if isinstance(value, Benchmark)]
    return {each.name: each for each in found if each.make_case.__module__ == names["__name__"]}


def benchmarks_in(script: Path) -> dict[str, Benchmark]:
    with _importing:
        return benchmarks_among(import_script(script))
