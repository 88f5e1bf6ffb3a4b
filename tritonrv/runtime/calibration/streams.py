"""Measuring each level's bandwidth, by streaming through a working set that fits it but not the level before."""

import math

from tritonrv.errors import Error
from tritonrv.image.harness import HARNESS_BYTES
from tritonrv.machine.board import PAGE
from tritonrv.machine.caches import Caches
from tritonrv.runtime.calibration.loops import Loop
from tritonrv.runtime.calibration.timing import time_loops
from tritonrv.runtime.settings import Settings

_LOAD, _STORE = "vle32.v", "vse32.v"
_ITERATIONS = (1, 3)
_LEAST_BYTES_AN_ITERATION = 1 << 20  # a small set is streamed many times, so that reading the counter costs little
_RESERVED_BYTES = HARNESS_BYTES + 8 * PAGE  # the harness, these loops and their timings
# The set for DRAM, as a multiple of L2. A cache that evicts at random would still hold much of a smaller one.
_WANTED_L2_MULTIPLE, _LEAST_L2_MULTIPLE = 8, 4


def working_sets(caches: Caches, ram_bytes: int) -> dict[str, int]:
    """Return the bytes to stream through for each level, or nothing if RAM has no room to overflow L2."""
    l1, l2 = caches.l1.size, caches.l2.size
    dram = min(_WANTED_L2_MULTIPLE * l2, ram_bytes - _RESERVED_BYTES)
    if dram < _LEAST_L2_MULTIPLE * l2:
        return {}
    sizes = {"l1": l1 // 2, "l2": math.isqrt(l1 * l2), "dram": dram}
    # A page is a whole number of register groups at every VLEN.
    return {level: max(size // PAGE, 1) * PAGE for level, size in sizes.items()}


def measure_bandwidth(settings: Settings, repeats: int) -> dict[str, float]:
    """Return bytes a cycle, by the keys of a cost file's `[bandwidth]`, or nothing if the board has too little RAM."""
    sizes = working_sets(settings.target.caches, settings.board.ram_size)
    if not sizes:
        return {}
    # The stores come first. Linux maps every page that was never written to one page of zeros, which stays in L1.
    streams = {f"{level}_store": (_STORE, sizes[level]) for level in ("dram", "l2")}
    streams |= {level: (_LOAD, size) for level, size in sizes.items()}
    # Each loop is listed twice. The first only brings the caches to their steady state.
    loops = [_stream(mnemonic, size) for mnemonic, size in streams.values() for _ in range(2)]
    timings = time_loops(loops, _ITERATIONS, repeats, settings, data_bytes=max(sizes.values()))
    few, many = _ITERATIONS
    rates = {}
    for (key, (_, size)), (short_run, long_run) in zip(streams.items(), timings[1::2].tolist(), strict=True):
        if not long_run > short_run:
            raise Error(f"the timings for `bandwidth.{key}` make no sense. Run it again when the board is idle.")
        rate = (many - few) * _passes(size) * size / (long_run - short_run)
        rates[key] = float(f"{rate:.3g}")
    return {key: rates[key] for key in ("l1", "l2", "dram", "l2_store", "dram_store")}


def _passes(size: int) -> int:
    return math.ceil(_LEAST_BYTES_AN_ITERATION / size)


def _stream(mnemonic: str, size: int) -> Loop:
    """Return a loop that loads or stores `size` bytes from the address in a4, eight registers at a time."""
    body = (
        "csrr a3, vlenb",
        "slli a3, a3, 3",  # the bytes of one access
        f"li a1, {size}",
        "add a1, a1, a4",  # the end of the set
        f"li a2, {_passes(size)}",
        "2: mv a0, a4",
        f"3: {mnemonic} v8, (a0)",
        "add a0, a0, a3",
        "bltu a0, a1, 3b",
        "addi a2, a2, -1",
        "bnez a2, 2b",
    )
    return Loop(mnemonic, body, vtype=(32, 8))
