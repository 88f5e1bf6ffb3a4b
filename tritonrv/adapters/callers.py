"""Who is asking. Scripts and libraries are told that there is a GPU, but torch must know better, or it would use it."""

import site
import sysconfig
from types import FrameType
from typing import Any, Protocol

_INSIDERS = ("torch", "triton", "tritonrv")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


class _Running(Protocol):
    """A frame, or Dynamo's imitation of one."""

    @property
    def f_globals(self) -> dict[str, Any]: ...


def _package(frame: _Running) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_outsider(frame: _Running) -> bool:
    """Whether this is the code of a script or of a library that it uses."""
    return _package(frame) not in _INSIDERS


def sees_gpu(frame: _Running) -> bool:
    """Whether tensors tell this code that they are on the GPU. FlagGems is set up for CPU tensors, and checks."""
    return is_outsider(frame) and _package(frame) != "flag_gems"


def is_script(frame: FrameType) -> bool:
    """Whether it is the user's own code, and not an installed package's."""
    return is_outsider(frame) and not frame.f_code.co_filename.startswith(_INSTALLED)
