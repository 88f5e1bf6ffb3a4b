"""Kernels and settings files that the runtime's tests share."""

import shlex
import time

import numpy as np
import triton
import triton.language as tl

from tritonrv.artifacts.standalone import Recorder, build_standalone_elf
from tritonrv.image.tools import find_tools
from tritonrv.machine.files import locate
from tritonrv.plugin.activation import activate

RUNNERS = ["qemu", "spike"]


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@triton.jit
def poke(target, offset):
    tl.store(target + tl.program_id(0) * 4 + offset + tl.arange(0, 4), 1.0)


@triton.jit
def spin(flag):
    while tl.load(flag, volatile=True) == 0:
        pass


@triton.jit
def shout(x):
    tl.device_print("x", tl.load(x + tl.arange(0, 2)))


@triton.jit(debug=True)
def insist(x):
    tl.device_assert(tl.load(x + tl.program_id(1)) > 0, "x is positive")


@triton.jit
def through_table(table, out):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    i = tl.arange(0, 4)
    tl.store(out + tl.program_id(0) * 4 + i, tl.load(source + i))
    tl.store(source, -1.0)


def add(n=100, dtype=np.float32):
    x, y, out = (np.arange(n) % 50).astype(dtype), np.full(n, 3).astype(dtype), np.zeros(n, dtype)
    add_kernel[(triton.cdiv(n, 64),)](x, y, out, n, BLOCK=64)
    np.testing.assert_array_equal(out, x + y)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def simulator_of(device):
    return device._connection.child.process.pid


def record(script, **choices):
    with Recorder(**choices) as recorder, activate(recorder):
        script()
    return recorder


def built(folder, script, **choices):
    (recorded,) = record(script, **choices).recorded
    return build_standalone_elf(recorded).write(folder)


def line_of(kernel, text):
    """`samples.py:LINE`, as an error gives it."""
    number = next(number for number, line in enumerate(kernel.raw_src) if text in line)
    return f"{kernel.fn.__code__.co_filename}:{kernel.starting_line_number + number}"


def edited(folder, kind, name, old="version = 1", new="version = 1"):
    """A user's copy of a built-in file, with one change."""
    text = locate(kind, name).read_text()
    assert old in text
    path = folder / f"my {kind}.toml"
    path.write_text(text.replace(old, new))
    return path


def board_with(folder, line, name="spike"):
    return edited(folder, "board", name, new=f"version = 1\n{line}")


def wrapped_compiler(folder, for_kernels):
    """A toolchain whose compiler is a shell script. For kernels it runs `for_kernels`, where `real` is the compiler."""
    tools = find_tools()
    script = folder / "my compiler"
    script.write_text(
        f'#!/bin/sh\nreal() {{ {shlex.join(tools.compiler)} "$@"; }}\n'
        f'case "$*" in *"-x ir"*) {for_kernels};; *) real "$@";; esac\n'
    )
    script.chmod(0o755)
    path = folder / "wrapped.toml"
    path.write_text(f'version = 1\ncompiler = "./my compiler"\nlinker = "{shlex.join(tools.linker)}"\n')
    return path


def miscompiler(folder):
    return wrapped_compiler(folder, 'sed s/fadd/fsub/g | real "$@"')
