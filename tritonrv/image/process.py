"""Running other programs so that nothing is left behind, however this process ends.

Their input files are held in memory, so there is no temporary file to clean up. Each program holds the reading end of a
pipe on which nothing is ever written. Linux is told to send the program SIGKILL when the writing end closes, which
happens when this process dies.
"""

import contextlib
import ctypes
import fcntl
import importlib.util
import os
import select
import shlex
import signal
import subprocess
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from tritonrv import forks
from tritonrv.errors import ToolError

Command = Sequence[str | bytes]  # bytes are a file's contents, and its path takes their place

_MFD_CLOEXEC = 1
_LONGEST_POLL_SECONDS = 3600
_libc = ctypes.CDLL(None, use_errno=True)
_children: "weakref.WeakSet[Child]" = weakref.WeakSet()


def memory_file(data: bytes = b"") -> IO[bytes]:
    """Return an open file that holds the data, and exists only in memory."""
    try:
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(open(_memfd_create(), "w+b"))
            file.write(data)
            file.seek(0)
            on_failure.pop_all()
            return file
    except OSError as error:
        raise ToolError(f"can't hold a file of {len(data):,} bytes in memory: {error.strerror}") from None


def _memfd_create() -> int:
    """Pythons that were built against an old C library, such as conda's and uv's, have no `os.memfd_create`."""
    descriptor: int = _libc.memfd_create(b"tritonrv", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def package_folder(name: str) -> str | None:
    """Return the folder in which a Python package is installed, without importing it."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return next(iter(spec.submodule_search_locations or ()), None) if spec else None


def fingerprint(program: str) -> tuple[str, int, int]:
    """Return a value that changes when the program is replaced."""
    try:
        status = os.stat(program)
    except OSError as error:
        raise ToolError(f"can't run {program}: {error.strerror}") from None
    return os.path.realpath(program), status.st_size, status.st_mtime_ns


def wait_for(descriptor: int, event: int, deadline: float) -> bool:
    """Wait until the pipe is ready or closed. Return False if the deadline comes first."""
    poll = select.poll()
    poll.register(descriptor, event)
    with forks.allowed():
        while (left := deadline - time.monotonic()) > 0:
            if poll.poll(min(left, _LONGEST_POLL_SECONDS) * 1000):
                return True
    return False


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


class Child:
    """A running program. It dies with `stop`, with this object, or with this process."""

    def __init__(self, command: Command, stdin: int | IO[bytes], stdout: int | IO[bytes]) -> None:
        self.name = os.path.basename(str(command[0]))
        self._files = contextlib.ExitStack()
        # A process that was forked meanwhile would keep the program's ends of the pipes, and we would wait for it.
        with forks.postponed():
            try:
                self._stderr = self._files.enter_context(memory_file())
                self.process = self._start(command, stdin, stdout)
            except (OSError, ValueError) as error:
                self._files.close()
                raise ToolError(f"can't run {command[0]!s}: {getattr(error, 'strerror', error)}") from None
            except BaseException:
                self._files.close()
                raise
            self.stop = weakref.finalize(self, _stop, self.process, self._files)
            _children.add(self)

    def _start(self, command: Command, stdin: int | IO[bytes], stdout: int | IO[bytes]) -> subprocess.Popen[bytes]:
        with contextlib.ExitStack() as passed:
            theirs, ours = os.pipe()  # the pipe whose closing kills the program
            passed.callback(os.close, theirs)
            self._files.callback(os.close, ours)
            words, descriptors = [], [theirs]
            for word in command:
                if isinstance(word, bytes):
                    descriptors.append(passed.enter_context(memory_file(word)).fileno())
                    word = f"/proc/self/fd/{descriptors[-1]}"
                elif isinstance(word, Joined):
                    descriptors.append(passed.enter_context(memory_file(word.data)).fileno())
                    word = f"{word}/proc/self/fd/{descriptors[-1]}"
                words.append(word)
            # In a session of its own it does not see Ctrl-C, which we turn into an orderly stop.
            process = subprocess.Popen(
                words,
                bufsize=0,
                stdin=stdin,
                stdout=stdout,
                stderr=self._stderr,
                pass_fds=descriptors,
                start_new_session=True,
            )
            for pipe in filter(None, (process.stdin, process.stdout)):
                self._files.enter_context(pipe)
            # When our end closes, Linux sends SIGKILL to the program's whole process group.
            fcntl.fcntl(theirs, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
            return process

    @property
    def running(self) -> bool:
        return self.stop.alive and self.process.poll() is None

    def errors(self) -> str:
        """Return what the program has written to stderr. If that is long, the middle is left out."""
        descriptor, half = self._stderr.fileno(), 2000
        size = os.fstat(descriptor).st_size
        if size <= 2 * half:
            text = os.pread(descriptor, size, 0)
        else:
            text = os.pread(descriptor, half, 0) + b"\n...\n" + os.pread(descriptor, half, size - half)
        return text.decode(errors="replace").strip()

    def disown(self) -> None:
        """Leave the program to the process that started it. A forked copy of that process calls this."""
        if self.stop.detach():
            self._files.close()
            self.process.returncode = 0


class Joined(str):
    """An option such as `--dtb=`, to which the path of a file that holds `data` is joined."""

    data: bytes

    def __new__(cls, option: str, data: bytes) -> "Joined":
        joined = super().__new__(cls, option)
        joined.data = data
        return joined


def _stop(process: subprocess.Popen[bytes], files: contextlib.ExitStack) -> None:
    with files:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _disown_all() -> None:
    for child in list(_children):
        child.disown()


os.register_at_fork(after_in_child=_disown_all)


@dataclass(frozen=True)
class Finished:
    status: int
    output: bytes
    errors: str

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


def run(command: Command, stdin: bytes = b"", timeout: float = 600) -> Finished:
    """Run a program to its end."""
    with memory_file(stdin) as source:
        child = Child(command, source, subprocess.PIPE)
    try:
        with forks.allowed():
            output, _ = child.process.communicate(timeout=timeout)
        return Finished(child.process.returncode, output, child.errors())
    except subprocess.TimeoutExpired:
        raise ToolError(f"{child.name} did not finish in {timeout:g} s: {show(command)}") from None
    finally:
        child.stop()


def show(command: Command) -> str:
    """Return the command as a shell would take it."""
    return shlex.join("FILE" if isinstance(word, bytes) else word for word in command)
