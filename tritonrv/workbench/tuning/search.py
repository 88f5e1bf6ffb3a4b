"""Searching a script's launches for their best constexprs.

The script runs once. At each new launch, every configuration is tried on a copy of its arguments, and must agree with
the interpreter's run of the launch as written. The script then goes on with the winner, so its own checks judge it too.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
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
from tritonrv.plugin.tuning.winners_file import Winner, read_winners, save_winner
from tritonrv.runtime.device import Device
from tritonrv.runtime.request import Request
from tritonrv.runtime.settings import Choices, Settings
from tritonrv.workbench.benchmarking.definitions import benchmarks_among
from tritonrv.workbench.hosting import hosting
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

    @property
    def best(self) -> tuple[Values, Outcome] | None:
        """Of equals, the first."""
        right = [pair for pair in self.tried if pair[1].error is None]
        return min(right, key=lambda pair: pair[1].cost or 0, default=None)

    @property
    def winner(self) -> Winner | None:
        if not (self.best and self.complete):
            return None
        values, outcome = self.best
        return {"launch": self.launch, "values": values, "grid": outcome.grid, "cost": outcome.cost}


@dataclass(frozen=True)
class Tuning:
    searches: list[Search]
    complete: bool

    def as_json(self) -> dict[str, Any]:
        searches = [
            {
                "launch": search.launch,
                "tools": search.tools,
                "winner": search.winner and search.winner["values"],
                "configs": [{"values": values, **asdict(outcome)} for values, outcome in search.tried],
            }
            for search in self.searches
        ]
        return {"version": VERSION, **versions(), "complete": self.complete, "searches": searches}

    def as_csv(self) -> str:
        rows: list[Sequence[object]] = [["version", "kernel", "arguments", "values", "winner", *asdict(Outcome())]]
        for search in self.searches:
            for values, outcome in search.tried:
                won = search.winner is not None and search.winner["values"] is values
                texts = (json.dumps(each, ensure_ascii=False) for each in (search.launch["arguments"], values))
                rows.append([VERSION, search.launch["kernel"], *texts, won, *asdict(outcome).values()])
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
    searcher, complete = _Searcher(values or {}, kernel, launch, save, executor, show), True
    try:
        with hosting(searcher.open_device, choices), winners.choosing_with(searcher.choose):
            found = benchmarks_among(run_script(Path(script), arguments))
            for benchmark in () if searcher.seen else found.values():
                for shape in benchmark.shapes:
                    with users_code():
                        benchmark(*shape).triton()
    except KeyboardInterrupt:
        complete = False
    if complete and not searcher.searches:
        raise Error(searcher.why_none(Path(script)))
    for search in searcher.searches.values() if save else ():
        if search.winner and search.file:
            save_winner(search.file, search.winner)
    return Tuning(list(searcher.searches.values()), complete)


@dataclass
class _Catcher:
    """Stands in for a device, and keeps the request in place of running it."""

    target: Target
    request: Request | None = None

    def launch(self, request: Request) -> None:
        self.request = request


@dataclass
class _Searcher:
    asked: Mapping[str, Sequence[Any]]
    kernel: str | None
    number: int | None
    save: bool
    executor: Executor | None
    show: Callable[[Search], object]
    searches: dict[str, Search] = field(default_factory=dict)
    seen: Counter[str] = field(default_factory=Counter)  # launches of each kernel
    constexprs: dict[str, list[str]] = field(default_factory=dict)  # of each kernel
    choices: dict[Device, Choices] = field(default_factory=dict)

    def open_device(self, choices: Choices) -> Device:
        self.choices[device := Device(**choices)] = for_workers(choices)
        return device

    def choose(self, call: Call) -> Winner | None:
        name, launch = call.function.__name__, call.describe()
        self.seen[name] += 1
        self.constexprs[name] = configs.constexprs(call)
        number = self.seen[name] if self.kernel else self.seen.total()
        picked = self.kernel in (None, name) and self.number in (None, number)
        key = repr(launch)
        if picked and key not in self.searches and set(self.asked) <= set(self.constexprs[name]):
            if not (candidates := configs.candidates(call, self.asked)):
                return None
            self.searches[key] = search = self._search(call, launch, candidates)
            self.show(search)
            if not search.complete:
                raise KeyboardInterrupt
            if not search.winner:
                raise Error(f"no configuration of {name} ran with the right results")
        return self.searches[key].winner if key in self.searches else None

    def _search(self, call: Call, launch: dict[str, Any], candidates: list[Values]) -> Search:
        device, file = current_device(), winners.file_for(call)
        if file and self.save:
            _check_usable(file)
        caught = [_request(call, values, device.target) for values in candidates]
        requests = {index: each for index, each in enumerate(caught) if isinstance(each, Request)}
        own = configs.as_written(call)
        inputs = _inputs(call, own, list(requests.values()), device.settings)
        choices = self.choices.get(device, {})
        trials = [
            Trial(
                inputs.moved(request),
                configs.grids(call, candidates[index], request.grid),
                inputs.memory,
                inputs.expected,
                choices,
            )
            for index, request in requests.items()
        ]
        ran = dict(zip(requests, sweep(f"tuning {launch['kernel']}", run_trial, trials, self.executor), strict=True))
        outcomes = [ran[index] if index in ran else Outcome(str(each)) for index, each in enumerate(caught)]
        tried = [(values, outcome) for values, outcome in zip(candidates, outcomes, strict=True) if outcome]
        written = candidates[0] if own == [{}] else None
        return Search(launch, tried, written, None not in outcomes, file, device.settings.versions)

    def why_none(self, script: Path) -> str:
        if not self.seen:
            return f"{script} launched no kernel"
        if self.kernel is not None and self.kernel not in self.seen:
            return f"{script} launched no kernel `{self.kernel}`. {suggest(self.kernel, self.seen)}"
        if (self.number or 0) > (count := self.seen[self.kernel] if self.kernel else self.seen.total()):
            return f"there is no launch {self.number}: {script} made {count}"
        have = "; ".join(f"{name} has {', '.join(names) or 'none'}" for name, names in self.constexprs.items())
        if self.asked:
            return f"no kernel to tune has the constexprs {', '.join(self.asked)}: {have}"
        return f"no constexpr is named like a block size. Give the values to try with --set: {have}"


def _check_usable(file: Path) -> None:
    """Better to stop before the search than after it."""
    read_winners(file)
    if not os.access(next(folder for folder in file.absolute().parents if folder.exists()), os.W_OK):
        raise Error(f"can't write {file}. Name another file in TRITONRV_TUNING, or give --no-save.")


def _inputs(call: Call, own: list[Values], requests: list[Request], settings: Settings) -> Inputs:
    """What is right is set by the launch as written, or by the first of an autotuner's own configs that runs."""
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
    """What the launch would ask of the device, or why it can't be made. That may be any fault in the user's hooks."""
    catcher = _Catcher(target)
    try:
        with using(cast(Device, catcher)):
            call.run(values)
    except Exception as error:
        return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return catcher.request or "nothing was launched"
