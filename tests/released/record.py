"""Records the samples of a release. Run it with that release first on the path, as README.md describes."""

import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import surface

STORED_REPORTS = ("run.json", "bench.json", "tune.json", "tritonrv-tuning.json")
STORED_ELFS = {"plain.elf": "plain/halve.elf", "whole.elf": "whole/kernels.elf"}


def record(release, work):
    written, recorded = release / "written", release / "recorded"
    shutil.copytree(written, work, dirs_exist_ok=True)
    (work / "out").mkdir()
    subprocess.run([sys.executable, "program.py"], cwd=work, check=True)
    for line in (written / "commands.txt").read_text().splitlines():
        subprocess.run([sys.executable, "-m", "tritonrv", *line.split()], cwd=work, check=True)
    (work / "tritonrv-tuning.json").rename(work / "out/tritonrv-tuning.json")

    recorded.mkdir(exist_ok=True)
    listings = {
        "python.txt": surface.python_facts(),
        "command_line.txt": surface.command_line_facts(),
        "outputs.txt": surface.output_facts(work / "out"),
        "stages.txt": stage_names(work),
    }
    for name, lines in listings.items():
        (recorded / name).write_text("".join(f"{line}\n" for line in lines))
    for name in STORED_REPORTS:
        (recorded / name).write_bytes(without_local_paths(work / "out" / name, work))
    for name, built in STORED_ELFS.items():
        elf = without_local_paths(work / "out" / built, work)
        (recorded / f"{name}.gz").write_bytes(gzip.compress(elf, mtime=0))


def stage_names(work):
    """`asm` lists the stages when it is given one that doesn't exist."""
    command = [sys.executable, "-m", "tritonrv", "asm", "kernels.py", "--stage", "?"]
    message = subprocess.run(command, cwd=work, capture_output=True, text=True).stderr
    return re.search(r"The choices are (.*)\.", message)[1].split(", ")


def without_local_paths(file, work):
    """Returns a file's bytes with a neutral name for the working folder. The length stays, so no offset moves."""
    folder = os.fsencode(work)
    data = file.read_bytes().replace(folder, b"/sample".ljust(len(folder), b"_"))
    for local in (sys.prefix, Path(surface.tritonrv.__file__).parent, work.parent):
        if os.fsencode(local) in data:
            sys.exit(f"{file.name} holds the path {local}")
    return data


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(Path(sys.argv[1]), Path(temporary).resolve())
