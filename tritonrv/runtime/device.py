"""A machine that runs launches, and the record of them."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self, Unpack

from tritonrv import forks
from tritonrv.errors import Error
from tritonrv.image.loader import Code
from tritonrv.machine.target import Target
from tritonrv.runners.base import Connection
from tritonrv.runtime import faults, reference
from tritonrv.runtime.execution import Execution, Finished
from tritonrv.runtime.job import Job, prepare
from tritonrv.runtime.launch import Launch, ranking_cost
from tritonrv.runtime.request import Request
from tritonrv.runtime.settings import DEFAULT_TIMEOUT, Choices, Settings, resolve
from tritonrv.text import notify_once

_NO_CYCLES = "perf_event_open gives no cycles on this board. Is kernel.perf_event_paranoid above 1?"
_STILL_MCYCLE = "this board's `mcycle` stands still, so there are no cycles."
_PRIVATE_CACHES = "each hart is modelled with an L1 and an L2 of its own, though a real cluster shares its L2."


@dataclass
class Trials:
    """Launches that are made to compare configurations."""

    launches: list[Launch] = field(default_factory=list)

    @property
    def cost(self) -> float:
        """The launches' cycles in all. They are counted on a board, and modelled on a simulator."""
        return float(sum(ranking_cost(launch) or 0 for launch in self.launches))


class Device:
    """Runs launches on one machine, to which it connects at the first launch and whenever the connection has gone.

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
        """The target, with only the features that are in effect."""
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
        """Collect this thread's launches during the block, each with a cost, and keep them out of `launches`."""
        outer = getattr(self._thread, "trials", None)
        self._thread.trials = trials = Trials()
        try:
            yield trials
        finally:
            self._thread.trials = outer

    def launch(self, request: Request) -> Launch:
        return self.launch_job(lambda: prepare(request, self.settings, self.disabled))

    def launch_job(self, make_job: Callable[[], Job]) -> Launch:
        """A compiled model comes in here, since it has its code already."""
        trials: Trials | None = getattr(self._thread, "trials", None)
        try:
            with forks.postponed():
                job = make_job()
                launch = self._launch(job, trial=trials is not None)
        except MemoryError:
            raise Error("this computer has too little memory for the launch's copies of its arguments") from None
        if job.in_model:
            launch = replace(launch, of_model=job.in_model.layer)
        (self.launches if trials is None else trials.launches).append(launch)
        return launch

    def _launch(self, job: Job, trial: bool) -> Launch:
        settings = self.settings
        counts_cycles = settings.runner.counts_cycles(settings.board)
        # A trial needs a cost. Without real cycles, that is modelled from a profile.
        profile = settings.profile or (trial and not counts_cycles)
        if not job.programs:
            return self._empty_launch(job, counts_cycles, profile)
        if settings.runner.allows_misaligned:
            faults.refuse_misaligned(job)

        with_counters = profile or not settings.runner.counts_instructions(settings.board)
        if settings.caches:
            if settings.harts > 1:
                notify_once(_PRIVATE_CACHES)
            code = job.binary.probing_code
        else:
            code = job.binary.counting_code if with_counters else job.binary.code
        finished = self._execute(job, code)
        cycles = None
        if counts_cycles:
            # Counters in the code would spoil the timing, so it then takes a second run without them.
            timed = self._execute(job, job.binary.code, quiet=True) if with_counters else finished
            cycles = timed.cycles or None
            if not cycles:
                notify_once(_NO_CYCLES if settings.board.linux else _STILL_MCYCLE)
        if settings.check:
            reference.check(job, finished.after, max(settings.timeout, DEFAULT_TIMEOUT))
        job.snapshot.write_back(finished.after)

        executed = finished.executed if profile or (trial and not cycles) else None
        by_hart = finished.instructions
        name, misses = job.kernel.name, finished.misses
        return Launch(name, job.grid, sum(by_hart), cycles, executed, job.binary, settings, by_hart, misses)

    def _empty_launch(self, job: Job, counts_cycles: bool, profile: bool) -> Launch:
        """Return the record of a launch whose grid has no programs."""
        cycles = 0 if counts_cycles else None
        executed = () if profile else None
        misses = () if self.settings.caches else None
        by_hart = (0,) * self.settings.harts
        return Launch(job.kernel.name, job.grid, 0, cycles, executed, job.binary, self.settings, by_hart, misses)

    def _execute(self, job: Job, code: Code, quiet: bool = False) -> Finished:
        """Run the whole grid with this form of the code. If it fails, find out why and raise KernelFault."""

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
        """Hold the device's lock, and yield a connection to a machine that has this much RAM."""
        with self._lock:
            if not (self._connection and self._connection.serves(ram_bytes)):
                self._disconnect()
                settings = self.settings
                for extension in sorted(settings.runner.emulates(settings.target, settings.board)):
                    notify_once(
                        f"on a simulator, the instructions of {extension} are emulated from their specification."
                    )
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
