"""`build --whole` and `export --whole`: from a script to one program that makes all of its launches."""

import re
from collections.abc import Sequence
from pathlib import Path

from tritonrv.adapters.whole.recording import ScriptRecording
from tritonrv.artifacts.whole import Model, build_whole_elf, build_whole_library
from tritonrv.errors import Error
from tritonrv.runtime.settings import Choices
from tritonrv.workbench.hosting import hosting
from tritonrv.workbench.scripts import run_script

Names = Sequence[str]


def build_whole(
    script: Path,
    arguments: Names,
    choices: Choices,
    inputs: Names,
    outputs: Names,
    rtol: float | None,
    atol: float | None,
) -> dict[str, dict[str, bytes]]:
    """Build one ELF of all the script's launches, and return the files by name and then by suffix."""
    name = re.sub(r"[^\w-]", "_", script.stem)
    files, summary = build_whole_elf(_record(script, arguments, choices, inputs, outputs), name, rtol, atol)
    print(summary)
    return {name: files}


def export_whole(
    script: Path, arguments: Names, choices: Choices, inputs: Names, outputs: Names, name: str | None
) -> dict[str, bytes]:
    """Build a library whose one function makes all the script's launches, and return the files by name."""
    files, summary = build_whole_library(_record(script, arguments, choices, inputs, outputs), name or script.stem)
    print(summary)
    return files


def _record(script: Path, arguments: Names, choices: Choices, inputs: Names, outputs: Names) -> Model:
    with hosting(lambda chosen: ScriptRecording(**chosen), choices) as recordings:
        variables = run_script(script, arguments)
    used = [recording for recording in recordings if recording.steps]
    if not used:
        raise Error(f"{script} launched no kernel")
    if len(used) > 1:
        locations = " and ".join(str(recording.steps[0].loc) for recording in used[:2])
        raise Error(f"a whole program runs on one device, but the launches at {locations} went to different ones")
    return used[0].model(variables, inputs, outputs)
