"""The core that code is generated for."""

from dataclasses import dataclass

from tritonrv.machine.costs import CostTable


@dataclass(frozen=True)
class Target:
    """The features in effect: what the core has, less what the runner or the toolchain lacks."""

    name: str
    extensions: frozenset[str]  # beyond rv64gc, in lower case, with everything they imply: "v", "zvfh", "zvfhmin"
    vlen: int  # what code is tuned for
    exact_vlen: bool  # if False, the code must be right at every VLEN from 128
    fp64_vectors: bool  # if False, the vector unit is taken for Zve64f: no fp64, and no 64-bit vmulh
    truncating_conversions: bool  # False where `vfcvt.rtz` must not appear, because QEMU 7.2 aborts on it
    costs: CostTable

    def has(self, extension: str) -> bool:
        return extension in self.extensions

    @property
    def least_vlen(self) -> int:
        """The smallest VLEN that the code can meet."""
        return self.vlen if self.exact_vlen else 128
