"""What a Triton that we don't support gets in place of `compiler.py` and `driver.py`.

`import triton` fails unless it finds a back end and a driver that have no abstract methods, and which methods are
abstract depends on the release. The two classes here do nothing, so that Triton goes on working with its GPUs.
"""

import os

import triton
from triton.backends.compiler import BaseBackend
from triton.backends.driver import DriverBase

from tritonrv.errors import Error
from tritonrv.versions import problem_with


class IdleBackend(BaseBackend):  # type: ignore[misc]
    @staticmethod
    def supports_target(target: object) -> bool:
        return False


class RefusingDriver(DriverBase):  # type: ignore[misc]
    def __init__(self) -> None:
        raise Error(problem_with("triton", triton.__version__))

    @classmethod
    def is_active(cls) -> bool:
        return os.environ.get("TRITON_DEFAULT_BACKEND") == "riscv"


IdleBackend.__abstractmethods__ = RefusingDriver.__abstractmethods__ = frozenset()
