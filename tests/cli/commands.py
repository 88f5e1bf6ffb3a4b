"""Calling the `tritonrv` command in a folder of its own, and scripts to call it on."""

import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tritonrv.cli import main

PROGRAM = [sys.executable, "-m", "tritonrv"]

KERNELS = """\
import sys
import numpy as np
import triton
import triton.language as tl

@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * 2, mask=i < n)

@triton.jit
def pick(b, out, stride, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    picked = tl.load(b + i * stride, mask=i < n)
    tl.store(out + i, picked, mask=i < n)

x = np.arange(900, dtype=np.float32)
out = np.zeros_like(x)
"""
ONE_LAUNCH = KERNELS + 'double[(4,)](x, out, 900, BLOCK=256)\nprint("sum", out.sum(), sys.argv[1:])\n'
THREE_LAUNCHES = ONE_LAUNCH + "double[(2,)](x, out, 500, BLOCK=256)\npick[(2,)](x, out, 3, 300, BLOCK=256)\n"


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.fixture
def tritonrv(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which saves importing Triton each time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def call(*arguments, fails=False):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tritonrv", *map(str, arguments)])
        with pytest.raises(SystemExit) as leaving:
            main()
        out, err = capsys.readouterr()
        code = leaving.value.code
        ended = Ended(1, out, err + code) if isinstance(code, str) else Ended(code or 0, out, err)
        assert bool(ended.status) == fails, ended
        assert "a bug in tritonrv" not in ended.err and "Traceback" not in ended.err
        return ended

    return call
