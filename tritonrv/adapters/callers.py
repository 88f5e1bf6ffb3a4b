"""Who is asking. Scripts and libraries are told that there is a GPU, but torch must know better, or it would use it."""

import site
import sysconfig
from types import FrameType

_INSIDERS = ("torch", "triton", "tritonrv")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def is_outsider(frame: FrameType) -> bool:
    """Whether this is the code of a script or of a library that it uses."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _INSIDERS


def is_script(frame: FrameType) -> bool:
    """Whether it is the user's own code, and not an installed package's."""
    return is_outsider(frame) and not frame.f_code.co_filename.startswith(_INSTALLED)
