"""How a compiler spells Zvqdotq, which is a draft.

LLVM 22 takes it only with its version and a flag. Later releases call it Zvdot4a8i, and have other mnemonics for the
same encodings. The rest of tritonrv knows only the first names, so text is translated on its way to the compiler and
back.
"""

import re
from dataclasses import dataclass

from tritonrv.machine.extensions import ZVQDOTQ, ZVQDOTQ_RENAMED

_OUR_STEM = "vqdot"
# The mnemonics start with one of these, depending on the extension's name.
STEMS = {ZVQDOTQ.name: (_OUR_STEM,), ZVQDOTQ_RENAMED: ("vdot4a", "vdota4")}


@dataclass(frozen=True)
class Spelling:
    name: str = ZVQDOTQ.name
    draft_version: str = ""  # such as "0p1", while the compiler counts the extension as experimental
    stem: str = _OUR_STEM

    def march(self, isa: str) -> list[str]:
        """Return the flags that select an ISA."""
        parts = isa.split("_")
        if ZVQDOTQ.name not in parts:
            return [f"-march={isa}"]
        spelt = "_".join(self.name + self.draft_version if part == ZVQDOTQ.name else part for part in parts)
        return [f"-march={spelt}", *(["-menable-experimental-extensions"] if self.draft_version else [])]

    def to_compiler(self, text: bytes) -> bytes:
        return _replace_stem(text, _OUR_STEM, self.stem)

    def from_compiler(self, assembly: bytes) -> bytes:
        return _replace_stem(assembly, self.stem, _OUR_STEM)


def _replace_stem(text: bytes, old: str, new: str) -> bytes:
    return text if old == new else re.sub(rf"{old}(?=(u|su|us)?\.v[vx]\b)".encode(), new.encode(), text)
