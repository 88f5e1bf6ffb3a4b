"""Running a user's Python file, and reporting what goes wrong in it without frames of ours."""

import contextlib
import hashlib
import os
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tritonrv.errors import Error

_PACKAGE = str(Path(__file__).parent.parent) + os.sep
_ELF_MAGIC, _ZIP_MAGIC = b"\x7fELF", b"PK\x03\x04"


def is_elf(path: Path) -> bool:
    """Whether a file is an ELF. Its suffix counts too, so that a damaged ELF isn't taken for Python."""
    return _read(path, len(_ELF_MAGIC)) == _ELF_MAGIC or path.suffix == ".elf"


def is_exported_program(path: Path) -> bool:
    """Whether a file is meant for a model. Any archive or pickle counts, so that none is taken for Python."""
    return _read(path, len(_ZIP_MAGIC)) == _ZIP_MAGIC or path.suffix in (".pt2", ".pt", ".pth")


def _read(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise Error(f"can't read {path}: {error.strerror}") from None


def run_script(path: Path, arguments: Sequence[str] = ()) -> dict[str, Any]:
    """Run a script as `python` would, and return its globals. If it exits with a failure, so does this process."""
    module = types.ModuleType("__main__")
    before = sys.argv, sys.modules["__main__"]
    sys.argv, sys.modules["__main__"] = [str(path), *arguments], module
    try:
        _execute(path, module)
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise
    finally:
        sys.argv, sys.modules["__main__"] = before
    return vars(module)


def import_script(path: Path) -> dict[str, Any]:
    """Return a script's globals, without running its `if __name__ == "__main__"` part.

    The script is imported only once, unless its text changes.
    """
    name = "script_" + hashlib.sha256(os.fsencode(path.absolute()) + _read(path)).hexdigest()[:16]
    if name not in sys.modules:
        sys.modules[name] = types.ModuleType(name)
        try:
            _execute(path, sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return vars(sys.modules[name])


def _execute(path: Path, module: types.ModuleType) -> None:
    source = _read(path)
    if b"\0" in source:
        raise Error(f"{path} is not a Python script. If it is UTF-16, save it as UTF-8.")
    module.__file__ = os.path.abspath(path)
    if (folder := str(path.resolve().parent)) not in sys.path[:1]:
        sys.path.insert(0, folder)
    with users_code():
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    """An exception from the user's code becomes an Error that shows their frames. One of ours passes as it is."""
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except Exception as error:
        raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
        # An adapter only passes calls on to torch, and a TypeError is a wrong call of one of our functions.
        ours = raised_in.startswith(_PACKAGE) and not raised_in.startswith(_PACKAGE + "adapters")
        if ours and not isinstance(error, SyntaxError | TypeError):
            raise
        raise Error(_users_frames(error)) from error


def _users_frames(error: BaseException) -> str:
    hidden = (_PACKAGE, contextlib.__file__, "<frozen", *(folder + os.sep for folder in _triton_folders()))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(hidden)]
    what = "".join(traceback.format_exception_only(error))
    return ("the script failed\n" + "".join(traceback.format_list(frames)) + what).rstrip()


def _triton_folders() -> list[str]:
    return list(getattr(sys.modules.get("triton"), "__path__", ()))
