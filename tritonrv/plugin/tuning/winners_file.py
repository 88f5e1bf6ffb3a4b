"""Reading and writing the JSON file that holds the winners of `tritonrv tune`.

People edit that file, so every value in it is checked.
"""

import functools
import json
from pathlib import Path
from typing import Any, Literal

from tritonrv.errors import Error
from tritonrv.image.atomic import write_files
from tritonrv.machine.files import Table, read_bytes

VERSION = 1
ADVICE = "Correct it, or delete the file and run `tritonrv tune` again."

# What a search ranked by: a board's counter, the modelled cycles of the instructions, or those plus the modelled stall.
Measure = Literal["cycles", "estimated_cycles", "estimated_total_cycles"]
# "launch": what `Call.describe` gave; "values": constexprs by name; "grid": a list, or None; "cost": in the unit of
# "measure", which files from earlier releases lack.
Winner = dict[str, Any]


def read_winners(path: Path) -> list[Winner]:
    try:
        status = path.stat()
    except OSError:
        return []
    return _read(path, stamp=(status.st_ino, status.st_mtime_ns, status.st_size))


def save_winner(path: Path, winner: Winner) -> None:
    """Add a winner to the file. It replaces any for the same launch, even one for an earlier text of the kernel."""
    others = [saved for saved in read_winners(path) if not same_but_for_source(saved["launch"], winner["launch"])]
    text = json.dumps({"version": VERSION, "winners": [*others, winner]}, indent=1) + "\n"
    write_files({path: text.encode()})


def same_but_for_source(launch: dict[str, Any], other: dict[str, Any]) -> bool:
    return launch | {"source": None} == other | {"source": None}


@functools.lru_cache(maxsize=16)
def _read(path: Path, stamp: object) -> list[Winner]:
    """Read and check the file. `stamp` is only a key for the cache, and changes whenever the file does."""
    try:
        saved = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is damaged: it is not valid JSON. {error}\n    {ADVICE}") from None
    if not isinstance(saved, dict):
        raise Error(f"{path} is damaged: it must hold an object with `version` and `winners`.\n    {ADVICE}")
    version = saved.get("version")
    if type(version) in (int, float) and version != VERSION:
        raise Error(f"{path} has version {version}, but this tritonrv reads version {VERSION}")
    try:
        top = Table(path, saved)
        top.get("version", float)
        winners: list[Winner] = top.get("winners", list[dict])  # type: ignore[type-arg]
        for index, winner in enumerate(winners):
            _check_winner(Table(path, winner, f"winners[{index}]."))
    except Error as error:
        raise Error(f"{error}\n    {ADVICE}") from None
    return winners


def _check_winner(winner: Table) -> None:
    _check_launch(winner.table("launch"))
    winner.get("measure", str, "")
    values = winner.table("values")
    for name, value in values.values.items():
        if isinstance(value, list | dict):
            raise values.error(name, f"must be a number, a string, true, false or null, not {value!r}")
    grid_is_null = "grid" in winner.values and winner.values["grid"] is None
    if not grid_is_null:
        grid = winner.get("grid", list[int])
        if not 1 <= len(grid) <= 3 or min(grid) < 0:
            raise winner.error("grid", f"must hold one to three counts of programs, not {grid}")


def _check_launch(launch: Table) -> None:
    """Check every key. A launch with a key too many or too few, or of the wrong type, would silently never match."""
    kinds = {"kernel": str, "source": str, "target": str, "vlen": int, "grid": str, "arguments": dict}
    launch.only(*kinds)
    for key, kind in kinds.items():
        launch.get(key, kind)
    arguments = launch.table("arguments")
    for name in arguments.values:
        arguments.get(name, str)
