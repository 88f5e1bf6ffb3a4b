"""Telling whose code a stack frame runs.

Scripts and libraries are told that there is a GPU. torch itself must not be, or it would try to use one.
"""

import site
import sysconfig
from types import FrameType
from typing import Any, Protocol

_INSIDERS = ("torch", "triton", "tritonrv")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


class _Frame(Protocol):
    """A frame, or Dynamo's imitation of one."""

    @property
    def f_globals(self) -> dict[str, Any]: ...


def _package(frame: _Frame) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_outsider(frame: _Frame) -> bool:
    """Whether this is the code of a script or of a library that it uses."""
    return _package(frame) not in _INSIDERS


def sees_gpu(frame: _Frame) -> bool:
    """Whether tensors tell this code that they are on the GPU.

    They don't tell FlagGems, which we set up for CPU tensors and which checks that it gets those.
    """
    return is_outsider(frame) and _package(frame) != "flag_gems"


def is_script(frame: FrameType) -> bool:
    """Whether this is the user's own code, and not an installed package's."""
    return is_outsider(frame) and not frame.f_code.co_filename.startswith(_INSTALLED)
