"""`export`, and the example firmware that links what it writes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cli.commands import KERNELS, THREE_LAUNCHES, write

from tritonrv.image.tools import find_tools

EXAMPLE = Path(__file__).parents[2] / "examples" / "firmware"
COMPILE = ["--target=riscv64-unknown-elf", "-march=rv64gc", "-mcmodel=medany", "-ffreestanding", "-Wall", "-Werror"]
ODD_NAMES = """
@triton.jit(debug=True)
def main(int, new, scratch, 核, flag):
    tl.device_assert(flag)
    tl.store(int + tl.program_id(0), new / 3 + scratch + 核)

@triton.jit
def noisy(x):
    tl.device_print("x", tl.load(x))
"""


def call(*command, **keywords):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def on_qemu(elf, vlen):
    cpu = f"rv64,v=true,vext_spec=v1.0,elen=64,vlen={vlen},rvv_ta_all_1s=true,rvv_ma_all_1s=true"
    return call("qemu-system-riscv64", "-M", "virt", "-bios", "none", "-nographic", "-cpu", cpu, "-kernel", elf)


def run_firmware(main, vlen=256):
    """With the example's start-up code, against the library in build/. It fails unless `main` gives 0."""
    sources = EXAMPLE / "start.S", write("main.c", f'#include "kernels.h"\nint main(void) {{ {main} }}\n')
    link = "-fuse-ld=lld", "-nostdlib", "-T", EXAMPLE / "link.ld", "build/libkernels.a"
    call(*find_tools("clang").compiler, *COMPILE, "-Ibuild", *sources, *link, "-o", "main.elf")
    on_qemu("main.elf", vlen)


def compiles_as_cxx(header):
    call(*find_tools("clang").compiler, *COMPILE, "-pedantic", "-x", "c++", "-fsyntax-only", header)


def test_one_binary_of_the_example_passes_at_any_vlen(tmp_path):
    environment = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    call("cmake", "-S", EXAMPLE, "-B", tmp_path, f"-DCMAKE_TOOLCHAIN_FILE={EXAMPLE}/riscv64.cmake", env=environment)
    call("cmake", "--build", tmp_path)
    for vlen in (128, 1024):
        assert on_qemu(tmp_path / "firmware.elf", vlen).endswith("PASS\n")
    compiles_as_cxx(tmp_path / "kernels" / "kernels.h")


def test_any_name_and_type_reaches_c_and_the_callers_rounding_is_kept_out(tritonrv):
    signature = "--signature", "*fp32, fp32, i8, u64, i1", "--grid", "cdiv(8, scratch)"
    tritonrv("export", write("k.py", KERNELS + ODD_NAMES), "--target", "rv64gcv", "--kernel", "main", *signature)
    compiles_as_cxx("build/kernels.h")
    run_firmware("""
        static float out[3];
        long mode;
        __asm__ volatile("fsrmi 1");
        int status = kernels_main(out, 1, 4, 0, 1, 0);
        __asm__ volatile("fsrm %0, zero" : "=r"(mode));
        return status || mode != 1 || out[1] != 1.0f / 3 + 4 || out[2] != 0
            || kernels_main_programs(out, 1, 0, 0, 1) != -1 || kernels_main(out, 1, 0, 0, 1, 0) != TRITONRV_BAD_GRID;
    """)


def test_a_scripts_launches_are_exported_with_their_promises(tritonrv):
    assert (
        "with double, pick"
        in tritonrv("export", write("k.py", THREE_LAUNCHES), "--target", "x60", "--board", "virt").out
    )
    header = Path("build/kernels.h").read_text()
    assert "`x` must be aligned to 16" in header and "kernels_double(const float *x, float *out, int32_t n, " in header
    run_firmware("return kernels_double(0, 0, 0, 1, 1, 1, 0) != TRITONRV_WRONG_VLEN;", vlen=512)


DOUBLE = "--kernel", "double", "--signature", "*fp32, *fp32, i32, 64"


@pytest.mark.parametrize(("arguments", "words"), [
    ((*DOUBLE, "--grid", "cdiv(m, BLOCK)"), "uses `m`, which is not an integer parameter"),
    ((*DOUBLE, "--grid", "n; reboot()"), "must be one to three expressions"),
    ((*DOUBLE, "--grid", "n ** 2"), "may only have integers"),
    ((*DOUBLE, "--overlap", "x,y"), "--overlap takes two or more pointers"),
    ((*DOUBLE, *DOUBLE), "two kernels would share the name kernels_double"),
    ((*DOUBLE, "--kernel", "pick"), "each --kernel needs a --signature"),
    (("--kernel", "noisy", "--signature", "*fp32"), "k.py:27: can't export noisy"),
])  # fmt: skip
def test_mistakes_are_named_and_write_nothing(tritonrv, arguments, words):
    assert words in tritonrv("export", write("k.py", KERNELS + ODD_NAMES), *arguments, fails=True).err
    assert not Path("build").exists()
