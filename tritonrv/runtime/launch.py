"""What one launch did."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tritonrv.compiler.pipeline import Remark
from tritonrv.image.binary import Binary
from tritonrv.image.counting import Executed, mix_of
from tritonrv.image.probing import Misses
from tritonrv.machine.caches import Traffic
from tritonrv.runtime.settings import Settings


class Layer(NamedTuple):
    """The part of a model that a launch computes, and the work that it can't do without."""

    name: str
    multiply_adds: int
    tensor_bytes: int  # of all the tensors that it is given


@dataclass(frozen=True, slots=True, eq=False)
class Launch:
    kernel: str
    grid: tuple[int, int, int]
    instructions: int  # retired by the whole grid, harness excluded
    cycles: int | None  # from the counter of real hardware; None on a simulator
    executed: tuple[Executed, ...] | None = field(repr=False)  # with `profile`: a count for each line of `asm` that ran
    binary: Binary = field(repr=False)
    settings: Settings = field(repr=False)
    hart_instructions: tuple[int, ...] = field(default=(), repr=False)  # what each hart retired
    misses: tuple[Misses, ...] | None = field(default=None, repr=False)  # with `caches`: by the line of `asm`
    of_model: Layer | None = field(default=None, repr=False)

    @property
    def layer(self) -> str | None:
        """In a compiled model: the name of the module that the launch belongs to."""
        return self.of_model.name if self.of_model else None

    @property
    def mix(self) -> dict[tuple[str, str], int] | None:
        """With `profile`: how often each mnemonic ran, by vtype."""
        return None if self.executed is None else mix_of(self.executed)

    @property
    def estimated_cycles(self) -> float | None:
        """With `profile`: the mix priced by the target's cost table."""
        return None if (mix := self.mix) is None else self.binary.target.costs.price(mix)

    @property
    def assumed_costs(self) -> list[str] | None:
        """With `profile`: the mnemonics in `estimated_cycles` whose cost is assumed, and was never measured."""
        if self.executed is None:
            return None
        return self.binary.target.costs.assumed_among(each.mnemonic for each in self.executed)

    @property
    def traffic(self) -> Traffic | None:
        """With `caches`: what all the launch's loads and stores fetched."""
        return None if self.misses is None else sum((each.traffic for each in self.misses), Traffic())

    @property
    def l1_fill_bytes(self) -> int | None:
        """With `caches`: the bytes that were fetched into L1."""
        return None if (traffic := self.traffic) is None else int(traffic.l1_fill_bytes)

    @property
    def l2_fill_bytes(self) -> int | None:
        """With `caches`: the bytes that were fetched into L2."""
        return None if (traffic := self.traffic) is None else int(traffic.l2_fill_bytes)

    @property
    def memory_stall_cycles(self) -> float | None:
        """With `caches`: the modelled cycles of waiting for the fills, which come on top of `estimated_cycles`."""
        if (traffic := self.traffic) is None:
            return None
        return self.binary.target.costs.bandwidth.stall_cycles(self.estimated_cycles or 0.0, traffic)

    @property
    def llvm_ir(self) -> str:
        return self.binary.compiled.llvm_ir

    @property
    def asm(self) -> str:
        return self.binary.asm

    @property
    def code_bytes(self) -> int:
        """The size of the kernel's instructions and constants."""
        return self.binary.code.own_bytes

    @property
    def stack_bytes(self) -> int:
        return self.binary.stack_bytes

    @property
    def scratch_bytes(self) -> int:
        return self.binary.compiled.scratch_bytes

    @property
    def remarks(self) -> tuple[Remark, ...]:
        """Why the compiler had to use slow forms."""
        return self.binary.compiled.remarks

    @property
    def features(self) -> str:
        """The ISA string that the kernel was compiled for."""
        return self.binary.target.isa

    @property
    def tools(self) -> dict[str, str]:
        """The versions of the compiler, the linker and the runner."""
        return self.settings.versions

    def report(self) -> dict[str, Any]:
        """Return all the fields as JSON can hold them. The mix becomes a list of [mnemonic, vtype, count]."""
        settings, mix = self.settings, self.mix
        return {
            "kernel": self.kernel,
            "layer": self.layer,
            "grid": list(self.grid),
            "instructions": self.instructions,
            "hart_instructions": list(self.hart_instructions),
            "cycles": self.cycles,
            "mix": None if mix is None else [[*key, count] for key, count in mix.items()],
            "estimated_cycles": self.estimated_cycles,
            "assumed_costs": self.assumed_costs,
            "l1_fill_bytes": self.l1_fill_bytes,
            "l2_fill_bytes": self.l2_fill_bytes,
            "memory_stall_cycles": self.memory_stall_cycles,
            "code_bytes": self.code_bytes,
            "stack_bytes": self.stack_bytes,
            "scratch_bytes": self.scratch_bytes,
            "target": settings.target.name,
            "vlen": settings.target.vlen,
            "features": self.features,
            "board": settings.board.name,
            "runner": settings.runner.name,
            "toolchain": settings.tools.toolchain.name,
            "tools": self.tools,
            "remarks": [
                {"file": remark.loc.file, "line": remark.loc.line, "kind": remark.kind, "reason": remark.reason}
                for remark in self.remarks
            ],
            "llvm_ir": self.llvm_ir,
            "asm": self.asm,
        }


def ranking_cost(launch: Launch) -> float | None:
    """Return what launches are ranked by: the counter's cycles, or else the modelled ones with any stall for memory."""
    if launch.cycles:
        return launch.cycles
    estimated_cycles = launch.estimated_cycles
    return None if estimated_cycles is None else estimated_cycles + (launch.memory_stall_cycles or 0)
