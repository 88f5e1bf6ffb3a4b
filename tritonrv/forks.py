"""Letting one thread fork while another is in the middle of a launch.

A forked process has only the thread that forked, so a lock that another thread held would stay locked for ever. There
are two defences:

- Our own locks are `Lock`s, which the new process gets unlocked.
- Other code has locks that we can't reach: those of Python's imports, of Triton and of llvmlite. A program that is
  being started also has pipes open that the new process must not keep. Such work is done under `postponed`, and a fork
  waits for it. Waiting for a compiler or a machine is done under `allowed`, so a long launch delays no fork.
"""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

# After this many seconds a fork goes ahead. The other thread may be in the user's code, waiting for the one that forks.
_PATIENCE = 10.0

_changed = threading.Condition()
_busy: set[int] = set()  # the threads that a fork waits for
_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


def postponed() -> AbstractContextManager[None]:
    """Make another thread's fork wait until this block ends, or comes to a part that is `allowed`."""
    return _busy_inside(True)


def allowed() -> AbstractContextManager[None]:
    """Let other threads fork during this block. The only locks that the caller may hold are `Lock`s."""
    return _busy_inside(False)


@contextmanager
def _busy_inside(busy: bool) -> Iterator[None]:
    """Mark this thread as busy or not for the length of the block. A fork waits for every other busy thread."""
    was_busy = threading.get_ident() in _busy
    try:
        _set_busy(busy)
        yield
    finally:
        _set_busy(was_busy)


def _set_busy(busy: bool) -> None:
    with _changed:
        if busy:
            _busy.add(threading.get_ident())
        else:
            _busy.discard(threading.get_ident())
            _changed.notify_all()


class Lock:
    """A reentrant lock. If another thread holds it at a fork, the new process unlocks it and calls `recover`."""

    def __init__(self, recover: Callable[[], object] | None = None) -> None:
        self._lock = threading.RLock()
        self._recover = recover
        with _changed:
            _locks.add(self)

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            with allowed():
                self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def _after_fork(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
            return
        self._lock = threading.RLock()
        if self._recover:
            self._recover()


def _before_fork() -> None:
    """The condition stays locked until the fork is done, so that no thread becomes busy in between."""
    _changed.acquire()
    _changed.wait_for(lambda: _busy <= {threading.get_ident()}, _PATIENCE)


def _after_fork_in_parent() -> None:
    _changed.release()


def _after_fork_in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _busy.intersection_update({threading.get_ident()})
    for lock in list(_locks):
        lock._after_fork()
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """Give each of our cached properties a new lock.

    In Python 3.11 a `cached_property` has one lock for all objects. Some of ours wait for the compiler, so another
    thread may well have held one at the fork.
    """
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == __package__]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    for attribute in (attribute for owner in classes for attribute in vars(owner).values()):
        if isinstance(attribute, functools.cached_property):
            vars(attribute)["lock"] = threading.RLock()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
