"""`@triton.autotune` and `do_bench`, ranked by the device's cycles and never by the host's clock."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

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
    """Run `fn` once, and give the cycles of its launches in millions. They are modelled, except on a board."""
    for tensor in grad_to_none or ():
        tensor.grad = None
    with current_device().trials() as trials:
        fn()
    time = trials.cost / CYCLES_A_MILLISECOND
    if quantiles is not None and len(quantiles) > 1:
        return [time] * len(quantiles)
    return [time] if return_mode == "all" and quantiles is None else time


class _Winners(dict[Any, Any]):
    """An autotuner's cache, in which a device sees only the winners on machines like itself, and a GPU none of them."""

    @staticmethod
    def _qualified(key: Any) -> Any:
        if not any_device_open():
            return key
        target = current_device().target
        return (*key, target.name, target.vlen, target.extensions)

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._qualified(key))

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._qualified(key))

    def __setitem__(self, key: Any, config: Any) -> None:
        super().__setitem__(self._qualified(key), config)


def tuning_for_each_device(original: Callable[..., Any]) -> Callable[..., Any]:
    def run(tuner: Any, /, *args: Any, **keywords: Any) -> Any:
        # An autotuner keeps the current launch's arguments in itself, so threads must take turns.
        with vars(tuner).setdefault("_tritonrv_lock", threading.RLock()):
            if type(tuner.cache) is dict:
                tuner.cache = _Winners(tuner.cache)
            return call_adapted(original, tuner, *args, **keywords)

    return run


def pruning_alike_configs(original: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def prune_configs(tuner: Any, keywords: dict[str, Any]) -> list[Any]:
        distinct: dict[str, Any] = {}
        for config in original(tuner, keywords):
            settings = config.all_kwargs()
            distinct.setdefault(repr([settings.get(name) for name in (*tuner.arg_names, "enable_fp_fusion")]), config)
        configs = list(distinct.values())
        if len(configs) <= MAX_TRIALS:
            return configs
        name = tuner.base_fn.__name__
        warnings.warn(f"trying {MAX_TRIALS} of the {len(configs)} configs of {name}, evenly spaced", stacklevel=2)
        return [configs[trial * (len(configs) - 1) // (MAX_TRIALS - 1)] for trial in range(MAX_TRIALS)]

    return prune_configs


def skipping_disk_cache(_: object) -> Callable[..., bool]:
    """Triton's saved results don't say which RISC-V target they were for."""

    def check_disk_cache(tuner: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> bool:
        benchmark()
        return False

    return check_disk_cache
