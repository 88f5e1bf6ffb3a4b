"""What the compiler is told about a launch, and what it tells about the code."""

import difflib
from dataclasses import dataclass

from tritonrv.errors import Error

# What `Options.disabled` may name. docs/architecture.md says what each does.
OPTIMISATIONS = (
    "addends", "extremes", "offsets", "invariant_loads", "no_wrap", "sink_reductions", "lazy_loops", "merge_passes",
    "fusion", "demand", "bounds", "runs", "merge_axes", "segments", "outer_products", "strength", "hoist_splats",
    "host_checks",
)  # fmt: skip


@dataclass(frozen=True)
class Options:
    """What code is specialised on, beyond the kernel and the target."""

    symbol: str = "tritonrv_kernel"
    overlapping: tuple[tuple[int, ...], ...] = ()  # groups of pointer parameters, by index, that share memory
    identical: tuple[tuple[int, ...], ...] = ()  # groups, within those, that hold the very same address
    fp_fusion: bool = True
    concurrent: bool = False  # other harts may run programs at the same time, so atomics must be real
    host_checks: bool = False  # the caller makes `Compiled.launch_checks` before each launch, so the kernel need not
    may_wrap: tuple[str, ...] = ()  # the labels of the ops whose launch checks have failed
    disabled: frozenset[str] = frozenset()  # optimisations to leave out, for tests

    def __post_init__(self) -> None:
        for name in sorted(self.disabled.difference(OPTIMISATIONS)):
            alike = difflib.get_close_matches(name, OPTIMISATIONS, n=1)
            advice = f"Did you mean {alike[0]!r}?" if alike else f"The names are {', '.join(OPTIMISATIONS)}."
            raise Error(f"there is no optimisation {name!r} to disable. {advice}")
