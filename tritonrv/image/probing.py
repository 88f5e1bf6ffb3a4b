"""The traffic through the caches on any runner, by adding a probe to each load and store of the finished assembly.

A probe hands the access to a cache simulator that is appended to the kernel, and so runs on the same hart. The
simulator counts the lines that each instruction fetches. Both are in templates/caches/. Their memory is part of the
code, which is sent again for each run, so the caches start empty unless the host puts their last contents back.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tritonrv.errors import Location
from tritonrv.image.accesses import Access, Pattern, read_access
from tritonrv.image.counting import Counting
from tritonrv.image.harness import render
from tritonrv.image.listing import Instruction
from tritonrv.image.tools import Tools
from tritonrv.machine.caches import Caches, Traffic
from tritonrv.machine.target import VLENS

SITES = "tritonrv_cache_sites"
CACHE_LINES = "tritonrv_cache_lines"  # all that the simulated caches remember
_SITE_WORDS = 6  # a `struct site`, which starts with the lines fetched into L1 and into L2
_SIMULATOR_ISA = "rv64gc"
_SIMULATOR_FLAGS = ("-S", "-Qunused-arguments", "-fno-addrsig", "-fno-jump-tables", "-mno-implicit-float")
_ABOUT_THE_FILE = re.compile(r"^\s*\.(attribute|file|loc|ident)\s.*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Misses:
    """What one load or store fetched, over all the times that it ran."""

    index: int  # the number of its line in the assembly, from 0
    mnemonic: str
    traffic: Traffic
    loc: Location | None


class Probing:
    """The assembly with probes as well as counters, and the way to read what the probes found."""

    def __init__(self, counting: Counting, instructions: list[Instruction], caches: Caches, tools: Tools) -> None:
        self._accesses = [access for access in map(read_access, instructions) if access]
        self._line_bytes = caches.line_bytes
        self.words = _SITE_WORDS * len(self._accesses)  # how many there are at the symbol SITES
        l1_words = caches.l1.sets(caches.line_bytes) * _l1_set_words(caches)
        self.line_words = l1_words + caches.l2.sets(caches.line_bytes) * caches.l2.ways  # and at CACHE_LINES
        probes: defaultdict[int, str] = defaultdict(str)
        for site, access in enumerate(self._accesses):
            # Only after a fault-only-first load does `vl` say how many elements it read.
            line = access.instruction.index + (1 if access.is_fault_only_first else 0)
            probes[line] += _probe(site, access)
        self.assembly = render(
            "caches/probes.S.j2",
            kernel=counting.assembly_with(probes),
            simulator=_simulator_assembly(caches, tools),
            accesses=self._accesses,
            sites=SITES,
            site_bytes=8 * _SITE_WORDS,
            log2=lambda power_of_two: power_of_two.bit_length() - 1,
            **_geometry(caches),
        )

    def read(self, words: Sequence[int]) -> tuple[Misses, ...]:
        """Turn the words at SITES into a list of the instructions that missed, in the order of the assembly."""
        misses = []
        for access, l1_lines, l2_lines in zip(self._accesses, words[::_SITE_WORDS], words[1::_SITE_WORDS], strict=True):
            if l1_lines:
                fills = l1_lines * self._line_bytes, l2_lines * self._line_bytes
                traffic = Traffic(*fills, *fills) if access.is_store else Traffic(*fills)
                instruction = access.instruction
                misses.append(Misses(instruction.index, instruction.mnemonic, traffic, instruction.loc))
        return tuple(misses)


def _probe(site: int, access: Access) -> str:
    """Return the uses of the macros in probes.S.j2 that describe this access."""
    operands = f"{site}, {access.base}, {access.offset}"
    if access.pattern is Pattern.SCALAR:
        return f"probe_scalar {operands}\n"
    lines = ["probe_mask"] if access.is_masked else []
    if access.pattern is Pattern.INDEXED:
        lines.append(f"probe_indices {access.stride_or_indices}, {8 * access.width}")
    if access.pattern is Pattern.STRIDED:
        operands += f", {access.stride_or_indices}"
    return "\n".join([*lines, f"probe_access {operands}\n"])


def _l1_set_words(caches: Caches) -> int:
    return 1 << (caches.l1.ways - 1).bit_length()


def _geometry(caches: Caches) -> dict[str, object]:
    """Return the values that both templates need."""
    return {
        "caches": caches,
        "l1_sets": caches.l1.sets(caches.line_bytes),
        "l1_set_words": _l1_set_words(caches),
        "l2_sets": caches.l2.sets(caches.line_bytes),
    }


def _simulator_assembly(caches: Caches, tools: Tools) -> str:
    """Compile the simulator to text that can follow a kernel's in one file, since the loader takes only one object."""
    source = render("caches/simulator.c.j2", largest_vlen=VLENS[-1], **_geometry(caches))
    assembly = tools.compile_c(source, _SIMULATOR_ISA, _SIMULATOR_FLAGS).decode(errors="replace")
    # The compiler numbers the local labels of every file alike.
    return _ABOUT_THE_FILE.sub("", assembly).replace(".L", ".Lsimulator_")
