"""What `asm` shows for a file: a script's launches, a benchmark's sides, a written signature or a built ELF."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from tritonrv.artifacts.standalone import Recorder, read_explanation
from tritonrv.compiler.pipeline import RENAMED_STAGES, STAGES
from tritonrv.errors import Error
from tritonrv.machine.files import suggest
from tritonrv.plugin.current import current_device
from tritonrv.runtime.settings import Choices
from tritonrv.workbench.benchmarking.definitions import Benchmark, Shape, benchmarks_among
from tritonrv.workbench.benchmarking.measuring import Task, measure
from tritonrv.workbench.explaining.explanation import Explanation
from tritonrv.workbench.scripts import is_elf, run_script, users_code
from tritonrv.workbench.variants import Variant, record_variants, variant_from_signature

STAGE_NAMES = ("ttir", *(stage.name for stage in STAGES), "llvm")


@dataclass(frozen=True)
class Subject:
    """A file, and which of its kernels to look at."""

    file: Path
    choices: Choices
    arguments: Sequence[str] = ()
    kernel: str | None = None
    launch: int | None = None
    signature: str | None = None
    shape: Shape | None = None  # for a benchmark; by default its first

    def stages(self, stage: str) -> list[tuple[str, str]]:
        """Each kernel's name, and its IR."""
        stage = RENAMED_STAGES.get(stage, stage)
        if stage not in STAGE_NAMES:
            raise Error(f"there is no stage `{stage}`. {suggest(stage, STAGE_NAMES)}")
        if is_elf(self.file):
            raise Error(
                f"{self.file} holds no IR. Give --stage the script, or read the .ll file that was built with it."
            )
        return [(variant.name, variant.stage(stage)) for variant in self._variants()[0]]

    def explanations(self, beside: str | None = None) -> list[list[Explanation]]:
        """Rows of what stands side by side. `beside` is a baseline's label, another kernel's name, or another file."""
        if is_elf(self.file):
            own, benchmarks = [read_explanation(self.file, Explanation.from_json)], list[Benchmark]()
        else:
            variants, benchmarks = self._variants()
            own = [variant.explain() for variant in variants]
        if beside is None:
            return [[explanation] for explanation in own]
        return [[own[0], self._other(beside, benchmarks)]]

    def _variants(self) -> tuple[list[Variant], list[Benchmark]]:
        """With the benchmarks that launched them."""
        if self.signature is not None:
            return [variant_from_signature(self.file, self.kernel, self.signature, self.choices)], []
        benchmarks: list[Benchmark] = []

        def run() -> None:
            recorder = cast(Recorder, current_device())
            for benchmark in benchmarks_among(run_script(self.file, self.arguments)).values():
                before = len(recorder.recorded)
                with users_code():
                    benchmark(*self.shape or benchmark.shapes[0]).triton()
                benchmarks.extend([benchmark] * (len(recorder.recorded) > before))

        return record_variants(self.file, run, self.choices, self.kernel, self.launch), benchmarks

    def _other(self, beside: str, benchmarks: list[Benchmark]) -> Explanation:
        for benchmark in benchmarks:
            sides = [label for label, c in benchmark.baselines.items() if beside == label or _same(beside, c.source)]
            if sides:
                task = Task(self.file, benchmark.name, self.shape or 0, self.choices, explained=True)
                result = next((each for each in measure(task) if each.side == sides[0]), None)
                if not result or result.error:
                    raise Error(f"{beside}: {result.error if result else 'the benchmark failed'}")
                return result.explanations[0]
        if beside.endswith(".c"):
            raise Error(f"{beside} is no baseline of a benchmark in {self.file}, so there are no inputs to run it on")
        if Path(beside).is_file() or beside.endswith((".py", ".elf")):
            return Subject(Path(beside), self.choices, shape=self.shape).explanations()[0][0]
        if is_elf(self.file):
            raise Error(f"can't read {beside}: an ELF can only be set beside another file")
        others = {each.name: each for each in replace(self, kernel=None, launch=None, signature=None)._variants()[0]}
        if beside not in others:
            names = [*others, *(label for benchmark in benchmarks for label in benchmark.baselines)]
            raise Error(f"`{beside}` is no file, and no kernel or baseline of {self.file}. {suggest(beside, names)}")
        return others[beside].explain()


def _same(one: str, other: object) -> bool:
    return Path(one).resolve() == Path(str(other)).resolve()
