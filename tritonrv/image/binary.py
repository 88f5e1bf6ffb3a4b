"""A compiled kernel in each of its forms.

Starting the compiler is most of what a small kernel costs, so a form is only made when it is first needed.
An ordinary launch needs just `code`.
"""

import bisect
from dataclasses import dataclass
from functools import cached_property

from tritonrv.compiler.pipeline import Compiled
from tritonrv.errors import Location, ToolError
from tritonrv.image.counting import Counting
from tritonrv.image.listing import Instruction, insert_before, read_listing, stack_bytes
from tritonrv.image.loader import Code, load_object
from tritonrv.image.probing import Probing
from tritonrv.image.tools import Tools
from tritonrv.machine.target import Target


@dataclass(eq=False)
class Binary:
    name: str  # the kernel's
    symbol: str
    compiled: Compiled
    target: Target
    tools: Tools

    @cached_property
    def object(self) -> bytes:
        return self.tools.kernel_object(self.compiled.llvm_ir, self.target)

    @cached_property
    def asm(self) -> str:
        return self.tools.kernel_assembly(self.compiled.llvm_ir, self.target)

    @cached_property
    def listing(self) -> list[Instruction]:
        return read_listing(self.asm)

    @cached_property
    def stack_bytes(self) -> int:
        """The stack that the kernel takes at the target's VLEN."""
        return stack_bytes(self.listing, self.target.vlen)

    @cached_property
    def code(self) -> Code:
        return self._load(self.object)

    @cached_property
    def counting(self) -> Counting:
        return Counting(self.asm, self.listing)

    @cached_property
    def counting_code(self) -> Code:
        return self._load(self.tools.assemble(self.counting.assembly, self.target.isa))

    @cached_property
    def probing(self) -> Probing:
        return Probing(self.counting, self.listing, self.target.caches, self.tools)

    @cached_property
    def probing_code(self) -> Code:
        """The code with counters, and with probes that send its accesses through a model of the caches."""
        return self._load(self.tools.assemble(self.probing.assembly, self.target.isa))

    @cached_property
    def offsets(self) -> list[int]:
        """How far each instruction of `listing` is from the kernel's entry."""
        labels = {instruction.index: f"tritonrv_at_{instruction.index}" for instruction in self.listing}
        labelled = insert_before(self.asm, {index: f"{label}:\n" for index, label in labels.items()})
        symbols = self._load(self.tools.assemble(labelled, self.target.isa)).symbols
        return [symbols[label] - symbols[self.symbol] for label in labels.values()]

    def source_at(self, offset: int) -> Location | None:
        """Return the source line of the instruction at this offset, or of the last before it that has a line."""
        earlier = self.listing[: bisect.bisect_right(self.offsets, offset)]
        return next((instruction.loc for instruction in reversed(earlier) if instruction.loc), None)

    def _load(self, object_file: bytes) -> Code:
        try:
            code = load_object(object_file)
        except ToolError as error:
            raise ToolError(f"can't load {self.name}: {error}") from None
        if self.symbol not in code.symbols:
            raise ToolError(f"can't load {self.name}: the compiler's output has no `{self.symbol}`")
        return code
