"""A core's data caches, and the traffic that goes through them."""

from dataclasses import dataclass

KIB = 1 << 10


@dataclass(frozen=True)
class Cache:
    """One level. It is set-associative, evicts the least recently used line, and fetches a line on a store too."""

    size: int  # in bytes
    ways: int


@dataclass(frozen=True)
class Caches:
    """The defaults are the SpacemiT A100's."""

    l1: Cache = Cache(32 * KIB, ways=4)
    l2: Cache = Cache(1024 * KIB, ways=16)
    line_bytes: int = 64


@dataclass(frozen=True)
class Traffic:
    """The bytes that were fetched into each level. What a store has fetched will later be written back as well."""

    l1_fill_bytes: float = 0
    l2_fill_bytes: float = 0
    l1_store_fill_bytes: float = 0  # the part of `l1_fill_bytes` that stores fetched
    l2_store_fill_bytes: float = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(
            self.l1_fill_bytes + other.l1_fill_bytes,
            self.l2_fill_bytes + other.l2_fill_bytes,
            self.l1_store_fill_bytes + other.l1_store_fill_bytes,
            self.l2_store_fill_bytes + other.l2_store_fill_bytes,
        )
