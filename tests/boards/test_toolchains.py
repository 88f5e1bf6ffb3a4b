"""Every example with older compilers: Debian's clang-19, and LLVM 18 standing in for ZCC behind the `zcc` file."""

import importlib
import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from compiler.rvv.test_selection import check_sums_of_pairs
from runtime.samples import add, built

from tritonrv import device
from tritonrv.artifacts.standalone import run_elf

ROOT = Path(__file__).parents[2]
LLVM_18 = Path(os.environ.get("TRITONRV_TEST_LLVM18", ROOT / "build" / "llvm18"), "ziglang", "zig").absolute()
ROWS = {"height": 4, "width": 300}
SMALL = {
    "activations": [{"size": 500}],
    "add": [{"size": 1500}],
    "attention": [{"tokens": 128, "width": 16}],
    "convolution": [{"channels": 2, "height": 4}],
    "matmul": [{"m": 20, "n": 40, "k": 30, "dtype": dtype} for dtype in (np.float32, np.float16, np.int8)],
    "rope": [{"tokens": 2}],
    "silu_multiply": [{"size": 500}],
    **{name: [ROWS] for name in ("column_sum", "gemv", "layernorm", "rmsnorm", "row_sum", "softmax", "transpose")},
}


@pytest.fixture(scope="module", params=["zcc", "clang-19"])
def toolchain(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    if request.param == "clang-19":
        text = (ROOT / "toolchains" / "clang.toml").read_text().replace('"clang-22", "clang-21", "clang-20", ', "")
        (folder / "old.toml").write_text(text.replace('"ld.lld-22", "ld.lld-21", "ld.lld-20", ', ""))
        yield folder / "old.toml", "Clang 19."
        return
    assert LLVM_18.exists(), "run: pip install --no-deps --target build/llvm18 ziglang==0.13.0"
    for name, tool in (("zcc", "clang"), ("ld.lld", "ld.lld")):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(LLVM_18))} {tool} "$@"\n')
        (folder / name).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield "zcc", "Clang 18."


@pytest.mark.parametrize("example", sorted(path.stem for path in (ROOT / "examples").glob("*.py")))
def test_each_example_matches_numpy(toolchain, example):
    with device(toolchain=toolchain[0], runner="qemu") as opened:
        for sizes in SMALL.get(example, [{}]):
            importlib.import_module(example).main(**sizes)
    assert toolchain[1] in opened.launches[0].tools["compiler"]


def test_widening_integer_instructions(toolchain):
    with device(toolchain=toolchain[0], runner="qemu"):
        check_sums_of_pairs()


def test_the_dot_instruction_that_older_compilers_have(toolchain):
    with device(target="c908-dot", toolchain=toolchain[0], runner="qemu") as opened:
        importlib.import_module("matmul").main(20, 40, 70, np.int8)
    assert "th.vmaqa.vx" in opened.launches[0].asm


def test_doctor_and_a_stand_alone_elf(toolchain, tritonrv, tmp_path):
    assert toolchain[1] in tritonrv("doctor", "--toolchain", toolchain[0]).out.partition("Ready.")[2]
    assert run_elf(built(tmp_path, add, toolchain=toolchain[0], board="xiaohui")).passed


def test_the_linux_harness(toolchain, tmp_path):
    assert run_elf(built(tmp_path, add, toolchain=toolchain[0], target="c908", board="linux", harts=2)).passed
