"""The core that code is generated for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tritonrv.errors import Error
from tritonrv.machine import files
from tritonrv.machine.caches import Caches, read_caches
from tritonrv.machine.costs import CostTable, load_costs
from tritonrv.machine.extensions import ZVQDOTQ, ZVQDOTQ_RENAMED, dot_extensions

VLENS = (128, 256, 512, 1024, 2048, 4096)
_IMPLIES = {
    "zfh": ("zfhmin",),
    "zvfh": ("zvfhmin", "zfhmin"),
    "zvfbfwma": ("zvfbfmin", "zfbfmin"),
    "zvbb": ("zvkb",),
}


@dataclass(frozen=True)
class Target:
    """The features in effect: what the core has, less what the runner or the toolchain lacks."""

    name: str
    extensions: frozenset[str]  # beyond rv64gc, in lower case, with everything they imply: "v", "zvfh", "zvfhmin"
    vlen: int  # the VLEN that code is tuned for
    exact_vlen: bool  # if False, the code must be right at every VLEN from 128
    fp64_vectors: bool  # if False, the vector unit is taken for Zve64f: no fp64, and no 64-bit vmulh
    truncating_conversions: bool  # False where `vfcvt.rtz` must not appear, because QEMU 7.2 aborts on it
    costs: CostTable
    caches: Caches = field(default_factory=Caches)

    def has(self, extension: str) -> bool:
        return extension in self.extensions

    @property
    def least_vlen(self) -> int:
        """The smallest VLEN at which the code must be right."""
        return self.vlen if self.exact_vlen else 128

    @property
    def isa(self) -> str:
        """The ISA string, with vendors' extensions last."""
        base = "rv64gcv" if self.fp64_vectors else "rv64gc_zve64f"
        vendors = {extension for extension in self.extensions if extension.startswith("x")}
        standard = self.extensions - vendors - {"v"}
        return "_".join([base, *sorted(standard), f"zvl{self.least_vlen}b", *sorted(vendors)])

    def describe(self) -> str:
        """The name, the VLEN and the parts of the ISA string, as words that a terminal's lines can break between."""
        return f"{self.name} at VLEN {self.vlen} ({self.isa.replace('_', ' ')})"

    def without(self, lacking: Iterable[str]) -> "Target":
        """Return this target without these extensions, and without any that depend on them."""
        gone = set(lacking)
        gone |= {extension for extension, needs in _IMPLIES.items() if gone.intersection(needs)}
        return replace(self, extensions=self.extensions - gone)


def load_target(name: files.NameOrPath, vlen: int | None = None) -> Target:
    """Load a built-in target or a user's file, with all its features."""
    path = files.locate("target", name)
    top = files.read(path)
    top.only("version", "extensions", "vlen", "vlens", "exact_vlen", "fp64_vectors", "costs", "caches")
    extensions = {extension.lower() for extension in top.get("extensions", list[str])}
    for extension in extensions:
        if not re.fullmatch(r"v|[zx][a-z0-9]+", extension) or re.match(r"zv[el]\d", extension):
            raise top.error(
                "extensions",
                f'holds {extension!r}. List those beyond rv64gc one by one, as in ["v", "zba"]; '
                "`vlen` and `fp64_vectors` stand for Zvl and Zve.",
            )
    extensions = {ZVQDOTQ.name if extension == ZVQDOTQ_RENAMED else extension for extension in extensions}
    if "v" not in extensions:
        raise top.error("extensions", 'must hold "v". For a Zve64f core, also set `fp64_vectors = false`.')
    vlens, default = top.get("vlens", list[int], VLENS), top.get("vlen", int)
    if not vlens or not set(vlens) <= set(VLENS):
        raise top.error("vlens", f"must hold powers of two from {VLENS[0]} to {VLENS[-1]}, not {vlens}")
    choices = ", ".join(map(str, vlens))
    if default not in vlens:
        raise top.error("vlen", f"is {default}, but must be one of {choices}")
    if vlen is not None and vlen not in vlens:
        raise Error(f"the target {path.stem} has no VLEN of {vlen!r}. The choices are {choices}.")
    target = Target(
        name=path.stem,
        extensions=frozenset(extensions.union(*(_IMPLIES.get(extension, ()) for extension in extensions))),
        vlen=int(vlen or default),
        exact_vlen=top.get("exact_vlen", bool, True),
        fp64_vectors=top.get("fp64_vectors", bool, True),
        truncating_conversions=True,
        costs=load_costs(top.get("costs", str, "a100"), beside=path.parent),
        caches=read_caches(top.table("caches", {})),
    )
    _check_tiles(target, top)
    return target


def _check_tiles(target: Target, top: files.Table) -> None:
    """Raise unless the VLEN fixes the shape of the tiles of each matrix extension that the target has."""
    for extension in dot_extensions(target.extensions):
        if extension.vlens is None:
            continue
        if not target.exact_vlen:
            raise top.error("exact_vlen", f"must be true with {extension.name}, whose tiles change shape with the VLEN")
        if target.vlen not in extension.vlens:
            defined = " or ".join(map(str, extension.vlens))
            raise top.error(
                "extensions", f"holds {extension.name}, which has tiles only for a VLEN of {defined}, not {target.vlen}"
            )
