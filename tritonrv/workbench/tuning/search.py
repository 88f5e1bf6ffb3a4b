"""Searching a script's launches for their best constexprs.

The script runs once. At each new launch, every configuration is tried on a copy of its arguments, and must agree with
the interpreter's run of the launch as written. The script then goes on with the winner, so its own checks judge it too.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Unpack, cast

from tritonrv.errors import Error, KernelFault, KernelTimeout
from tritonrv.machine.files import NameOrPath, suggest
from tritonrv.machine.target import Target
from tritonrv.plugin.current import current_device, using
from tritonrv.plugin.tuning import winners
from tritonrv.plugin.tuning.winners import Call
from tritonrv.plugin.tuning.winners_file import Measure, Winner, read_winners, save_winner
from tritonrv.runtime.device import Device
from tritonrv.runtime.request import Request
from tritonrv.runtime.settings import Choices, Settings
from tritonrv.workbench.benchmarking.definitions import Benchmark, benchmarks_among
from tritonrv.workbench.hosting import hosting
from tritonrv.workbench.labels import describe_memory
from tritonrv.workbench.reporting import csv_text, versions
from tritonrv.workbench.scripts import run_script, users_code
from tritonrv.workbench.sweeps import for_workers, sweep
from tritonrv.workbench.tuning import configs
from tritonrv.workbench.tuning.configs import Values
from tritonrv.workbench.tuning.trials import Inputs, Outcome, Trial, run_trial

VERSION = 1


@dataclass(frozen=True)
class Search:
    """The configurations of one launch, and how each did."""

    launch: dict[str, Any]
    tried: list[tuple[Values, Outcome]]
    written: Values | None  # which of them the script has; None if it leaves that to an autotuner
    complete: bool  # False after Ctrl-C
    file: Path | None  # where its winner belongs
    tools: dict[str, str]
    memory_model: Sequence[str] = ()  # with `caches`: lines that say what the stalls rest on

    @property
    def best(self) -> tuple[Values, Outcome] | None:
        """The cheapest configuration that gave the right results. The first one wins a tie."""
        right = [(values, outcome) for values, outcome in self.tried if outcome.error is None]
        return min(right, key=lambda pair: pair[1].cost or 0, default=None)

    @property
    def measure(self) -> Measure | None:
        """What the configurations were ranked by. It is None if none of them gave the right results."""
        return self.best[1].measure if self.best else None

    @property
    def winner(self) -> Winner | None:
        if not (self.best and self.complete):
            return None
        values, outcome = self.best
        ranking = {"cost": outcome.cost, "measure": outcome.measure}
        return {"launch": self.launch, "values": values, "grid": outcome.grid, **ranking}


@dataclass(frozen=True)
class Tuning:
    searches: list[Search]
    complete: bool

    def as_json(self) -> dict[str, Any]:
        searches = [
            {
                "launch": search.launch,
                "tools": search.tools,
                "measure": search.measure,
                "winner": search.winner and search.winner["values"],
                "configs": [{"values": values, **asdict(outcome)} for values, outcome in search.tried],
            }
            for search in self.searches
        ]
        return {"version": VERSION, **versions(), "complete": self.complete, "searches": searches}

    def as_csv(self) -> str:
        # Programs may read the columns by position, so a new one goes last.
        plain = [name for name in asdict(Outcome()) if name != "assumed_costs"]
        headings = ["version", "kernel", "arguments", "values", "winner", *plain, "measure", "assumed_costs"]
        rows: list[Sequence[object]] = [headings]
        for search in self.searches:
            for values, outcome in search.tried:
                won = search.winner is not None and search.winner["values"] is values
                texts = (json.dumps(each, ensure_ascii=False) for each in (search.launch["arguments"], values))
                figures, assumed = (getattr(outcome, name) for name in plain), " ".join(outcome.assumed_costs)
                rows.append([VERSION, search.launch["kernel"], *texts, won, *figures, search.measure, assumed])
        return csv_text(rows)


def tune(
    script: NameOrPath,
    values: Mapping[str, Sequence[Any]] | None = None,
    *,
    arguments: Sequence[str] = (),
    kernel: str | None = None,
    launch: int | None = None,
    save: bool = True,
    executor: Executor | None = None,
    show: Callable[[Search], object] = lambda search: None,
    **choices: Unpack[Choices],
) -> Tuning:
    """Try these values of constexprs; by default, an autotuner's configs or sizes around those in the script."""
    searcher = _Searcher(values or {}, kernel, launch, save, executor, show)
    complete = True
    try:
        with hosting(searcher.open_device, choices), winners.choosing_with(searcher.choose):
            benchmarks = benchmarks_among(run_script(Path(script), arguments))
            if not searcher.seen:  # the script launched nothing itself
                _launch_every_shape(benchmarks.values())
    except KeyboardInterrupt:
        complete = False
    if complete and not searcher.searches:
        raise Error(searcher.why_none(Path(script)))
    searches = list(searcher.searches.values())
    for search in searches:
        if save and search.winner and search.file:
            save_winner(search.file, search.winner)
    return Tuning(searches, complete)


def _launch_every_shape(benchmarks: Iterable[Benchmark]) -> None:
    for benchmark in benchmarks:
        for shape in benchmark.shapes:
            with users_code():
                benchmark(*shape).triton()


@dataclass
class _Catcher:
    """Stands in for a device, and keeps the request in place of running it."""

    target: Target
    request: Request | None = None

    def launch(self, request: Request) -> None:
        self.request = request


