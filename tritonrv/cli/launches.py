"""The tables that `run` prints: a row for each launch, for each kernel, or for each layer of a model."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from tritonrv.cli import output

if TYPE_CHECKING:
    from tritonrv.runtime.launch import Launch

_MOST_ROWS = 40


def print_launches(launches: Sequence["Launch"]) -> None:
    from tritonrv.workbench.labels import describe_assumed_costs, describe_memory, describe_settings

    if of_kernels := [launch for launch in launches if launch.layer is None]:
        # A script that launches in a loop gets a row for each kernel, and not thousands.
        by_kernel = len(of_kernels) > _MOST_ROWS
        groups = _grouped(of_kernels, lambda launch: launch.kernel if by_kernel else launch)
        _print_tables(groups, "kernel", [group[0].kernel for group in groups], lambda group: _row(group, by_kernel))
    if of_models := [launch for launch in launches if launch.layer is not None]:
        groups = _grouped(of_models, lambda launch: launch.layer)
        _print_tables([*groups, of_models], "layer", [*(group[0].layer for group in groups), "in all"], _layer_row)
    output.print_notes(describe_assumed_costs(name for launch in launches for name in launch.assumed_costs or ()))
    with_caches = [launch for launch in launches if launch.settings.caches]
    output.print_notes(note for launch in with_caches for note in describe_memory(launch.settings.target))
    output.print_notes(line for launch in launches for line in describe_settings(launch.settings))


def _grouped(launches: Sequence["Launch"], key: Callable[["Launch"], object]) -> list[list["Launch"]]:
    groups: dict[object, list[Launch]] = {}
    for launch in launches:
        groups.setdefault(key(launch), []).append(launch)
    return list(groups.values())


def _print_tables(
    groups: Sequence[Sequence["Launch"]], heading: str, names: Sequence[object],
    row_of: Callable[[Sequence["Launch"]], dict[str, object]],
) -> None:  # fmt: skip
    """What was fetched has a table of its own. Beside the other columns, it would be too wide for a terminal."""
    has_caches = any(launch.settings.caches for group in groups for launch in group)
    for cells_of in [row_of, _memory_row] if has_caches else [row_of]:
        rows = [{heading: name, **cells_of(group)} for name, group in zip(names, groups, strict=True)]
        print()
        output.print_table(list(rows[0]), [list(row.values()) for row in rows])


def _layer_row(launches: Sequence["Launch"]) -> dict[str, object]:
    """The peak is that of a loop of nothing but fp32 multiply-adds."""
    import numpy as np

    from tritonrv.workbench.peaks import FLOPS_A_MULTIPLY_ADD, peak_flops_per_cycle

    target, layers = launches[0].settings.target, [launch.of_model for launch in launches if launch.of_model]
    flops = FLOPS_A_MULTIPLY_ADD * sum(layer.multiply_adds for layer in layers)
    peak = peak_flops_per_cycle(target, np.dtype(np.float32))
    counted = sum(launch.cycles or 0 for launch in launches)
    modelled = sum(launch.estimated_cycles or 0 for launch in launches)
    cycles = counted * launches[0].settings.harts or modelled  # A counter gives the slowest hart's alone.
    return {
        ">instructions": None if cycles else sum(launch.instructions for launch in launches),
        ">cycles": counted or None,
        ">modelled cycles": modelled or None,
        ">of peak": f"{flops / peak / cycles:.0%}" if cycles and flops else None,
        ">bytes": sum(layer.tensor_bytes for layer in layers),
        ">busiest hart": _busiest_share(launches),
    }


def _busiest_share(launches: Sequence["Launch"]) -> str | None:
    """Of the instructions. The harts wait for each other after every launch, so each launch's busiest counts."""
    busiest = sum(max(launch.hart_instructions) for launch in launches)
    total = sum(launch.instructions for launch in launches)
    return f"{busiest / total:.0%}" if total and launches[0].settings.harts > 1 else None


def _row(launches: Sequence["Launch"], show_count: bool) -> dict[str, object]:
    """Sum up launches of one kernel, and return the cells by their headings."""
    grids = {launch.grid for launch in launches}
    return {
        ">launches": len(launches) if show_count else None,
        "grid": "x".join(map(str, launches[0].grid)) if len(grids) == 1 else "various",
        ">instructions": sum(launch.instructions for launch in launches),
        ">on each hart": _each_hart(launches),
        ">cycles": sum(launch.cycles or 0 for launch in launches) or None,
        ">modelled cycles": sum(launch.estimated_cycles or 0 for launch in launches) or None,
        ">code bytes": max(launch.code_bytes for launch in launches),
        ">scratch bytes": max(launch.scratch_bytes for launch in launches),
    }


def _memory_row(launches: Sequence["Launch"]) -> dict[str, object]:
    """Sum up what some launches fetched. The cells are empty unless all of them modelled the caches."""
    stall_cycles = sum(launch.memory_stall_cycles or 0 for launch in launches)
    figures = {
        ">L1 fill bytes": sum(launch.l1_fill_bytes or 0 for launch in launches),
        ">L2 fill bytes": sum(launch.l2_fill_bytes or 0 for launch in launches),
        ">modelled stall cycles": stall_cycles,
        ">modelled total cycles": stall_cycles + sum(launch.estimated_cycles or 0 for launch in launches),
    }
    is_known = all(launch.settings.caches for launch in launches)
    return dict(figures if is_known else dict.fromkeys(figures))


def _each_hart(launches: Sequence["Launch"]) -> str | None:
    by_hart = zip_longest(*(launch.hart_instructions for launch in launches), fillvalue=0)
    totals = [sum(counts) for counts in by_hart]
    return " + ".join(f"{total:,}" for total in totals) if len(totals) > 1 else None
