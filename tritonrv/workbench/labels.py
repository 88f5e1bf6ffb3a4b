"""How reports name the machine and the tools behind a figure."""

from collections.abc import Iterable

from tritonrv.machine.caches import KIB, Cache, Caches
from tritonrv.machine.target import Target
from tritonrv.runtime.settings import Settings


def describe_settings(settings: Settings) -> list[str]:
    """Return a line for the target, and one for the tools."""
    return [settings.target.describe(), f"{settings.tools.compiler_version}; {settings.runner.version}"]


def describe_caches(caches: Caches) -> str:
    """Return a line that gives the caches' shape, and another if some of that is borrowed or assumed."""

    def level(cache: Cache) -> str:
        return f"{cache.size / KIB:g} KiB in {cache.ways} way{'s' * (cache.ways > 1)}"

    shape = f"Modelled caches: L1 of {level(caches.l1)}, L2 of {level(caches.l2)}, lines of {caches.line_bytes} bytes."
    doubts = []
    if caches.stand_in:
        doubts.append(f"The sizes are the {caches.stand_in}'s, as a stand-in.")
    if caches.assumed:
        doubts.append(f"Assumed, as for the A100: {', '.join(caches.assumed)}.")
    return f"{shape}\n{' '.join(doubts)}".rstrip()


def describe_bandwidth(target: Target) -> str:
    """Return a line that gives the rates at which loads fetch, and the core on which they were measured."""
    bandwidth, borrowed_from = target.costs.bandwidth, target.caches.stand_in
    # A target that borrows a whole cost table says so only in its caches.
    is_stand_in = target.costs.borrows_bandwidth or (borrowed_from and borrowed_from in bandwidth.core)
    rates = f"{bandwidth.l2:.3g} bytes a cycle from L2, {bandwidth.dram:.3g} from DRAM"
    return f"The bandwidth is the {bandwidth.core}'s{', as a stand-in' if is_stand_in else ''}: {rates}."


def describe_memory(target: Target) -> list[str]:
    """Return the lines that say what a modelled stall rests on."""
    return [*describe_caches(target.caches).splitlines(), describe_bandwidth(target)]


def describe_assumed_costs(mnemonics: Iterable[str]) -> list[str]:
    """Return a line that names the instructions whose cost is assumed, or no line if there are none."""
    names = ", ".join(sorted(set(mnemonics)))
    return [f"The modelled cycles rest on an assumed cost, not a measured one, for {names}."] if names else []


def describe_model(core: str, with_stalls: bool) -> str:
    priced = f"Modelled cycles are exact instruction counts priced by the throughput measured on the {core}."
    if with_stalls:
        stall = "The total adds the modelled stall for memory, with the caches empty before each launch."
        return f"{priced} {stall} Latency is left out."
    return f"{priced} They leave out the wait for memory, which --caches adds, and latency."
