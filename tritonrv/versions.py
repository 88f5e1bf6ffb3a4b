"""The releases of Triton and torch whose internals we know, and what to tell someone who has another."""

import importlib.util
import shlex
import sys

from tritonrv.errors import Error

# pyproject.toml has the same ranges.
SUPPORTED = {"triton": ("3.8", "3.9"), "torch": ("2.13", "2.14")}
# PyPI's torch needs one exact Triton, and this is the only such pair that we support.
_PYPI_PAIR = ("torch==2.14.*", "triton==3.8.*")


def problem_with(package: str, version: str) -> str | None:
    """Say why this version of "triton" or "torch" can't be used, and how to mend that. Return None if it can."""
    release = ".".join(version.split(".")[:2])
    if release in SUPPORTED[package]:
        return None
    needed = " or ".join(SUPPORTED[package])
    return f"tritonrv needs {package} {needed}, but {version} is installed. To mend that, run: {mend(package)}"


def check_torch() -> None:
    """Raise unless torch is a release whose internals we know. Passing tensors as arguments works with any."""
    try:
        import torch
    except ModuleNotFoundError:
        raise Error(f"models need torch, which is not installed. To mend that, run: {mend('torch')}") from None
    if problem := problem_with("torch", torch.__version__):
        raise Error(problem)


def mend(package: str) -> str:
    """Return the command that installs a supported release, and keeps Triton and torch in step."""
    alone = package == "triton" and not _torch_pins_triton()
    requirements = [f"triton=={SUPPORTED['triton'][-1]}.*"] if alone else _PYPI_PAIR
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *requirements])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *requirements])


def _torch_pins_triton() -> bool:
    from importlib import metadata  # it is slow to import, and every `import triton` loads this file

    try:
        return any(requirement.startswith("triton") for requirement in metadata.requires("torch") or ())
    except metadata.PackageNotFoundError:
        return False
