"""`--overlap`: the pointers of an exported kernel that its caller may point at the same memory."""

from collections.abc import Sequence
from dataclasses import replace

from tritonrv.artifacts.export.library import Export
from tritonrv.errors import Error


def with_overlaps(exports: list[Export], overlaps: Sequence[str]) -> list[Export]:
    """Each overlap names pointers, as in `x,out`, and applies to every kernel that has them all."""
    exports = list(exports)
    for overlap in overlaps:
        names, applied = {name.strip() for name in overlap.split(",")}, False
        for at, export in enumerate(exports):
            group = {index for index, each in enumerate(export.parameters) if each.is_pointer and each.name in names}
            if len(group) == len(names) > 1:
                joined = [other for other in export.options.overlapping if group.intersection(other)]
                apart = [other for other in export.options.overlapping if other not in joined]
                groups = tuple(sorted([*apart, tuple(sorted(group.union(*joined)))]))
                exports[at], applied = replace(export, options=replace(export.options, overlapping=groups)), True
        if not applied:
            raise Error(f"--overlap takes two or more pointers of one kernel, such as x,out, and not {overlap!r}")
    return exports
