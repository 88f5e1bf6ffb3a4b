"""Running many independent tasks: here, on every core, or on any `concurrent.futures.Executor`."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from typing import Any, TypeVar, cast

from tritonrv.errors import Error
from tritonrv.runtime.settings import Choices, read_choice, resolve
from tritonrv.text import notify

Task = TypeVar("Task")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10


def sweep(
    title: str, work: Callable[[Task], Result], tasks: Sequence[Task], executor: Executor | None
) -> list[Result | None]:
    """Run `work` on each task, and return the results in order. After Ctrl-C, those that had not finished are None."""
    results: list[Result | None] = [None] * len(tasks)
    futures = {}
    try:
        with _progress(title, len(tasks)) as advance:
            for index, task in enumerate(tasks):
                if executor:
                    futures[executor.submit(work, task)] = index
                else:
                    results[index] = work(task)
                    advance()
            for future in as_completed(futures):
                results[futures[future]] = future.result()
                advance()
    except KeyboardInterrupt:
        pass
    except BrokenExecutor:
        raise Error("a worker process died. If memory ran out, try fewer --jobs.") from None
    finally:
        # A process pool cancels its futures when it shuts down, and complains if that was done for it.
        if not isinstance(executor, _Pool):
            for future in futures:
                future.cancel()
    return results


@contextlib.contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar if there is a terminal, and yield the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import progress
    from rich.console import Console

    name = progress.TextColumn("{task.description}", markup=False)
    columns = name, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)


def for_workers(choices: Choices) -> Choices:
    """Spell settings out for a worker, which may have other environment variables and another working directory."""
    chosen: dict[str, Any] = {name: read_choice(name, choices.get(name)) for name in Choices.__annotations__}
    for name in ("target", "board", "toolchain"):
        if chosen[name] is not None and os.path.isfile(chosen[name]):
            chosen[name] = os.path.abspath(chosen[name])
    return cast(Choices, {name: value for name, value in chosen.items() if value is not None})


@contextlib.contextmanager
def open_executor(choices: Choices, jobs: int | None, cluster: str | None) -> Iterator[Executor | None]:
    """Yield an executor on a Dask cluster or on local processes, or None if the work is to run in this process."""
    settings = resolve(choices)
    jobs = jobs or len(os.sched_getaffinity(0))
    if settings.runner.remote:
        if cluster:
            raise Error("a board runs one launch at a time, so --cluster can't be used with it")
        yield None
    elif cluster:
        with _dask_client(cluster) as client:
            yield client.get_executor(pure=False)
    elif jobs == 1:
        yield None
    else:
        with _Pool(jobs) as pool:
            yield pool


def _dask_client(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise Error("--cluster needs Dask. Install tritonrv's `dask` extra, or run: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"can't reach a Dask scheduler at {address}: {error}") from None
    if not client.nthreads():
        notify(f"the cluster at {address} has no workers yet; waiting for one")
    return client


class _Pool(ProcessPoolExecutor):
    """A process pool that forks its workers at once, before there are threads, and kills them as soon as it is left.

    Spawned workers won't do, because they would import the user's script again, and with it make its launches.
    """

    def __init__(self, jobs: int) -> None:
        earlier = multiprocessing.active_children()
        super().__init__(jobs, multiprocessing.get_context("fork"), _start_worker)
        self.submit(int).result()  # the first task, however trivial, starts all the workers
        self._workers = [child for child in multiprocessing.active_children() if child not in earlier]

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.kill()
        self.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """Make a worker leave Ctrl-C to its parent, and exit when its parent does."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
