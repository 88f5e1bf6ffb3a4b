"""The driver. It is active only inside `tritonrv.device()`, or with `TRITON_DEFAULT_BACKEND=riscv`."""

import os
from contextlib import ExitStack
from typing import Any, NoReturn

from triton.backends.driver import DriverBase

from tritonrv.errors import Error
from tritonrv.plugin.compiler import TARGET

_LIMITLESS = 2**31 - 1


class _Utils:
    @staticmethod
    def get_device_properties(device: object = None) -> dict[str, int]:
        """Libraries size their grids and blocks by these. None of a GPU's limits applies."""
        return {
            "max_shared_mem": _LIMITLESS,
            "max_num_regs": 65536,
            "max_threads_per_sm": 2048,
            "multiprocessor_count": 1,
            "warpSize": 32,
        }

    @staticmethod
    def load_binary(name: str, binary: bytes, shared: int, device: object) -> tuple[None, str, int, int, int]:
        """Return the TTIR as the loaded function.

        There is no module. Triton would look for a driver to unload one, even after our device has closed.
        """
        module, function = None, binary.decode()
        registers, spills, max_threads = 32, 0, _LIMITLESS
        return module, function, registers, spills, max_threads


class RiscvDriver(DriverBase):  # type: ignore[misc]
    """The driver holds no state, because a launch goes to the calling thread's device."""

    utils = _Utils

    def __init__(self, whole_process: bool = True) -> None:
        """Triton passes no argument, and creates the driver only when it is the default for the whole process."""
        if whole_process:
            from tritonrv.plugin.replacements import replace_for_process

            replace_for_process(self)

    @classmethod
    def is_active(cls) -> bool:
        return os.environ.get("TRITON_DEFAULT_BACKEND") == "riscv"

    @staticmethod
    def launcher_cls(source: Any, metadata: Any) -> Any:
        from tritonrv.plugin.launcher import Launcher

        return Launcher(source, metadata)

    def get_current_target(self) -> Any:
        return TARGET

    def get_current_device(self) -> str:
        """Return the key under which Triton keeps compiled kernels. It is torch's name, where a GPU has a number."""
        return "cpu"

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_benchmarker(self) -> Any:
        from tritonrv.plugin.tuning.autotune import do_bench

        return do_bench

    def get_device_interface(self) -> NoReturn:
        raise Error("a GPU's timers are not available: call `triton.testing.do_bench` by that full name")

    def map_python_to_cpp_type(self, ty: str) -> NoReturn:
        raise Error("`triton.tools.compile` writes launchers for GPUs: use `tritonrv export`")


if RiscvDriver.is_active():
    from tritonrv.plugin.patching import after_import

    # `import triton` loads this module near its end. Triton itself would create the driver in the middle of the first
    # launch: too late for an autotuner that was given numpy arrays.
    after_import(ExitStack(), "triton.testing", lambda _: RiscvDriver())
