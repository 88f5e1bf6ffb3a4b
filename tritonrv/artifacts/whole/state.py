"""State: the arrays that a model changes and expects to find again at its next call, such as a cache of keys.

An exported function keeps nothing between calls, so state lasts only if the caller holds it, as an input.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tritonrv.artifacts.whole.recording import Label, Member
from tritonrv.artifacts.whole.replay import Allocation, Allocations
from tritonrv.errors import Error
from tritonrv.runtime.memory.snapshot import host_bytes


@dataclass(frozen=True)
class ModuleArray:
    """A module's tensor that launches were given."""

    full_name: str  # such as "model.layers.0.keys"
    path: str  # the same without the outermost module
    array: Allocation
    label: Label
    successor: Label | None  # what the module put in its place, as `self.h = step(self.h)` does

    @property
    def changes(self) -> bool:
        return bool(self.array.dtype or self.successor)


class ModuleArrays:
    def __init__(self, members: Sequence[Member], allocations: Allocations) -> None:
        self._allocations = allocations
        self.all: list[ModuleArray] = []
        repeats = Counter[tuple[str, str]]()
        for member in members:
            label, successor = member.last, None
            earlier = allocations.find(member.first.address)
            if earlier and earlier.given_is_read and earlier is not allocations.find(member.last.address):
                label, successor = member.first, member.last
            if array := allocations.find(label.address):
                repeats[member.root, member.path] += 1  # modules of one class, for which the script has no name
                root = member.root + (f"_{count}" if (count := repeats[member.root, member.path]) > 1 else "")
                self.all.append(ModuleArray(f"{root}.{member.path}", member.path, array, label, successor))

    def _matching(self, name: str) -> list[ModuleArray]:
        """By its path, or else by any end of its full name. An underscore may stand for a dot, as in the header."""
        by_path = [each for each in self.all if each.path == name]
        by_end = [each for each in self.all if f".{each.full_name}".endswith(f".{name}")]
        in_c = [each for each in self.all if name in (re.sub(r"\W", "_", n) for n in (each.path, each.full_name))]
        return list({each.array: each for each in reversed(by_path or by_end or in_c)}.values())[::-1]

    def find(self, name: str) -> ModuleArray | None:
        found = self._matching(name)
        if len(found) > 1:
            raise Error(f"`{name}` could be any of {', '.join(each.full_name for each in found)}. Give one in full.")
        return found[0] if found else None

    def spelling(self, held: ModuleArray, taken: Collection[str]) -> str:
        """A name that means this array alone, and is none of the names that are `taken`."""
        is_clear = held.path not in taken and len(self._matching(held.path)) == 1
        return held.path if is_clear else held.full_name

    def check_successor(self, held: ModuleArray) -> None:
        """The function ends by copying the new tensor over the old one, which takes two of the same form."""
        if not (successor := held.successor):
            return
        source = self._allocations.find(successor.address)
        if not source:
            problem = "a tensor that the host made"
        elif successor.layout != held.label.layout or successor.dense_bytes != held.label.dense_bytes:
            problem = f"a tensor of another form: {successor.layout} for {held.label.layout}"
        elif not successor.dense_bytes:
            problem = "a tensor that is not contiguous"
        elif any(each.successor and each.array is source for each in self.all):
            problem = "another of its tensors that it also replaces"
        else:
            source.needs_given |= bool(source.origins.any())
            return
        raise Error(
            f"`{held.path}` can't be kept between calls, because the module replaces it with {problem}. "
            "Give it its full size from the start, and update it in place, as `copy_` and `index_copy_` do."
        )

    def warnings(self, inputs: Collection[Allocation], taken: Collection[str]) -> Iterator[str]:
        """One for each array that changes in the script, but would not from one call of the function to the next."""
        for held in {each.array: each for each in self.all}.values():
            name = self.spelling(held, taken)
            if held.changes and held.array not in inputs:
                yield f"{starts_afresh(name)} To keep it between calls, add --input {name}"
            elif not held.changes and _changed_by_host(held.array):
                yield (
                    f"the host changed `{name}` after the launches that read it, and the exported function never will. "
                    "If the model does that, compile it with `fullgraph=True` and call it under `torch.no_grad()`."
                )


def starts_afresh(name: str) -> str:
    return f"the model changes `{name}`, but each call of the exported function starts again from its first contents."


def _changed_by_host(array: Allocation) -> bool:
    return not np.array_equal(host_bytes(array.start, array.size), array.on_host)
