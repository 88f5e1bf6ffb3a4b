"""A device that keeps a script's launches, with their inputs as they were before each."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Unpack

from tritonrv import forks
from tritonrv.errors import KernelFault
from tritonrv.machine.board import Board
from tritonrv.runtime.device import Device
from tritonrv.runtime.job import Job
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.settings import Choices, settings_for_build
from tritonrv.text import notify

_LONGEST_NAME = 60


@dataclass(frozen=True)
class Recorded:
    name: str  # the kernel's name, made fit for a file; its further variants are NAME.2 and so on
    job: Job  # compiled for the board
    board: Board
    timeout: float


class Recorder(Device):
    """Records launches, and also runs them on a simulator so that the script can go on.

    A launch that faults is recorded all the same. Of launches with the same code, grid, scalars and sizes, only the
    first is kept. `kernel` keeps only the launches of that name, and `launch` only that one of them, counting from 1.
    """

    def __init__(self, kernel: str | None = None, launch: int | None = None, **choices: Unpack[Choices]) -> None:
        settings, self._target, self._board = settings_for_build(choices)
        super().__init__(settings)
        self.recorded: list[Recorded] = []
        self.seen: Counter[str] = Counter()  # launches of each kernel, kept or not
        self._kernel, self._number = kernel, launch
        self._variants: dict[str, set[object]] = {}
        self._recording = forks.Lock()

    def _launch(self, job: Job, trial: bool) -> Launch:
        if trial:
            return super()._launch(job, trial)
        with self._recording:
            self._record(job)
        try:
            return super()._launch(job, trial)
        except KernelFault as fault:
            notify(f"this launch faults, so its ELF will fail:\n{fault}")
            return Launch(job.kernel.name, job.grid, 0, None, None, job.binary, self.settings)

    def _record(self, job: Job) -> None:
        self.seen[job.kernel.name] += 1
        number = self.seen[self._kernel] if self._kernel else self.seen.total()
        if self._kernel not in (None, job.kernel.name) or self._number not in (None, number):
            return
        name = re.sub(r"[^\w-]", "_", job.kernel.name)[:_LONGEST_NAME] or "kernel"
        arguments = job.snapshot.arguments
        scalars_and_sizes = tuple(repr(each.value) if each.extent is None else each.extent.size for each in arguments)
        variant = (job.program.ttir, job.options, job.grid, scalars_and_sizes)
        variants = self._variants.setdefault(name, set())
        if variant in variants:
            return
        variants.add(variant)
        if len(variants) > 1:
            name = f"{name}.{len(variants)}"
        self.recorded.append(Recorded(name, job.compiled_for(self._target), self._board, self.settings.timeout))
