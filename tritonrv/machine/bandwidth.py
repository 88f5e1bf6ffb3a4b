"""How fast each level of memory delivers, and so how long a core waits for its traffic.

Three things take time in a kernel: its instructions, the transfers from L2 into L1, and those from DRAM into L2.
Prefetching runs them side by side, so the longest sets the pace. It doesn't do so perfectly, so a share of the other
two is added. With an `overlap` of 0.8, times of 100, 50 and 300 cycles come to 300 + 0.2 * (100 + 50) = 330, and the
stall is the 230 that the instructions don't account for.

docs/performance.md sets this model against silicon.
"""

import math
from dataclasses import dataclass

from tritonrv.machine import files
from tritonrv.machine.caches import Traffic

_DEFAULT_OVERLAP = 0.9  # what was fitted for the A100


@dataclass(frozen=True)
class Bandwidth:
    """One core's rates, in bytes a cycle."""

    core: str  # where they were measured, which for a stand-in is not the cost table's own core
    l1: float  # reads that hit L1. The instructions' prices already include these, so they add no stall.
    l2: float  # lines that loads fetch from L2
    dram: float  # lines that loads fetch from DRAM
    # Lines that stores fetch, including their write-back. A store needn't wait for its line, so these may be faster.
    l2_store: float
    dram_store: float
    overlap: float  # the share of the two shorter times that the longest hides; below 1, so that no fill is free

    def transfer_cycles(self, traffic: Traffic) -> tuple[float, float]:
        """The modelled cycles of the transfers from L2 and of those from DRAM, if nothing hides either."""
        loaded_from_l2 = traffic.l1_fill_bytes - traffic.l1_store_fill_bytes
        loaded_from_dram = traffic.l2_fill_bytes - traffic.l2_store_fill_bytes
        l2_cycles = loaded_from_l2 / self.l2 + traffic.l1_store_fill_bytes / self.l2_store
        dram_cycles = loaded_from_dram / self.dram + traffic.l2_store_fill_bytes / self.dram_store
        return l2_cycles, dram_cycles

    def stall_cycles(self, issue_cycles: float, traffic: Traffic) -> float:
        """The modelled cycles of waiting, to be added to `issue_cycles`, which is what the instructions alone cost."""
        shortest, middle, longest = sorted((issue_cycles, *self.transfer_cycles(traffic)))
        return longest - issue_cycles + (1 - self.overlap) * (shortest + middle)


def read_bandwidth(table: files.Table, core: str) -> Bandwidth:
    """Read the `[bandwidth]` table of the cost file of that core."""
    table.only("l1", "l2", "dram", "l2_store", "dram_store", "overlap")
    l1, l2, dram = (_rate(table, level) for level in ("l1", "l2", "dram"))
    overlap = float(table.get("overlap", float, _DEFAULT_OVERLAP))
    if not 0 <= overlap < 1:
        raise table.error("overlap", f"must be at least 0 and less than 1, not {overlap}")
    return Bandwidth(core, l1, l2, dram, _rate(table, "l2_store", l2), _rate(table, "dram_store", dram), overlap)


def _rate(table: files.Table, key: str, default: object = ...) -> float:
    rate = float(table.get(key, float, default))
    if not 0 < rate < math.inf:
        raise table.error(key, f"must be a number of bytes a cycle above 0, not {rate}")
    return rate
