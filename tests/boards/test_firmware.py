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


def test_a_grid_rounds_a_negative_quotient_as_it_was_written(tritonrv):
    signature = "--signature", "*fp32, fp32, i8, u64, i1", "--grid", "(scratch - 5) // 2 + 3, (scratch - 5) / 2 + 7"
    tritonrv("export", write("k.py", KERNELS + ODD_NAMES), "--target", "rv64gcv", "--kernel", "main", *signature)
    wrong = [f"kernels_main_programs(0, 1, {n}, 0, 1) != {count}" for n, count in ((4, 2 * 7), (3, 2 * 6), (8, 4 * 8))]
    run_firmware(f"return {' || '.join(wrong)};")


def test_a_scripts_launches_are_exported_with_their_promises(tritonrv):
    assert (
        "with double, pick"
        in tritonrv("export", write("k.py", THREE_LAUNCHES), "--target", "x60", "--board", "virt").out
    )
    header = Path("build/kernels.h").read_text()
    assert "`x` must be aligned to 16" in header and "kernels_double(const float *x, float *out, int32_t n, " in header
    run_firmware("return kernels_double(0, 0, 0, 1, 1, 1, 0) != TRITONRV_WRONG_VLEN;", vlen=512)


PRODUCT = """
@triton.jit
def product(a, b, c, m, n, k):
    rows, columns = tl.program_id(1) * 16 + tl.arange(0, 16)[:, None], tl.program_id(0) * 16 + tl.arange(0, 16)[None, :]
    sums = tl.zeros((16, 16), tl.float32)
    for start in range(0, k, 16):
        depth = start + tl.arange(0, 16)
        left = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), other=0)
        sums += tl.dot(left, tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), other=0))
    tl.store(c + rows * n + columns, sums, (rows < m) & (columns < n))
"""


def test_a_range_of_a_product_computes_the_tiles_of_just_those_programs(tritonrv):
    signature = "--signature", "*fp32, *fp32, *fp32, i32, i32, i32", "--grid", "cdiv(n, 16), cdiv(m, 16)"
    tritonrv("export", write("k.py", KERNELS + PRODUCT), "--target", "rv64gcv", "--kernel", "product", *signature)
    run_firmware("""
        enum { N = 70, K = 21, ACROSS = 5 };
        static float a[50 * K], b[K * N], c[50 * N];
        static _Alignas(64) char scratch[KERNELS_PRODUCT_SCRATCH_BYTES];
        static const int calls[][3] = {{50, 0, 20}, {50, 3, 17}, {50, 7, 8}, {1, 1, 4}, {3, 0, 5}};
        for (int at = 0; at < 50 * K; at++) a[at] = at % 7 - 3;
        for (int at = 0; at < K * N; at++) b[at] = at % 5 - 2;
        for (int call = 0; call < 5; call++) {
            int m = calls[call][0], first = calls[call][1], last = calls[call][2];
            for (int at = 0; at < 50 * N; at++) c[at] = 999;
            if (kernels_product_range(a, b, c, m, N, K, first, last, scratch)) return 1;
            for (int at = 0; at < 50 * N; at++) {
                int row = at / N, column = at % N, program = row / 16 * ACROSS + column / 16;
                float sum = 0;
                for (int k = 0; k < K; k++) sum += a[row * K + k] * b[k * N + column];
                if (c[at] != (row < m && first <= program && program < last ? sum : 999)) return 1;
            }
        }
        return 0;
    """)


def test_launches_of_a_product_at_two_sizes_are_exported_as_one_function(tritonrv):
    launches = "product[(2, 1)](x, x, out, 3, 20, 5)\nproduct[(2, 2)](x, x, out, 30, 30, 30)"
    tritonrv("export", write("k.py", KERNELS + PRODUCT + launches), "--target", "rv64gcv")
    header = Path("build/kernels.h").read_text()
    assert "kernels_product(" in header and "product_2" not in header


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
