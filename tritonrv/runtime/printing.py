"""`device_print`, in the format that Triton uses on a GPU."""

from collections.abc import Iterator

import numpy as np

from tritonrv.compiler.ir.interpreter import Array, numpy_type
from tritonrv.compiler.ir.types import I1, PTR, DType
from tritonrv.compiler.pipeline import ReportSite


def value_sizes(site: ReportSite) -> list[int]:
    """Return the bytes that each value takes in a report, where each is padded to a whole word."""
    sizes = [type_.elements * type_.dtype.size for type_ in site.types]
    return [size + -size % 8 for size in sizes]


def printed_lines(site: ReportSite, program: tuple[int, ...], data: Array) -> Iterator[str]:
    if not site.types:
        yield f"pid {program}{site.text}\n"
    for number, (type_, size) in enumerate(zip(site.types, value_sizes(site), strict=True)):
        values, data = data[: type_.elements * type_.dtype.size], data[size:]
        widths = [len(str(length - 1)) for length in type_.static_shape]
        operand = f"(operand {number}) " if len(site.types) > 1 else ""
        texts = _texts(values, type_.dtype, site.signed[number], site.hex)
        for index, text in zip(np.ndindex(type_.static_shape), texts, strict=True):
            position = ", ".join(f"{at:{width}}" for at, width in zip(index, widths, strict=True))
            yield f"pid {program} idx ({position}){site.text}{operand}{text}\n"


def _texts(data: Array, dtype: DType, signed: bool, in_hex: bool) -> list[str]:
    bits = data.view(f"u{dtype.size}").tolist()
    if dtype is PTR:
        return [f"{address:#x}" for address in bits]
    if in_hex:
        return [f"0x{number:0{dtype.bits // 4}x}" for number in bits]
    if dtype.is_float:
        return [f"{number:f}" for number in data.view(numpy_type(dtype)).astype(np.float64).tolist()]
    return [str(dtype.wrap(number) if signed or dtype is I1 else number) for number in bits]
