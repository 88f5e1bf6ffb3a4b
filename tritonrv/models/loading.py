"""Reads an exported program from a `.pt2` file. Like a script, such a file can run code, so it must be trusted."""

import importlib
import logging
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tritonrv.errors import Error

_HOW_TO_MAKE_ONE = "Make one with torch.export.save(torch.export.export(module, inputs), path)."


def exported_program(given: object) -> Any:
    """Return the `ExportedProgram` that was given, or the one in the file that was."""
    if isinstance(given, torch.export.ExportedProgram):
        return given
    if not isinstance(given, str | os.PathLike):
        what = type(given).__name__
        raise Error(f"a model must be what torch.export.export gives, or the path of a .pt2 file, and not a {what}")
    path = Path(given)
    _check_archive(path)
    try:
        return _load(path)
    except ModuleNotFoundError as error:
        raise Error(f"{path} uses classes from `{error.name}`, which is not installed") from None
    except Exception as error:  # torch raises errors of many kinds
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Error(
            f"torch {torch.__version__} can't read {path}: {reason}\n"
            "If the file is whole, export the model again with this release of torch."
        ) from None


def _check_archive(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except OSError as error:
        raise Error(f"can't read {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise Error(f"{path} is not an exported program, or is cut short. {_HOW_TO_MAKE_ONE}") from None
    if not any(re.search(r"(^|/)(models/.*|serialized_exported_program)\.json$", name) for name in names):
        is_checkpoint = any(name.endswith("data.pkl") for name in names)
        kind = "was written by torch.save or TorchScript, and " if is_checkpoint else ""
        raise Error(f"{path} {kind}is not an exported program. {_HOW_TO_MAKE_ONE}")


def _load(path: Path) -> Any:
    """A library such as transformers has classes of its own for results. torch knows those once it is imported."""
    imported = set()
    while True:
        try:
            with _first_cause(), path.open("rb") as file:
                return torch.export.load(file)
        except NotImplementedError as error:
            unknown = re.search(r"Deserializing ([\w.]+)\.\w+ in pytree is not registered", str(error))
            if not unknown or unknown[1] in imported:
                raise
            imported.add(unknown[1])
            importlib.import_module(unknown[1])


@contextmanager
def _first_cause() -> Iterator[None]:
    """Raise why a load failed. torch only logs that, with a traceback, and then fails in trying an older format."""
    causes: list[BaseException] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            causes.append(record.exc_info[1])
        return False

    logger = logging.getLogger("torch.export")
    logger.addFilter(keep)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise next(iter(causes), error) from None
    finally:
        logger.removeFilter(keep)
