"""The methods that triton-cpu, a fork of Triton, adds to `triton.runtime.driver`, and that its scripts call first."""

from contextlib import ExitStack

from triton.runtime import driver

from tritonrv.plugin.patching import add

_CPU_IS_CHOSEN = "_tritonrv_cpu_is_chosen"


def add_driver_switches(undo: ExitStack) -> None:
    """Kernels go to the RISC-V device either way. The choice only says where the script keeps its tensors."""
    additions = {
        _CPU_IS_CHOSEN: False,
        "set_active_to_cpu": lambda: setattr(driver, _CPU_IS_CHOSEN, True),
        "set_active_to_gpu": lambda: setattr(driver, _CPU_IS_CHOSEN, False),
        "get_active_gpus": list,  # with none, a script leaves out its comparison with a GPU
    }
    for name, value in additions.items():
        add(undo, driver, name, value)


def cpu_is_chosen() -> bool:
    return bool(getattr(driver, _CPU_IS_CHOSEN, False))
