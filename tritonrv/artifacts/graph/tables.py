"""A planned graph as the tables of templates/graph/steps.h.j2, and its kernels' code."""

import re
from dataclasses import replace
from typing import NamedTuple

from tritonrv.artifacts.graph.formulas import Formula, in_c
from tritonrv.artifacts.graph.graph import Address, Step
from tritonrv.artifacts.graph.plan import NUMBER, PARAMETERS, Place, Plan
from tritonrv.image.binary import Binary
from tritonrv.text import notify


class Fill(NamedTuple):
    """A copy that the program makes. If the source is a NUMBER, it writes zeros."""

    to: Place
    source: Place
    size: int


class Tables:
    """Making them adds the first contents of buffers to the plan's constants."""

    def __init__(self, plan: Plan, prefix: str, report: str = "") -> None:
        """Each kernel's symbol starts with `prefix`. Its prints and asserts call `report`, or else SYMBOL_report."""
        self.plan, graph = plan, plan.graph
        numbers: dict[object, int] = {}  # each distinct kernel's position in `kernels`
        self.kernels: list[Binary] = []
        for step in graph.steps:
            if _identity(step) not in numbers:
                numbers[_identity(step)] = len(self.kernels)
                self.kernels.append(_renamed(step.binary, f"{prefix}_kernel{len(self.kernels)}", report))

        # A formula, or an address that has one, gets a base of its own after those of the parameters.
        self._computed_bases: dict[tuple[int, Formula], int] = {}
        steps = [self._step(step, at, numbers[_identity(step)]) for at, step in enumerate(graph.steps)]
        final_copies = [Fill(self._place(to), self._place(source), size) for to, source, size in graph.final_copies]
        self.most_arguments = max((len(step.arguments) for step in graph.steps), default=0)
        self.bases = PARAMETERS + len(graph.parameters) + len(self._computed_bases)
        self.values: dict[str, object] = {
            "kernels": list(zip(_distinct([kernel.name for kernel in self.kernels]), self.kernels, strict=True)),
            "steps": steps,
            "most_arguments": self.most_arguments,
            "target": graph.target,
            "computed_bases": [(base, in_c(formula, graph.sizes)) for base, formula in self._computed_bases],
            "first_state": [Fill(plan.places[each], source, each.size) for each, source in plan.first_state.items()],
            "final_copies": final_copies,
        }

    def warn_of_prints(self) -> None:
        sites = (site for kernel in self.kernels for site in kernel.compiled.sites if site.kind == "print")
        for loc in dict.fromkeys(site.loc for site in sites):
            notify(f"{loc}: a whole program prints nothing from a kernel")

    @property
    def summary(self) -> str:
        plan = self.plan
        return (
            f"{len(plan.graph.steps):,} launches of {len(self.kernels):,} kernels, "
            f"{plan.constant_bytes:,} bytes of constants, "
            f"{plan.workspace_bytes:,} of workspace ({plan.unshared_bytes:,} without reuse)"
        )

    def _step(self, step: Step, number: int, kernel: int) -> dict[str, object]:
        new_buffers = [each for each in step.buffers if self.plan.first_use[each] == number and not each.is_constant]
        return {
            "kernel": kernel,
            "grid": [self._place(length) for length in step.grid],
            "arguments": [self._place(argument) for argument in step.arguments],
            "fills": [
                Fill(self.plan.places[each], self.plan.contents(each.contents), each.size)
                for each in new_buffers
                if each.contents is not None
            ],
        }

    def _place(self, value: Address | Formula) -> Place:
        base, offset = self.plan.places[value.buffer] if isinstance(value, Address) else Place(NUMBER, 0)
        added = value.offset if isinstance(value, Address) else value
        if isinstance(added, int):
            return Place(base, (offset + added) % 2**64)
        next_base = PARAMETERS + len(self.plan.graph.parameters) + len(self._computed_bases)
        return Place(self._computed_bases.setdefault((base, added), next_base), offset)


def _identity(step: Step) -> object:
    """Two steps share a kernel if they have the same code, and report a failed assert at the same lines."""
    return step.binary.compiled.llvm_ir, step.binary.compiled.sites


def _renamed(binary: Binary, symbol: str, report: str) -> Binary:
    """Give a kernel another symbol. Changing two names in its text is much quicker than compiling it again."""
    names = {binary.symbol: symbol, "tritonrv_report": report or f"{symbol}_report"}
    mention = f'@"?({"|".join(names)})\\b"?'  # LLVM IR writes a symbol as @name or @"name"
    text = re.sub(mention, lambda found: f"@{names[found[1]]}", binary.compiled.llvm_ir)
    return Binary(binary.name, symbol, replace(binary.compiled, llvm_ir=text), binary.target, binary.tools)


def _distinct(names: list[str]) -> list[str]:
    """Make the names differ. The second use of NAME becomes NAME.2, and so on."""
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [name if count == 1 else f"{name}.{count}" for name, count in zip(names, counts, strict=True)]
