"""How fast each level of memory delivers, and so how long a core waits for its traffic."""

from dataclasses import dataclass

from tritonrv.machine.caches import Traffic


@dataclass(frozen=True)
class Bandwidth:
    """One core's reads from each level, in bytes a cycle. The defaults are the SpacemiT A100's."""

    l1: float = 19.8
    l2: float = 14.0
    dram: float = 3.4

    def stall_cycles(self, issue_cycles: float, traffic: Traffic) -> float:
        """The modelled cycles of waiting, to be added to `issue_cycles`, which is what the instructions alone cost."""
        return max(issue_cycles, traffic.l1_fill_bytes / self.l2, traffic.l2_fill_bytes / self.dram) - issue_cycles
