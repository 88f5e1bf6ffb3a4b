"""ELFs that hold a launch and its expected outputs, and need nothing else: recording, building and running them."""

from tritonrv.runtime.standalone.build import Built, build
from tritonrv.runtime.standalone.recorder import Recorded, Recorder
from tritonrv.runtime.standalone.run import Verdict, run_elf

__all__ = ["Built", "Recorded", "Recorder", "Verdict", "build", "run_elf"]