@dataclass
class _Searcher:
    """Chooses the winner of each launch while the script runs. It searches when it first meets a launch."""

    asked: Mapping[str, Sequence[Any]]
    kernel: str | None  # tune only this kernel
    number: int | None  # tune only this launch, counting from 1
    save: bool
    executor: Executor | None
    show: Callable[[Search], object]
    searches: dict[str, Search] = field(default_factory=dict)
    seen: Counter[str] = field(default_factory=Counter)  # launches of each kernel
    constexprs: dict[str, list[str]] = field(default_factory=dict)  # of each kernel
    choices: dict[Device, Choices] = field(default_factory=dict)

    def open_device(self, choices: Choices) -> Device:
        device = Device(**choices)
        self.choices[device] = for_workers(choices)
        return device

    def choose(self, call: Call) -> Winner | None:
        name, launch = call.function.__name__, call.describe()
        self.seen[name] += 1
        self.constexprs[name] = configs.constexprs(call)
        picked = self.kernel in (None, name) and self.number in (None, self._launches_so_far())
        has_asked_constexprs = set(self.asked) <= set(self.constexprs[name])
        key = repr(launch)
        if picked and has_asked_constexprs and key not in self.searches:
            if not (candidates := configs.candidates(call, self.asked)):
                return None
            self.searches[key] = search = self._search(call, launch, candidates)
            self.show(search)
            if not search.complete:
                raise KeyboardInterrupt
            if not search.winner:
                raise Error(f"no configuration of {name} ran with the right results")
        return self.searches[key].winner if key in self.searches else None

    def _launches_so_far(self) -> int:
        """Count the launches that `number` refers to: those of the chosen kernel, or else all."""
        return self.seen[self.kernel] if self.kernel else self.seen.total()

    def _search(self, call: Call, launch: dict[str, Any], candidates: list[Values]) -> Search:
        device, file = current_device(), winners.file_for(call)
        if file and self.save:
            _check_usable(file)
        requests: dict[int, Request] = {}  # by the candidate's index
        outcomes: dict[int, Outcome | None] = {}  # None for a trial that Ctrl-C cut off
        for index, values in enumerate(candidates):
            request = _request(call, values, device.target)
            if isinstance(request, Request):
                requests[index] = request
            else:
                outcomes[index] = Outcome(error=request)

        own = configs.as_written(call)
        inputs = _inputs(call, own, list(requests.values()), device.settings)
        choices = self.choices.get(device, {})
        trials = []
        for index, request in requests.items():
            grids = configs.grids(call, candidates[index], request.grid)
            trials.append(Trial(inputs.moved(request), grids, inputs.memory, inputs.expected, choices))
        finished = sweep(f"tuning {launch['kernel']}", run_trial, trials, self.executor)
        outcomes.update(zip(requests, finished, strict=True))

        tried = [(values, outcome) for index, values in enumerate(candidates) if (outcome := outcomes[index])]
        written = candidates[0] if own == [{}] else None
        memory_model = describe_memory(device.target) if device.settings.caches else []
        return Search(launch, tried, written, None not in finished, file, device.settings.versions, memory_model)

    def why_none(self, script: Path) -> str:
        """Say why no launch was tuned."""
        if not self.seen:
            return f"{script} launched no kernel"
        if self.kernel is not None and self.kernel not in self.seen:
            return f"{script} launched no kernel `{self.kernel}`. {suggest(self.kernel, self.seen)}"
        count = self._launches_so_far()
        if (self.number or 0) > count:
            return f"there is no launch {self.number}: {script} made {count}"
        have = "; ".join(f"{name} has {', '.join(names) or 'none'}" for name, names in self.constexprs.items())
        if self.asked:
            return f"no kernel to tune has the constexprs {', '.join(self.asked)}: {have}"
        return f"no constexpr is named like a block size. Give the values to try with --set: {have}"


def _check_usable(file: Path) -> None:
    """Refuse a tuning file that is damaged or can't be written, before a search is wasted on it."""
    read_winners(file)
    nearest_folder = next(folder for folder in file.absolute().parents if folder.exists())
    if not os.access(nearest_folder, os.W_OK):
        raise Error(f"can't write {file}. Name another file in TRITONRV_TUNING, or give --no-save.")


def _inputs(call: Call, own: list[Values], requests: list[Request], settings: Settings) -> Inputs:
    """Return the trials' memory and the results that they must give.

    Those are the results of the launch as written, or of the first of an autotuner's own configs that runs.
    """
    failures: list[Error] = []
    for values in own:
        reference = _request(call, values, settings.target)
        if isinstance(reference, str):
            failures.append(Error(reference))
            continue
        try:
            return Inputs([reference, *requests], settings)
        except (KernelFault, KernelTimeout) as failure:
            failures.append(failure)
    failed = "the launch as written fails" if own == [{}] else f"all {len(own)} of the autotuner's configs fail"
    kind = next(kind for kind in (KernelFault, KernelTimeout, Error) if isinstance(failures[0], kind))
    raise kind(f"{failures[0]}\n    Nothing can be tuned: {failed}, so no results are known to be right.")


def _request(call: Call, values: Values, target: Target) -> Request | str:
    """Return what a launch with these values would ask of the device, or the reason why it can't be made.

    The user's hooks run on the way, so any exception at all counts as such a reason.
    """
    catcher = _Catcher(target)
    try:
        with using(cast(Device, catcher)):
            call.run(values)
    except Exception as error:
        return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return catcher.request or "nothing was launched"
