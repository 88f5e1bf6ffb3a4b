"""A machine that runs launches, and the record of them."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self, Unpack

from tritonrv import forks
from tritonrv.errors import Error
from tritonrv.image.loader import Code
from tritonrv.machine.target import Target
from tritonrv.runners.base import Connection
from tritonrv.runtime import faults, reference
from tritonrv.runtime.execution import Execution, Finished
from tritonrv.runtime.job import Job, prepare
from tritonrv.runtime.launch import Launch
from tritonrv.runtime.request import Request
from tritonrv.runtime.settings import DEFAULT_TIMEOUT, Choices, Settings, resolve, tell_once

_NO_CYCLES = "perf_event_open gives no cycles on this board. Is kernel.perf_event_paranoid above 1?"


@dataclass
class Trials:
    """Launches made to compare configurations."""

    launches: list[Launch] = field(default_factory=list)

    @property
    def cost(self) -> float:
        """Their cycles: counted on a board, and modelled on a simulator."""
        return float(sum(launch.cycles or launch.estimated_cycles or 0 for launch in self.launches))


class Device:
    """It starts its simulator at the first launch, and again whenever that has gone.

    Threads share the simulator. A forked process leaves it to its parent, and starts another.
    """

    def __init__(self, settings: Settings | None = None, /, **choices: Unpack[Choices]) -> None:
        self.settings = settings or resolve(choices)
        self.launches: list[Launch] = []
        self.disabled: frozenset[str] = frozenset()  # optimisations to leave out, for tests
        self._connection: Connection | None = None
        self._lock = forks.Lock()
        self._thread = threading.local()

    @property
    def target(self) -> Target:
        """With the features in effect."""
        return self.settings.target

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextlib.contextmanager
    def trials(self) -> Iterator[Trials]:
        """This thread's launches inside go to the result instead of `launches`, and each has a cost."""
        outer = getattr(self._thread, "trials", None)
        self._thread.trials = trials = Trials()
        try:
            yield trials
        finally:
            self._thread.trials = outer

    def launch(self, request: Request) -> Launch:
        trials: Trials | None = getattr(self._thread, "trials", None)
        try:
            with forks.postponed():
                job = prepare(request, self.settings, self.disabled)
                launch = self._launch(job, trial=trials is not None)
        except MemoryError:
            raise Error("this computer has too little memory for the launch's copies of its arguments") from None
        (self.launches if trials is None else trials.launches).append(launch)
        return launch

    def _launch(self, job: Job, trial: bool) -> Launch:
        settings = self.settings
        real = settings.runner.counts_cycles(settings.board)
        profile = settings.profile or (trial and not real)
        if not job.programs:
            idle, none_ran = (0,) * settings.harts, () if profile else None
            return Launch(job.kernel.name, job.grid, 0, 0 if real else None, none_ran, job.binary, settings, idle)
        if settings.runner.allows_misaligned:
            faults.refuse_misaligned(job)
        counted = profile or not settings.runner.counts_instructions(settings.board)
        finished = self._execute(job, job.binary.counting_code if counted else job.binary.code)
        cycles = None
        if real:  # counters would spoil the timing
            cycles = (self._execute(job, job.binary.code, quiet=True) if counted else finished).cycles or None
        if real and not cycles:
            tell_once(
                _NO_CYCLES if settings.board.linux else "this board's `mcycle` stands still, so there are no cycles."
            )
        if settings.check:
            reference.check(job, finished.after, max(settings.timeout, DEFAULT_TIMEOUT))
        job.snapshot.write_back(finished.after)
        each, executed = finished.instructions, finished.executed if profile or (trial and not cycles) else None
        return Launch(job.kernel.name, job.grid, sum(each), cycles, executed, job.binary, settings, each)

    def _execute(self, job: Job, code: Code, quiet: bool = False) -> Finished:
        def execution(code: Code) -> Execution:
            return Execution(job, code, job.lay_out(self.settings.board, code), self.settings.timeout)

        chosen = execution(code)
        with self._connected(chosen.layout.end - self.settings.board.ram_start) as connection:
            outcome = chosen.fitted_to(connection).run(connection, job.programs, quiet)
            if isinstance(outcome, Finished):
                return outcome
            fault = faults.explain(outcome, execution(job.binary.code).fitted_to(connection), connection)
        raise fault

    @contextlib.contextmanager
    def _connected(self, ram_bytes: int) -> Iterator[Connection]:
        with self._lock:
            if not (self._connection and self._connection.serves(ram_bytes)):
                self._disconnect()
                settings = self.settings
                self._connection = settings.runner.connect(settings.target, settings.board, settings.tools, ram_bytes)
            try:
                yield self._connection
            except BaseException:  # a timeout or Ctrl-C leaves the machine in the middle of something
                self._disconnect()
                raise

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
