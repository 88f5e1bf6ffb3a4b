"""All the launches of a script as one program: a stand-alone ELF, or a C function.

recording.py ─▶ replay.py ─▶ model.py ─▶ graph.py ─▶ elf.py, or the library of `artifacts/graph/`
what ran        who reads    inputs and  the graph
                whose bytes  outputs     of launches

state.py helps model.py with the arrays that must last from one call to the next.
"""

from tritonrv.artifacts.whole.elf import build_whole_elf
from tritonrv.artifacts.whole.graph import build_whole_library
from tritonrv.artifacts.whole.model import Model, assemble
from tritonrv.artifacts.whole.recording import Call, Label, Member, Recording

__all__ = ["Call", "Label", "Member", "Model", "Recording", "assemble", "build_whole_elf", "build_whole_library"]
