"""A launch as the tables of templates/standalone/launch.h.j2, and the bytes that they point into."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tritonrv.compiler.ir.interpreter import Array, numpy_type
from tritonrv.compiler.ir.types import I1, PTR, DType
from tritonrv.compiler.pipeline import ReportSite
from tritonrv.runtime.job import Job
from tritonrv.runtime.memory.layout import Layout
from tritonrv.runtime.pointers import parameters_behind
from tritonrv.runtime.reference import Output, Reference

Row = dict[str, object]


class _HartAddresses(NamedTuple):
    scratch: int
    stack_bottom: int
    stack_top: int


class _View(NamedTuple):
    """The addresses that the kernel is given in one kind of run. It is `struct view` in the template."""

    satp: int
    entry_offset: int  # how far the code's virtual address is from its physical one
    slots: int
    grid: int
    harts: list[_HartAddresses]


class Tables:
    """Describes a launch for the templates, in `values`.

    `data` goes at the layout's `image_start`. It holds the image, and after it the copies that the harness reads.
    """

    def __init__(self, job: Job, layout: Layout, reference: Reference | None) -> None:
        self._job, self._layout = job, layout
        self._types: dict[tuple[DType, bool], int] = {}
        self.data = bytearray(layout.image().data)
        blocks = job.snapshot.blocks
        changing = [index for index, block in enumerate(blocks) if block.writable]
        self.values: Row = {
            "views": {"guarded": self._guarded_view(), "timed": self._timed_view()},
            "share": job.chunk_size(layout.board.harts),
            "programs_wait": job.programs_wait,
            "spans": layout.spans,
            "buffers": list(self._buffers()),
            "inputs": [self._input(layout.offsets[index], blocks[index].size) for index in changing],
            "canaries": [self._copy(offset, canaries) for offset, canaries in layout.canaries()],
            "outputs": [self._output(output, reference) for output in reference.outputs] if reference else [],
            "lines": list(self._lines()),
            "sites": [self._site(site) for site in job.binary.compiled.sites],
        }
        self.values["types"] = [describe_type(*key) for key in self._types]

    def _type(self, dtype: DType, signed: bool) -> int:
        """Return the type's index in the table of types, and add it if it is new."""
        return self._types.setdefault((dtype, signed), len(self._types))

    def _append(self, data: Array | bytes) -> int:
        """Put bytes after the others, and give their address."""
        self.data += bytes(-len(self.data) % 8)
        address = self._layout.image_start + len(self.data)
        self.data += data if isinstance(data, bytes) else data.view(np.uint8).data
        return address

    def _copy(self, offset: int, data: Array | bytes) -> Row:
        """Save a copy of the data that belongs at this offset in the image, and return its `struct copy`."""
        return {"address": self._layout.image_start + offset, "saved": self._append(data), "bytes": len(data)}

    def _input(self, offset: int, size: int) -> Row:
        start = offset // 8 * 8  # so that it is restored a word at a time
        return self._copy(start, bytes(self.data[start : offset + size]))

    def _guarded_view(self) -> _View:
        """Return the addresses for the warm-up, which runs behind guard pages."""
        layout = self._layout
        entry_offset = (layout.code.virtual - layout.code.physical) % 2**64
        harts = [_HartAddresses(hart.scratch_address, hart.stack.virtual, hart.stack_top) for hart in layout.harts]
        return _View(layout.satp, entry_offset, layout.slots_address, layout.grid_address, harts)

    def _timed_view(self) -> _View:
        """Return the addresses for the timed runs. They are physical, unless the kernel needs those of the host."""
        layout = self._layout
        if layout.at_host_addresses:
            return self._guarded_view()
        grid = self._append(layout.slots([layout.image_start + offset for offset in layout.offsets]))
        slots = grid + layout.slots_address - layout.grid_address
        harts = []
        for hart in layout.harts:
            scratch = hart.scratch_address - hart.scratch.virtual + hart.scratch.physical
            harts.append(_HartAddresses(scratch, hart.stack.physical, hart.stack.physical + layout.board.stack_bytes))
        return _View(satp=0, entry_offset=0, slots=slots, grid=grid, harts=harts)

    def _buffers(self) -> Iterator[Row]:
        kernel, is_untraceable = self._job.kernel, self._job.program.pointers.makes_pointers
        loaded, stored = (parameters_behind(kernel, access) for access in ("load", "store"))
        for buffer, extent in self._layout.buffers():
            yield {
                "name": buffer.argument.name,
                "type": self._type(buffer.argument.dtype, buffer.argument.signed),
                "start": extent.start,
                "bytes": len(extent),
                "loads": is_untraceable or buffer.index in loaded,
                "stores": is_untraceable or buffer.index in stored,
            }

    def _output(self, output: Output, reference: Reference) -> Row:
        return {
            "name": output.buffer.argument.name,
            "type": self._type(output.dtype, output.buffer.argument.signed),
            "address": self._layout.image_start + self._layout.offsets[output.block] + output.offset,
            "expected": self._append(output.elements(reference.after)),
            "count": output.count,
            "first_index": output.first_index,
            "rtol": finite_literal(output.rtol),
            "atol": finite_literal(output.atol),
        }

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Yield each offset in the code at which the source line changes, with that line."""
        binary, last = self._job.binary, None
        for offset, instruction in zip(binary.offsets, binary.listing, strict=True):
            if instruction.loc and str(instruction.loc) != last:
                last = str(instruction.loc)
                yield offset, last

    def _site(self, site: ReportSite) -> Row:
        printed = [
            {
                "type": self._type(type_.dtype, signed),
                "hex_digits": _hex_digits(type_.dtype, site.hex),
                "shape": type_.shape,
            }
            for type_, signed in zip(site.types, site.signed, strict=False)
        ]
        return {"is_assert": site.kind == "assert", "source": str(site.loc), "text": site.text, "printed": printed}


def _hex_digits(dtype: DType, in_hex: bool) -> int:
    """Return the least number of hex digits with which a value is printed, or 0 if it is printed in decimal."""
    if dtype is PTR:
        return 1
    return max(dtype.bits // 4, 1) if in_hex else 0


def finite_literal(number: float) -> str:
    """Return an exact C literal for a tolerance. Infinity has none, so it becomes the largest double."""
    return min(float(number), sys.float_info.max).hex()


def describe_type(dtype: DType, signed: bool) -> Row:
    """Return the fields of a `struct type` of templates/standalone/descriptions.h.j2."""
    row: Row = {
        "name": dtype.name,
        "bytes": dtype.size,
        "is_signed": signed and dtype is not I1,
        "is_float": dtype.is_float,
    }
    if not dtype.is_float:
        return row | {"fraction_bits": 0, "has_infinity": False, "has_minus_zero": False, "largest": 0, "smallest": 0.0}
    element = numpy_type(dtype)
    limits = ml_dtypes.finfo(element)
    infinity, minus_zero = np.array([np.inf, -0.0]).astype(element).astype(np.float64)
    return row | {
        "fraction_bits": limits.nmant,
        "has_infinity": bool(np.isinf(infinity)),
        "has_minus_zero": bool(np.signbit(minus_zero)),
        "largest": int.from_bytes(np.array(limits.max, element).tobytes(), "little"),
        "smallest": float(limits.smallest_subnormal),
    }
