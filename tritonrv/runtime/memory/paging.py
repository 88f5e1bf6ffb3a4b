"""Page tables. They let each buffer stand alone, far from any other, however many buffers there are.

Linux keeps the MMU to itself, so there a table of regions for `mprotect` takes their place.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.machine.board import PAGE

SV39, SV48 = 3, 4  # levels
READ, WRITE, EXECUTE = 2, 4, 8
_VALID = 1
_LEAF = _VALID | 16 | 64 | 128  # for user mode, and already accessed and dirty
_ENTRIES = 512
REGION_BYTES = 24


@dataclass(frozen=True)
class Span:
    """Whole pages that the kernel can reach."""

    virtual: int
    physical: int
    size: int
    rights: int


def page_tables(spans: Iterable[Span], levels: int, address: int) -> tuple[Array, int]:
    """The bytes of the tables, to stand at this physical address, and the value of `satp` that selects them."""
    tables = [np.zeros(_ENTRIES, np.uint64)]

    def leaf_table(page: int) -> Array:
        table = tables[0]
        for level in range(levels - 1, 0, -1):
            slot = (page >> 9 * level) % _ENTRIES
            if not table[slot]:
                table[slot] = (address // PAGE + len(tables)) << 10 | _VALID
                tables.append(np.zeros(_ENTRIES, np.uint64))
            table = tables[(int(table[slot]) >> 10) - address // PAGE]
        return table

    for span in spans:
        done, pages = 0, span.size // PAGE
        while done < pages:
            page, frame = span.virtual // PAGE + done, span.physical // PAGE + done
            slot = page % _ENTRIES
            count = min(pages - done, _ENTRIES - slot)
            frames = np.arange(frame, frame + count, dtype=np.uint64)
            leaf_table(page)[slot : slot + count] = frames << 10 | _LEAF | span.rights
            done += count
    return np.concatenate(tables).view(np.uint8), (levels + 5) << 60 | address // PAGE


def region_table(spans: Iterable[Span]) -> Array:
    """The bytes of the `struct region`s of templates/linux/memory.h.j2."""
    # PROT_READ, PROT_WRITE and PROT_EXEC are a page table entry's bits, one place lower.
    regions = [(span.physical, span.size, span.rights >> 1) for span in spans]
    return np.array([*regions, (0, 0, 0)], np.uint64).reshape(-1).view(np.uint8)
