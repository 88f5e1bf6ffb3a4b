"""Which type the user wants for the weights of each layer. This file imports no torch."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TypeAlias

from tritonrv.errors import Error

BITS = {"fp16": 16, "int8": 8, "int4": 4}
Keep: TypeAlias = Mapping[str, str | None] | Iterable[str]


class Precision:
    """`weights` is for all layers but those that `keep` names. None leaves weights as they were exported."""

    def __init__(self, weights: str | None = None, keep: Keep = ()) -> None:
        if not isinstance(keep, Iterable):
            raise Error(f"`keep` must be names of layers, or a dict from those to types, but it is {keep!r}")
        names = [keep] if isinstance(keep, str) else keep
        types = names if isinstance(names, Mapping) else dict.fromkeys(names)
        self._bits = _bits_of(weights, "the weights")
        self._kept = {str(name): _bits_of(type_name, f"`{name}`") for name, type_name in types.items()}

    @property
    def rounds_weights(self) -> bool:
        return bool(self._bits or any(self._kept.values()))

    def bits_of(self, layer: str) -> int | None:
        """Of the names that cover the layer, the longest decides."""
        names = [name for name in self._kept if _covers(name, layer)]
        return self._kept[max(names, key=len)] if names else self._bits

    def check_names(self, layers: Collection[str]) -> None:
        for name in self._kept:
            if not any(_covers(name, layer) for layer in layers):
                nearest = difflib.get_close_matches(name, layers, cutoff=0)
                advice = f"The nearest names are {', '.join(nearest)}." if nearest else "It has none at all."
                raise Error(f"`{name}` is to be kept, but the model has no such linear layer or embedding. {advice}")


def _bits_of(type_name: object, whose: str) -> int | None:
    if type_name is None:
        return None
    if not isinstance(type_name, str) or type_name not in BITS:
        raise Error(f"the type of {whose} can be {', '.join(BITS)}, but not {type_name!r}")
    return BITS[type_name]


def _covers(name: str, layer: str) -> bool:
    """A name covers a module and all the layers inside it. A `*` in it stands for any text."""
    return fnmatchcase(layer, name) or fnmatchcase(layer, f"{name}.*")
