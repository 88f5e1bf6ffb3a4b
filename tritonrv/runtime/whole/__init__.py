"""All the launches of a script as one program: a stand-alone ELF, or a C function.

recording.py ─▶ replay.py ─▶ model.py ─▶ planning.py, tables.py ─▶ elf.py or library.py
what ran        who reads    inputs and  where each array lies
                whose bytes  outputs

state.py helps model.py with the arrays that must last from one call to the next.
"""

from tritonrv.runtime.whole.elf import build_elf
from tritonrv.runtime.whole.library import build_library
from tritonrv.runtime.whole.model import Model, assemble
from tritonrv.runtime.whole.recording import Call, Label, Member, Recording

__all__ = ["Call", "Label", "Member", "Model", "Recording", "assemble", "build_elf", "build_library"]
