"""The compiled kernels of a user's file: one for each distinct launch, or one for a written signature."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton.runtime.jit import KernelInterface

from tritonrv.artifacts.standalone import Recorded, Recorder
from tritonrv.compiler.pipeline import Options, print_stage
from tritonrv.errors import Error
from tritonrv.image.binary import Binary
from tritonrv.image.counting import Executed
from tritonrv.image.probing import Misses
from tritonrv.machine.files import suggest
from tritonrv.plugin.signature import compile_signature
from tritonrv.runtime.job import Job
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.program import Program, compile_program, parse
from tritonrv.runtime.settings import Choices, settings_for_build
from tritonrv.workbench.explaining.explanation import Explanation, explain
from tritonrv.workbench.hosting import hosting
from tritonrv.workbench.scripts import import_script


@dataclass(frozen=True)
class Variant:
    name: str
    program: Program
    options: Options
    binary: Binary
    recorded: Recorded | None = None  # None for a signature
    executed: tuple[Executed, ...] | None = None
    misses: tuple[Misses, ...] | None = None

    def explain(self) -> Explanation:
        grid = f", grid {self.recorded.job.grid}" if self.recorded else ""
        return explain(self.name + grid, self.binary, self.executed, self.misses)

    def stage(self, name: str) -> str:
        if name == "ttir":
            return self.program.ttir
        return print_stage(self.program.kernel, self.binary.target, self.options, name)


class _CountingRecorder(Recorder):
    """A recorder that pairs each launch that it keeps with the instruction counts of its run."""

    variants: list[Variant]

    def continue_from(self, earlier: "_CountingRecorder") -> None:
        """Number and name launches as if they were the earlier recorder's."""
        self.variants, self.seen, self._variants = earlier.variants, earlier.seen, earlier._variants

    def _launch(self, job: Job, trial: bool) -> Launch:
        launch = super()._launch(job, trial)
        for recorded in [each for each in self.recorded if each.job.snapshot is job.snapshot]:
            binary = recorded.job.binary
            # The simulator may lack a feature of the board, and then it ran other code.
            executed, misses = (launch.executed, launch.misses) if binary.asm == launch.asm else (None, None)
            variant = Variant(recorded.name, job.program, recorded.job.options, binary, recorded, executed, misses)
            self.variants.append(variant)
        return launch


def record_variants(
    script: Path, run: Callable[[], object], choices: Choices, kernel: str | None, launch: int | None
) -> list[Variant]:
    """Return the launches that `run` makes, or those that `kernel` and `launch` pick. There is at least one."""
    recorders: list[_CountingRecorder] = []
    variants: list[Variant] = []

    def make(chosen: Choices) -> _CountingRecorder:
        recorder = _CountingRecorder(kernel, launch, **chosen)
        recorders.append(recorder)
        recorder.variants = variants
        recorder.continue_from(recorders[0])
        return recorder

    with hosting(make, choices | {"profile": True}):
        run()
    if variants:
        return variants
    if not (seen := recorders[0].seen):
        raise Error(f"{script} launched no kernel. Launch one in it, or give --kernel and --signature.")
    if kernel is not None and kernel not in seen:
        raise Error(f"{script} launched no kernel `{kernel}`. {suggest(kernel, seen)}")
    count = seen[kernel] if kernel else seen.total()
    raise Error(f"there is no launch {launch}: {script} made {count}" + (f" of {kernel}" if kernel else ""))


def find_kernel(script: Path, kernel: str | None, choices: Choices) -> tuple[str, Any]:
    """Return a kernel of a file, with its name. With no name given, the file must have just one."""
    with hosting(lambda chosen: Recorder(**chosen), choices):  # for a file that launches when it is imported
        kernels = {name: value for name, value in import_script(script).items() if isinstance(value, KernelInterface)}
    if not kernels:
        raise Error(f"{script} has no @triton.jit function")
    if kernel is None and len(kernels) > 1:
        raise Error(f"--signature needs --kernel. The choices are {', '.join(kernels)}.")
    name = next(iter(kernels)) if kernel is None else kernel
    if name not in kernels:
        raise Error(f"{script} has no kernel `{name}`. {suggest(name, kernels)}")
    return name, kernels[name]


def variant_from_signature(script: Path, kernel: str | None, signature: str, choices: Choices) -> Variant:
    """Compile a kernel with no launch. Its pointers are taken not to overlap, and its symbol is its name."""
    settings, target, _ = settings_for_build(choices)
    name, function = find_kernel(script, kernel, choices)
    program = parse(compile_signature(function, signature)[0])
    options = Options(symbol=name) if name.isascii() else Options()
    return Variant(name, program, options, compile_program(program, options, target, settings.tools))
