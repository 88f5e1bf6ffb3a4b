"""Page tables. They let each buffer stand alone, far from any other, however many buffers there are.

Linux keeps the MMU to itself, so there a table of regions for `mprotect` takes their place.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.machine.board import PAGE

SV39, SV48 = 3, 4  # their levels of page tables
_SATP_MODES = {SV39: 8, SV48: 9}
_SATP_MODE_SHIFT = 60

# The bits of a page table entry.
_VALID = 1 << 0
READ = 1 << 1
WRITE = 1 << 2
EXECUTE = 1 << 3
_USER = 1 << 4
_ACCESSED = 1 << 6
_DIRTY = 1 << 7
_FRAME_SHIFT = 10  # the physical page number lies above the flags
_LEAF = _VALID | _USER | _ACCESSED | _DIRTY

_INDEX_BITS = 9  # each level takes this many bits of a virtual page number
_ENTRIES = 1 << _INDEX_BITS
REGION_BYTES = 3 * 8  # the size of a `struct region`


@dataclass(frozen=True)
class Span:
    """Whole pages that the kernel can reach."""

    virtual: int
    physical: int
    size: int
    rights: int


def page_tables(spans: Iterable[Span], levels: int, address: int) -> tuple[Array, int]:
    """Return the bytes of the tables, which must go at this physical address, and the `satp` that selects them."""
    tables = [np.zeros(_ENTRIES, np.uint64)]  # each fills one page, and the root is first
    root_frame = address // PAGE

    def leaf_table(page: int) -> Array:
        """Walk down to the table that maps this virtual page, and add those that are missing on the way."""
        table = tables[0]
        for level in range(levels - 1, 0, -1):
            slot = (page >> (_INDEX_BITS * level)) % _ENTRIES
            if not table[slot]:
                new_frame = root_frame + len(tables)
                table[slot] = (new_frame << _FRAME_SHIFT) | _VALID
                tables.append(np.zeros(_ENTRIES, np.uint64))
            child_frame = int(table[slot]) >> _FRAME_SHIFT
            table = tables[child_frame - root_frame]
        return table

    for span in spans:
        done, pages = 0, span.size // PAGE
        while done < pages:
            page, frame = span.virtual // PAGE + done, span.physical // PAGE + done
            slot = page % _ENTRIES
            count = min(pages - done, _ENTRIES - slot)
            frames = np.arange(frame, frame + count, dtype=np.uint64)
            leaf_table(page)[slot : slot + count] = (frames << _FRAME_SHIFT) | _LEAF | span.rights
            done += count
    satp = (_SATP_MODES[levels] << _SATP_MODE_SHIFT) | root_frame
    return np.concatenate(tables).view(np.uint8), satp


def region_table(spans: Iterable[Span]) -> Array:
    """Return the spans as the `struct region`s of templates/linux/memory.h.j2, with an entry of zeros at the end."""
    # PROT_READ, PROT_WRITE and PROT_EXEC are a page table entry's bits, one place lower.
    regions = [(span.physical, span.size, span.rights >> 1) for span in spans]
    return np.array([*regions, (0, 0, 0)], np.uint64).reshape(-1).view(np.uint8)
