"""What is installed, and proof that it works: a small kernel is compiled and run with each tool."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import triton
import triton.language as tl

from tritonrv.errors import Error
from tritonrv.image.tools import find_tools
from tritonrv.machine.files import built_in
from tritonrv.plugin.activation import activate
from tritonrv.runners import RUNNERS
from tritonrv.runners.simulator import Simulator
from tritonrv.runtime.device import Device
from tritonrv.runtime.settings import Choices, read_choice
from tritonrv.workbench.labels import describe_settings

WORKS, MISSING, FAILS = "works", "missing", "fails"
_PROBE_ELEMENTS, _PROBE_BLOCK = 500, 512


@dataclass(frozen=True)
class Finding:
    name: str
    state: str
    detail: str  # its version, or what to do


@triton.jit  # type: ignore[untyped-decorator]
def probe(x, out, total, n, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Use an add, a mask, a conversion and a reduction. Old compilers get one of them wrong."""
    i = tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n, other=0.0).to(tl.float32) * 2 + 1
    tl.store(out + i, v, mask=i < n)
    tl.store(total, tl.sum(v, 0))


def _run_probe(name: str, version: str | None, choices: Choices) -> Finding:
    x = np.arange(_PROBE_ELEMENTS, dtype=np.float16)
    out, total = np.zeros(x.size, np.float32), np.zeros(1, np.float32)
    notices = io.StringIO()
    try:
        with contextlib.redirect_stderr(notices), Device(**choices) as device, activate(device):
            probe[(1,)](x, out, total, x.size, BLOCK=_PROBE_BLOCK)
    except Error as error:
        return Finding(name, FAILS, str(error))
    detail = version or "; ".join(describe_settings(device.settings))
    masked_off = _PROBE_BLOCK - _PROBE_ELEMENTS  # each of these lanes adds 1 to the total
    if not np.array_equal(out, x * 2 + 1) or total[0] != out.sum() + masked_off:
        return Finding(name, FAILS, f"{detail} gave wrong results for a small kernel")
    return Finding(name, WORKS, detail)


def toolchains(choices: Choices) -> Iterator[Finding]:
    own = read_choice("toolchain", choices.get("toolchain"))
    names = built_in("toolchain")
    if own and str(own) not in names:
        names = [*names, str(own)]
    for name in names:
        try:
            tools = find_tools(name)
        except Error as error:
            yield Finding(name, MISSING, str(error).removeprefix(f"the toolchain {name} can't be used: "))
        else:
            yield _run_probe(name, f"{tools.compiler_version}; {tools.linker_version}", choices | {"toolchain": name})


def runners(choices: Choices) -> Iterator[Finding]:
    """Simulators are tried with a target that all of them have. Other runners need a board, so they are only listed."""
    for name, kind in RUNNERS.items():
        try:
            runner = kind()
        except Error as error:
            yield Finding(name, MISSING, str(error))
            continue
        if isinstance(runner, Simulator):
            plain: Choices = {"target": "rv64gcv", "vlen": 128, "runner": name, "board": runner.default_board}
            yield _run_probe(name, runner.version, choices | plain)
        else:
            yield Finding(name, "found", runner.version)


def in_effect(choices: Choices) -> Finding:
    """Try the settings that the other commands would use with these flags."""
    return _run_probe("these settings", None, choices)
