"""What sets the pace of a benchmark's side: its arithmetic, or one level of memory.

The stall model runs three things side by side, and the longest sets the pace: the instructions, the transfers from L2
and those from DRAM. The instructions' prices include the accesses that hit L1. So if the instructions take longest,
the side is bound by L1 when loads and stores make up most of their cost, and by arithmetic when the others do.
"""

import re
from typing import Literal

from tritonrv.machine.caches import Traffic
from tritonrv.machine.costs import CostTable, Mix

Bound = Literal["arithmetic", "L1", "L2", "DRAM"]

_SCALAR_ACCESS = r"(c\.)?f?[ls][bhwd]u?(sp)?|(amo|lr\.|sc\.).*"
_VECTOR_ACCESS = r"v[ls](m|\dr(e\d+)?|(s|[uo]x)?(seg\d)?ei?\d+(ff)?)\.v"
_ACCESS = re.compile(f"{_SCALAR_ACCESS}|{_VECTOR_ACCESS}")


def bound_by(costs: CostTable, mix: Mix, traffic: Traffic) -> Bound:
    l2_cycles, dram_cycles = costs.bandwidth.transfer_cycles(traffic)
    issue_cycles = costs.price(mix)
    if max(l2_cycles, dram_cycles) > issue_cycles:
        return "L2" if l2_cycles > dram_cycles else "DRAM"
    accesses = {(mnemonic, vtype): count for (mnemonic, vtype), count in mix.items() if _ACCESS.fullmatch(mnemonic)}
    return "L1" if costs.price(accesses) > issue_cycles / 2 else "arithmetic"


def compulsory_traffic(all_bytes: float, output_bytes: float) -> Traffic:
    """Return the traffic of a run that starts with empty caches and fetches each of its bytes just once."""
    stored = min(output_bytes, all_bytes)
    return Traffic(all_bytes, all_bytes, l1_store_fill_bytes=stored, l2_store_fill_bytes=stored)
