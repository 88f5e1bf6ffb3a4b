"""A stand-in for `torch.cuda`. A name here takes the place of the same name there."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, Self

import torch

from tritonrv.plugin import current
from tritonrv.plugin.driver import RiscvDriver
from tritonrv.plugin.tuning import autotune
from tritonrv.runtime.launch import ranking_cost

# Libraries use bf16 from 8.0 on. From 9.0 on they choose kernels that hold PTX.
_CAPABILITY = (8, 0)
_SEED_BYTES = _OFFSET_BYTES = 8  # the two halves of a GPU generator's state


def _returning(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


is_available = is_initialized = is_bf16_supported = _returning(True)
is_current_stream_capturing = _returning(False)
device_count = _returning(1)
current_device = memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _returning(0)
init = synchronize = set_device = set_stream = empty_cache = reset_peak_memory_stats = _returning(None)
get_device_capability = _returning(_CAPABILITY)
nvtx = SimpleNamespace(
    range_push=_returning(0), range_pop=_returning(0), mark=_returning(None), range=_returning(nullcontext())
)


def get_device_name(device: object = None) -> str:
    """Libraries keep their tuning results under this name."""
    target = current.current_device().target
    return f"RISC-V {target.name} VLEN {target.vlen}"


def mem_get_info(device: object = None) -> tuple[int, int]:
    size = current.current_device().settings.board.ram_size
    return size, size


def get_device_properties(device: object = None) -> SimpleNamespace:
    known = RiscvDriver.utils.get_device_properties()
    return SimpleNamespace(
        name=get_device_name(),
        major=_CAPABILITY[0],
        minor=_CAPABILITY[1],
        total_memory=mem_get_info()[1],
        multi_processor_count=known["multiprocessor_count"],
        warp_size=known["warpSize"],
        regs_per_multiprocessor=known["max_num_regs"],
        shared_memory_per_block=known["max_shared_mem"],
        shared_memory_per_block_optin=known["max_shared_mem"],
        shared_memory_per_multiprocessor=known["max_shared_mem"],
        max_threads_per_block=1024,
        max_threads_per_multi_processor=known["max_threads_per_sm"],
        L2_cache_size=1 << 20,
        gcnArchName="",
    )


class device(nullcontext[None]):
    """A context manager that does nothing, since there is only one device to choose."""

    def __init__(self, *_: object) -> None:
        super().__init__()


device_of = stream = device


class Event:
    """A position in the device's list of launches."""

    def __init__(self, *_: object, **__: object) -> None:
        self._position = 0

    def record(self, stream: object = None) -> None:
        self._position = len(current.current_device().launches)

    def elapsed_time(self, end: Self) -> float:
        """Return milliseconds at 1 GHz, from counted cycles, or else modelled ones, or else instructions."""
        launches = current.current_device().launches[self._position : end._position]
        cycles = sum(ranking_cost(launch) or launch.instructions for launch in launches)
        return cycles / autotune.CYCLES_A_MILLISECOND or math.nan

    synchronize = wait = _returning(None)
    query = _returning(True)


class Stream(device):
    """A launch has finished when it returns, so there is nothing to order."""

    cuda_stream = 0

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    synchronize = wait_stream = wait_event = _returning(None)
    query = _returning(True)


current_stream = default_stream = _returning(Stream())


class _Philox:
    """A GPU's generator, whose state is a seed and an offset that libraries pass to their kernels."""

    def __init__(self) -> None:
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> None:
        seed_bytes = (seed % 2**64).to_bytes(_SEED_BYTES, "little")
        self._state = list(seed_bytes + bytes(_OFFSET_BYTES))

    def initial_seed(self) -> int:
        return int.from_bytes(self._state[:_SEED_BYTES], "little")

    def get_state(self) -> Any:
        return torch.frombuffer(bytearray(self._state), dtype=torch.uint8)

    def set_state(self, state: Any) -> None:
        self._state = state.tolist()


default_generators = (_Philox(),)


def manual_seed_all(seed: int) -> None:
    """Seed the CPU's generator as well, because it is the one that fills tensors for "cuda"."""
    default_generators[0].manual_seed(int(seed))
    torch.default_generator.manual_seed(int(seed))


manual_seed = manual_seed_all


def get_rng_state(device: object = None) -> Any:
    return default_generators[0].get_state()


def set_rng_state(state: Any, device: object = None) -> None:
    default_generators[0].set_state(state)
