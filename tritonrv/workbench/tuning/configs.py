"""Which values of its constexprs a launch is tried with, and which grids go with them."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from triton.runtime.autotuner import Autotuner

from tritonrv.plugin.arrays import adapt
from tritonrv.plugin.tuning.winners import Call, storable
from tritonrv.workbench.tuning.trials import Grid

Values = dict[str, Any]

_BLOCK_SIZE = re.compile(r".*(BLOCK|TILE).*|B_?[MNKD]", re.IGNORECASE)
_MOST_GRIDS = 6
_MOST_DOUBLINGS = 3  # for a kernel with one block size; each further one takes a doubling away


def constexprs(call: Call) -> list[str]:
    return [param.name for param in call.function.params if param.is_constexpr]


def as_written(call: Call) -> list[Values]:
    """Return the configs that the script itself would choose from.

    Those are all of its autotuner's configs, except that ones which differ only in GPU settings count as one. A kernel
    with no autotuner has one config, which sets no values.
    """
    tuner = next((layer for layer in call.layers if isinstance(layer, Autotuner)), None)
    if tuner is None:
        return [{}]
    configs = tuner.configs
    if tuner.early_config_prune:
        named = dict(zip(tuner.arg_names, map(adapt, call.args), strict=False))
        configs = tuner.early_config_prune(configs, named, **call.keywords | {"grid": call.grid, "warmup": False})
    names = call.function.arg_names
    return _distinct([{name: storable(each.kwargs[name]) for name in names if name in each.kwargs} for each in configs])


def candidates(call: Call, asked: Mapping[str, Sequence[Any]]) -> list[Values]:
    """Return every combination to try, with the launch as written first. There are none if nothing can be varied."""
    own = as_written(call)
    if not asked and own == [{}]:
        asked = _around_block_sizes(call)
        if not asked:
            return []
    written = {name: storable(call.given[name]) for name in asked if name in call.given}
    combinations = [dict(zip(asked, values, strict=True)) for values in itertools.product(*asked.values())]
    varied = [config | values for config in own for values in combinations]
    return _distinct([written | own[0], *varied])


def _integer_arguments(call: Call) -> dict[str, int]:
    adapted = {name: adapt(value) for name, value in call.given.items()}
    return {name: value for name, value in adapted.items() if type(value) is int}


def _around_block_sizes(call: Call) -> dict[str, list[int]]:
    """Return the values to try for each constexpr that is named like a block size.

    Each is halved and doubled a few times: the more block sizes there are, the fewer times. A block may be a length
    that was rounded up to a power of two, which a GPU needs and we don't. So that length is tried too.
    """
    integers = _integer_arguments(call)
    sizes = {name: integers[name] for name in constexprs(call) if name in integers and _BLOCK_SIZE.fullmatch(name)}
    doublings = max(_MOST_DOUBLINGS + 1 - len(sizes), 1)
    around = {}
    for name, size in sizes.items():
        halved = {size >> times for times in range(1, doublings + 1)}
        doubled = {size << times for times in range(1, doublings + 1)}
        unrounded = {length for length in integers.values() if size / 2 < length < size}
        around[name] = sorted({size, *halved, *doubled, *unrounded} - {0})
    return around


def _distinct(configs: list[Values]) -> list[Values]:
    return list({repr(sorted(config.items())): config for config in configs}.values())


def grids(call: Call, values: Values, grid: Grid) -> list[Grid]:
    """Guess the grid that goes with other block sizes. The smallest guess comes first, and `grid` is always one.

    An axis whose count equals `cdiv(argument, constexpr)` may have been computed that way, and the results will tell.
    A grid that is a function needs no guessing.
    """
    if callable(call.grid):
        return [grid]
    given = {name: value for name, value in _integer_arguments(call).items() if value > 0}
    resized = [(given[name], new) for name, new in values.items() if name in given and type(new) is int and new > 0]
    lengths = [value for name, value in given.items() if name not in values]

    def guesses_for_axis(count: int) -> set[int]:
        recomputed = {_cdiv(length, new) for length in lengths for old, new in resized if _cdiv(length, old) == count}
        return {count, *recomputed}

    guesses = list(itertools.product(*map(guesses_for_axis, grid)))
    guesses.sort(key=lambda guess: (math.prod(guess), guess))
    smallest = [(x, y, z) for x, y, z in guesses[: _MOST_GRIDS - 1]]
    return smallest if grid in smallest else [*smallest, grid]


def _cdiv(length: int, block: int) -> int:
    return (length + block - 1) // block
