"""`--overlap`: the pointers of an exported kernel that its caller may point at the same memory."""

from collections.abc import Sequence
from dataclasses import replace

from tritonrv.artifacts.export.library import Export
from tritonrv.errors import Error


def with_overlaps(exports: list[Export], overlaps: Sequence[str]) -> list[Export]:
    """Let pointers overlap. Each overlap names some, as in `x,out`, and applies to every kernel that has them all."""
    exports = list(exports)
    for overlap in overlaps:
        names = {name.strip() for name in overlap.split(",")}
        applied = False
        for position, export in enumerate(exports):
            group = {index for index, each in enumerate(export.parameters) if each.is_pointer and each.name in names}
            if len(names) > 1 and len(group) == len(names):
                exports[position] = _with_group(export, group)
                applied = True
        if not applied:
            raise Error(f"--overlap takes two or more pointers of one kernel, such as x,out, and not {overlap!r}")
    return exports


def _with_group(export: Export, group: set[int]) -> Export:
    """Add a group of parameters that may overlap, and merge it with each group that has one of them."""
    touching = [other for other in export.options.overlapping if group.intersection(other)]
    apart = [other for other in export.options.overlapping if other not in touching]
    merged = tuple(sorted(group.union(*touching)))
    options = replace(export.options, overlapping=tuple(sorted([*apart, merged])))
    return replace(export, options=options)
