"""`@triton.autotune` and `do_bench`, ranked by the device's cycles and never by the host's clock."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tritonrv import forks
from tritonrv.errors import KernelFault, KernelTimeout
from tritonrv.plugin.arrays import call_adapted
from tritonrv.plugin.current import any_device_open, current_device

# Libraries list hundreds of configs, and each trial is a compilation and a simulation.
MAX_TRIALS = 16
CYCLES_A_MILLISECOND = 1e6  # callers expect a time, so the clock is taken to be 1 GHz


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """Run `fn` once, and return the cycles of its launches in millions.

    They are modelled, except on a board. With `caches`, modelled cycles include the stall for memory.
    """
    for tensor in grad_to_none or ():
        tensor.grad = None
    with current_device().trials() as trials:
        fn()
    time = trials.cost / CYCLES_A_MILLISECOND
    if quantiles is not None and len(quantiles) > 1:
        return [time] * len(quantiles)
    return [time] if return_mode == "all" and quantiles is None else time


class _CacheByTarget(dict[Any, Any]):
    """An autotuner's cache in which each RISC-V target has its own best configs. A GPU sees none of them.

    A target has one set with `caches` and another without, because the stall for memory may change the ranking.
    """

    @staticmethod
    def _qualified(key: Any) -> Any:
        if not any_device_open():
            return key
        settings = current_device().settings
        target = settings.target
        return (*key, target.name, target.vlen, target.extensions, settings.caches)

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._qualified(key))

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._qualified(key))

    def __setitem__(self, key: Any, config: Any) -> None:
        super().__setitem__(self._qualified(key), config)


def tuning_for_each_device(original: Callable[..., Any]) -> Callable[..., Any]:
    """Let an autotuner take numpy arrays, serve several threads, and keep a best config for each target."""

    def run(tuner: Any, /, *args: Any, **keywords: Any) -> Any:
        # An autotuner keeps the current launch's arguments in itself, so threads must take turns.
        with vars(tuner).setdefault("_tritonrv_lock", forks.Lock()):
            if type(tuner.cache) is dict:
                tuner.cache = _CacheByTarget(tuner.cache)
            return call_adapted(original, tuner, *args, **keywords)

    return run


@dataclass
class _Round:
    """The trials of one autotuner for one key."""

    configs: list[Any]  # the very list that the autotuner is going through, so a config added to it is tried too
    spare: list[Any]  # the configs that were left out to save time
    any_ran: bool = False
    failures: list[tuple[Any, KernelFault | KernelTimeout]] = field(default_factory=list)  # not yet reported

    def error_for_all(self, kernel: str) -> KernelFault | KernelTimeout:
        """Return the error for a round in which no config ran. It quotes the first failure."""
        config, failure = self.failures[0]
        summary = f"All {len(self.configs)} configs of {kernel} failed. This was {config.kwargs}."
        kind = KernelFault if isinstance(failure, KernelFault) else KernelTimeout
        return kind(f"{failure}\n    {summary}")


def pruning_alike_configs(original: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Drop the configs that differ only in settings for a GPU, and keep at most `MAX_TRIALS` of the rest."""

    def prune_configs(tuner: Any, keywords: dict[str, Any]) -> list[Any]:
        distinct: dict[str, Any] = {}
        for config in original(tuner, keywords):
            settings = config.all_kwargs()
            effective = [settings.get(name) for name in (*tuner.arg_names, "enable_fp_fusion")]
            distinct.setdefault(repr(effective), config)
        chosen = configs = list(distinct.values())
        if len(configs) > MAX_TRIALS:
            name = tuner.base_fn.__name__
            warnings.warn(f"trying {MAX_TRIALS} of the {len(configs)} configs of {name}, evenly spaced", stacklevel=2)
            chosen = _evenly_spaced(configs, MAX_TRIALS)
        tuner._tritonrv_round = _Round(chosen, spare=[config for config in configs if config not in chosen])
        return chosen

    return prune_configs


def _evenly_spaced(configs: list[Any], count: int) -> list[Any]:
    last = len(configs) - 1
    return [configs[index * last // (count - 1)] for index in range(count)]


def passing_over_faults(original: Callable[..., list[float]]) -> Callable[..., list[float]]:
    """A trial that faults or hangs has written nothing back, so it just loses. The launch fails only if all do."""

    def _bench(tuner: Any, /, *args: Any, config: Any, **keywords: Any) -> list[float]:
        name = tuner.base_fn.__name__
        trials = getattr(tuner, "_tritonrv_round", None) or _Round([config], spare=[])
        try:
            times = original(tuner, *args, config=config, **keywords)
        except (KernelFault, KernelTimeout) as failure:
            times = [math.inf] * 3  # the median and two quantiles
            trials.failures.append((config, failure))
        trials.any_ran |= math.isfinite(times[0])
        if trials.any_ran:
            while trials.failures:
                failed, reason = trials.failures.pop(0)
                warnings.warn(f"passing over the config {failed.kwargs} of {name}: {reason}", stacklevel=2)
        elif trials.failures and config is trials.configs[-1]:
            if not trials.spare:
                raise trials.error_for_all(name)
            trials.configs.append(trials.spare.pop(0))
        return times

    return _bench


def skipping_disk_cache(_: object) -> Callable[..., bool]:
    """Ignore the results that Triton saves on disk, because they don't say which RISC-V target they were for."""

    def check_disk_cache(tuner: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> bool:
        benchmark()
        return False

    return check_disk_cache
