"""A core's data caches, and the traffic that goes through them."""

from dataclasses import dataclass, field

from tritonrv.machine.files import Table

KIB = 1 << 10
_LINE_SIZES = (16, 32, 64, 128, 256)
_MOST_WAYS = 64
_LARGEST_CACHE = 64 << 20  # the model keeps a word for each line in the device's memory


@dataclass(frozen=True)
class Cache:
    """One level. It is set-associative, evicts the least recently used line, and fetches a line on a store too."""

    size: int  # in bytes
    ways: int

    def sets(self, line_bytes: int) -> int:
        return self.size // (self.ways * line_bytes)


@dataclass(frozen=True)
class Caches:
    """The defaults are the SpacemiT A100's."""

    l1: Cache = Cache(32 * KIB, ways=4)
    l2: Cache = Cache(1024 * KIB, ways=16)
    line_bytes: int = 64
    # These two are for labels. They say where the figures come from.
    stand_in: str = field(default="", compare=False)  # the other core whose sizes these are, if there is one
    assumed: tuple[str, ...] = field(default=("sizes", "ways", "line size"), compare=False)  # left to the defaults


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


def read_caches(table: Table) -> Caches:
    """Read the `caches` of a target's file. What it leaves out has its default, and is listed as assumed."""
    table.only("l1", "l2", "line_bytes", "stand_in")
    default = Caches()
    line_bytes = table.get("line_bytes", int, default.line_bytes)
    if line_bytes not in _LINE_SIZES:
        limits = f"from {_LINE_SIZES[0]} to {_LINE_SIZES[-1]}"
        raise table.error("line_bytes", f"must be a power of two {limits}, not {line_bytes}")
    levels = {"L1": table.table("l1", {}), "L2": table.table("l2", {})}
    l1, l2 = _read_level(levels["L1"], default.l1, line_bytes), _read_level(levels["L2"], default.l2, line_bytes)
    if l2.size < l1.size:
        raise table.error("l2.size", f"is {l2.size}, but must be at least that of L1, which is {l1.size}")

    assumed = []
    for key, of_both in (("size", "sizes"), ("ways", "ways")):
        lacking = [f"{name} {key}" for name, level in levels.items() if key not in level.values]
        assumed += [of_both] if len(lacking) == len(levels) else lacking
    if "line_bytes" not in table.values:
        assumed.append("line size")
    return Caches(l1, l2, line_bytes, table.get("stand_in", str, ""), tuple(assumed))


def _read_level(table: Table, default: Cache, line_bytes: int) -> Cache:
    table.only("size", "ways")
    cache = Cache(table.get("size", int, default.size), table.get("ways", int, default.ways))
    if not 1 <= cache.ways <= _MOST_WAYS:
        raise table.error("ways", f"must be from 1 to {_MOST_WAYS}, not {cache.ways}")
    if not KIB <= cache.size <= _LARGEST_CACHE:
        raise table.error("size", f"must be a number of bytes from {KIB} to {_LARGEST_CACHE}, not {cache.size}")
    sets = cache.sets(line_bytes)
    if sets.bit_count() != 1 or sets * cache.ways * line_bytes != cache.size:
        shape = f"{cache.ways} ways of {line_bytes}-byte lines"
        raise table.error("size", f"is {cache.size}, which with {shape} is not a power of two of sets. Check `ways`.")
    return cache
