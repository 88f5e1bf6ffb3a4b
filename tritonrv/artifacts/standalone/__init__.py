"""ELFs that hold a launch and its expected outputs, and need nothing else: recording, building and running them."""

from tritonrv.artifacts.standalone.elf import Built, build_standalone_elf
from tritonrv.artifacts.standalone.explanation_section import read_explanation, with_explanation
from tritonrv.artifacts.standalone.recorder import Recorded, Recorder
from tritonrv.artifacts.standalone.run import Verdict, run_elf

__all__ = [
    "Built",
    "Recorded",
    "Recorder",
    "Verdict",
    "build_standalone_elf",
    "read_explanation",
    "run_elf",
    "with_explanation",
]
