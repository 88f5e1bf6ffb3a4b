"""`tritonrv calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonrv.cli import options, output
from tritonrv.text import notify

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices


@options.with_settings("harts", "profile", "caches", "check")
def calibrate(
    file: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write.")] = Path("costs.toml"),
    *,
    choices: "Choices",
) -> None:
    """Time each instruction and each level of memory on a board, and write a cost table for its core.

    \b
    Examples:
      tritonrv calibrate --target c908x --board xiaohui --gdb 192.0.2.7:1025 -o c908x-costs.toml
      tritonrv calibrate --target x60 --ssh me@k1 -o x60-costs.toml
    """
    from tritonrv.runtime.calibration import measure_costs
    from tritonrv.runtime.settings import resolve

    destination = output.destination(file) or file
    costs = measure_costs(resolve(choices | {"harts": 1}))
    output.save({destination: costs.as_toml()})
    print(f"wrote {file}, with {len(costs.scalar)} scalar and {len(costs.vector)} vector instructions")
    if costs.bandwidth:
        l1, l2, dram = (costs.bandwidth[level] for level in ("l1", "l2", "dram"))
        print(f"It reads {l1:g} bytes a cycle from L1, {l2:g} from L2 and {dram:g} from DRAM.")
    else:
        print("The board has too little RAM to overflow the target's L2, so the A100's bandwidth stands in.")
    if costs.refused:
        print(f"The core refused {', '.join(costs.refused)}.")
    if costs.real:
        print(f'To use it, copy the target\'s file and set: costs = "{file.name}"')
    else:
        notify("this ran on a simulator, which counts no cycles, so the table means nothing.")
