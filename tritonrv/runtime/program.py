"""A kernel's text, parsed once and compiled once for each set of features and overlaps."""

import functools
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from tritonrv.compiler import frontend, pipeline
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.image import cache
from tritonrv.image.binary import Binary
from tritonrv.image.tools import Tools
from tritonrv.machine.target import Target
from tritonrv.runtime.pointers import PointerUse, pointer_use
from tritonrv.runtime.request import Argument


@dataclass(frozen=True, eq=False)
class Program:
    ttir: str
    kernel: Kernel  # as parsed
    pointers: PointerUse

    @functools.cached_property
    def may_wait(self) -> bool:
        """Whether it has a loop that could be waiting for another program."""
        inside = (op for loop in self.kernel.body.find(ops.While) for op in loop.walk())
        return any(isinstance(op, ops.Atomic) or (isinstance(op, ops.Load) and op.volatile) for op in inside)


@functools.lru_cache(maxsize=256)
def parse(ttir: str) -> Program:
    kernel = frontend.read_ttir(ttir)
    return Program(ttir, kernel, pointer_use(kernel))


@functools.lru_cache(maxsize=256)
def compile_program(program: Program, options: pipeline.Options, target: Target, tools: Tools) -> Binary:
    key = ("kernel", *_specialisation(program, options, target))
    compiled = cache.cached(key, lambda: pipeline.compile_kernel(program.kernel, target, options))
    return Binary(program.kernel.name, options.symbol, compiled, target, tools)


@functools.lru_cache(maxsize=256)
def _forecast(program: Program, options: pipeline.Options, target: Target) -> pipeline.Forecast | None:
    key = ("forecast", *_specialisation(program, options, target))
    return cache.cached(key, lambda: pipeline.forecast(program.kernel, target, options))


def _specialisation(program: Program, options: pipeline.Options, target: Target) -> tuple[object, ...]:
    # A set's repr differs between processes, so sets go into the key in order.
    features = replace(target, extensions=frozenset()), target.isa
    chosen = astuple(replace(options, disabled=frozenset())), sorted(options.disabled)
    return cache.sources_digest(), program.ttir, features, chosen


class Numbers(NamedTuple):
    """What compiling needs to know of a launch."""

    arguments: Sequence[float]  # Only those of integer parameters are read.
    grid: tuple[int, int, int]

    def given_to(self, formulas: pipeline.HostFormulas) -> tuple[int, ...]:
        return tuple(int(self.arguments[position]) for position in formulas.parameters)


def compile_for_launch(
    program: Program, options: pipeline.Options, target: Target, tools: Tools, arguments: Sequence[Argument],
    grid: tuple[int, int, int],
) -> tuple[pipeline.Options, Binary]:  # fmt: skip
    return compile_for_numbers(program, options, target, tools, Numbers([each.value for each in arguments], grid))


def compile_for_numbers(
    program: Program, options: pipeline.Options, target: Target, tools: Tools, launch: Numbers
) -> tuple[pipeline.Options, Binary]:
    """Compile code that is right for this launch. Return it with the options that made it.

    The compiler assumes that indices don't overflow, and says how to check that. An op that fails its check is
    compiled again without the assumption. A matrix product is compiled for the plan that suits these sizes best.
    """
    options = replace(options, host_checks="host_checks" not in options.disabled)
    while True:
        options = replace(options, product_plans=())
        if options.host_checks and (forecast := _forecast(program, options, target)):
            plans = _plan_product(forecast, launch.given_to(forecast.formulas), launch.grid, target)
            options = replace(options, product_plans=plans)
        binary = compile_program(program, options, target, tools)
        checks = binary.compiled.launch_checks
        failed = _failed_checks(checks, launch.given_to(checks.formulas), launch.grid)
        if not failed:
            return options, binary
        options = replace(options, failed_checks=tuple(sorted(failed.union(options.failed_checks))))


def compile_for_range(
    program: Program, options: pipeline.Options, target: Target, tools: Tools, smallest: Numbers, largest: Numbers
) -> tuple[pipeline.Options, Binary]:
    """Compile code that is right for any arguments, since it checks them itself, and fast for those in this range."""
    if forecast := _forecast(program, options, target):
        least, most = (forecast.sizes(each.given_to(forecast.formulas), each.grid) for each in (smallest, largest))
        options = replace(options, product_plans=forecast.plans_between(least, most, target))
    return options, compile_program(program, options, target, tools)


_failed_checks = functools.lru_cache(maxsize=1024)(pipeline.LaunchChecks.failures)
_plan_product = functools.lru_cache(maxsize=1024)(pipeline.Forecast.plans)
