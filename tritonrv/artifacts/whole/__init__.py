"""All the launches of a script as one program: a stand-alone ELF, or a C function.

recording.py ─▶ replay.py ─▶ model.py ─▶ tables.py ─▶ elf.py or library.py
what ran        who reads    inputs and  where each array lies
                whose bytes  outputs

state.py helps model.py with the arrays that must last from one call to the next.
"""

from tritonrv.artifacts.whole.elf import build_whole_elf
from tritonrv.artifacts.whole.library import build_whole_library
from tritonrv.artifacts.whole.model import Model, assemble
from tritonrv.artifacts.whole.recording import Call, Label, Member, Recording

__all__ = ["Call", "Label", "Member", "Model", "Recording", "assemble", "build_whole_elf", "build_whole_library"]
