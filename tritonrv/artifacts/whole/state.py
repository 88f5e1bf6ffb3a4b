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
        # Modules for which the script has no name are called after their class, so several may have one root.
        repeats = Counter[tuple[str, str]]()
        for member in members:
            first_array = allocations.find(member.first.address)
            last_array = allocations.find(member.last.address)
            successor: Label | None
            if first_array and first_array.given_is_read and first_array is not last_array:
                array, label, successor = first_array, member.first, member.last
            elif last_array:
                array, label, successor = last_array, member.last, None
            else:
                continue
            repeats[member.root, member.path] += 1
            count = repeats[member.root, member.path]
            root = member.root if count == 1 else f"{member.root}_{count}"
            self.all.append(ModuleArray(f"{root}.{member.path}", member.path, array, label, successor))

    def _matching(self, name: str) -> list[ModuleArray]:
        """Return the tensors that a name could mean, one for each array.

        The name is tried as a path, then as the end of a full name, and then with underscores for dots, as in the
        header.
        """
        by_path = [each for each in self.all if each.path == name]
        by_end = [each for each in self.all if f".{each.full_name}".endswith(f".{name}")]
        in_c = [each for each in self.all if name in (_underscored(each.path), _underscored(each.full_name))]
        matches = by_path or by_end or in_c
        first_for_array = {each.array: each for each in reversed(matches)}
        return list(reversed(first_for_array.values()))

    def find(self, name: str) -> ModuleArray | None:
        found = self._matching(name)
        if len(found) > 1:
            raise Error(f"`{name}` could be any of {', '.join(each.full_name for each in found)}. Give one in full.")
        return found[0] if found else None

    def spelling(self, member: ModuleArray, taken: Collection[str]) -> str:
        """Return a name that means this array alone, and is none of the names that are `taken`."""
        is_clear = member.path not in taken and len(self._matching(member.path)) == 1
        return member.path if is_clear else member.full_name

    def check_successor(self, member: ModuleArray) -> None:
        """Raise unless the tensor that the module puts in this one's place can be copied over it.

        The exported function ends with that copy, which needs two tensors of the same shape and layout.
        """
        if not (successor := member.successor):
            return
        source = self._allocations.find(successor.address)
        if not source:
            problem = "a tensor that the host made"
        elif successor.layout != member.label.layout or successor.dense_bytes != member.label.dense_bytes:
            problem = f"a tensor of another form: {successor.layout} for {member.label.layout}"
        elif not successor.dense_bytes:
            problem = "a tensor that is not contiguous"
        elif any(each.successor and each.array is source for each in self.all):
            problem = "another of its tensors that it also replaces"
        else:
            source.needs_given |= source.has_unwritten_bytes
            return
        raise Error(
            f"`{member.path}` can't be kept between calls, because the module replaces it with {problem}. "
            "Give it its full size from the start, and update it in place, as `copy_` and `index_copy_` do."
        )

    def warnings(self, inputs: Collection[Allocation], taken: Collection[str]) -> Iterator[str]:
        """Yield a warning for each array that changes in the script, but would not between calls of the function."""
        for member in {each.array: each for each in self.all}.values():
            name = self.spelling(member, taken)
            if member.changes and member.array not in inputs:
                yield f"{starts_afresh(name)} To keep it between calls, add --input {name}"
            elif not member.changes and _changed_by_host(member.array):
                yield (
                    f"the host changed `{name}` after the launches that read it, and the exported function never will. "
                    "If the model does that, compile it with `fullgraph=True` and call it under `torch.no_grad()`."
                )


def starts_afresh(name: str) -> str:
    return f"the model changes `{name}`, but each call of the exported function starts again from its first contents."


def _underscored(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _changed_by_host(array: Allocation) -> bool:
    return not np.array_equal(host_bytes(array.start, array.size), array.on_host)
