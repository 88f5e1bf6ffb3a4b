"""What the compiler is told about a launch."""

from dataclasses import dataclass

from tritonrv.compiler.product_plan import ProductPlan
from tritonrv.errors import Error
from tritonrv.machine.files import suggest

# What `Options.disabled` may name. docs/architecture.md says what each does.
OPTIMISATIONS = (
    "addends", "extremes", "offsets", "invariant_loads", "no_wrap", "host_checks", "sink_reductions", "contract",
    "grow", "narrow", "lazy_loops", "coalesce", "row_blocks", "transpose_dots", "fusion", "demand", "bounds", "runs",
    "flatten_axes", "segments", "outer_products", "locality", "strength", "interleaving", "hoist_splats",
)  # fmt: skip


@dataclass(frozen=True)
class Options:
    """What code is specialised on, beyond the kernel and the target."""

    symbol: str = "tritonrv_kernel"
    overlapping: tuple[tuple[int, ...], ...] = ()  # groups of pointer parameters, by position, that share memory
    identical: tuple[tuple[int, ...], ...] = ()  # groups, within those, that hold the very same address
    fp_fusion: bool = True
    concurrent: bool = False  # Other harts may run programs at the same time, so atomics must be real.
    host_checks: bool = False  # The caller makes `Compiled.launch_checks` before each launch, so the kernel need not.
    failed_checks: tuple[str, ...] = ()  # the labels of the ops that the host has found may wrap in this launch
    product_plans: tuple[ProductPlan, ...] = ()  # what the host has chosen for this launch's sizes, for speed alone
    disabled: frozenset[str] = frozenset()  # optimisations to leave out, for tests

    def __post_init__(self) -> None:
        for name in sorted(self.disabled.difference(OPTIMISATIONS)):
            raise Error(f"there is no optimisation {name!r} to disable. {suggest(name, OPTIMISATIONS)}")

    def enables(self, optimisation: str) -> bool:
        assert optimisation in OPTIMISATIONS
        return optimisation not in self.disabled
