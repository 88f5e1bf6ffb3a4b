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


def constexprs(call: Call) -> list[str]:
    return [param.name for param in call.function.params if param.is_constexpr]


def as_written(call: Call) -> list[Values]:
    """The autotuner's configs, all of them, less those that differ only in GPU settings. Without one, no values."""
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
    """Every combination, with the launch as it is written first. There are none if there is nothing to vary."""
    own = as_written(call)
    if not asked and own == [{}]:
        asked = _around_block_sizes(call)
        if not asked:
            return []
    written = {name: storable(call.given[name]) for name in asked if name in call.given}
    combinations = [dict(zip(asked, values, strict=True)) for values in itertools.product(*asked.values())]
    return _distinct([written | own[0], *(config | values for config in own for values in combinations)])


def _around_block_sizes(call: Call) -> dict[str, list[int]]:
    """Halves and doubles of each constexpr that is named like a block size: fewer of them, the more there are.

    A block may be a length rounded up to a power of two, which a GPU needs and we don't. So that length is tried too.
    """
    given = {name: size for name, value in call.given.items() if type(size := adapt(value)) is int}
    sizes = {name: given[name] for name in constexprs(call) if name in given and _BLOCK_SIZE.fullmatch(name)}
    steps, around = max(4 - len(sizes), 1), {}
    for name, size in sizes.items():
        exact = {length for length in given.values() if size / 2 < length < size}
        around[name] = sorted({size * 2**up >> steps for up in range(2 * steps + 1)} - {0} | exact)
    return around


def _distinct(configs: list[Values]) -> list[Values]:
    return list({repr(sorted(config.items())): config for config in configs}.values())


def grids(call: Call, values: Values, grid: Grid) -> list[Grid]:
    """Guesses at the grid for other block sizes, smallest first. Only a grid that is no function needs any.

    An axis that is `cdiv(argument, constexpr)` as written may be just that. The results will tell.
    """
    if callable(call.grid):
        return [grid]
    given = {name: size for name, value in call.given.items() if type(size := adapt(value)) is int and size > 0}
    blocks = [(given[name], new) for name, new in values.items() if name in given and type(new) is int and new > 0]
    lengths = [size for name, size in given.items() if name not in values]
    axes = [
        {count, *(-(-length // new) for length in lengths for old, new in blocks if -(-length // old) == count)}
        for count in grid
    ]
    guesses = sorted(itertools.product(*axes), key=lambda guess: (math.prod(guess), guess))
    return list(dict.fromkeys([*((x, y, z) for x, y, z in guesses[: _MOST_GRIDS - 1]), grid]))
