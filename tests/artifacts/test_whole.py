"""`build --whole` and `export --whole`."""

import itertools
import re
import subprocess
from pathlib import Path

import hypothesis
import pytest
from adapters.commands import command, write
from hypothesis import strategies

from tritonrv.compiler.analysis.arena import Lifetime, place
from tritonrv.image.tools import find_tools

pytestmark = pytest.mark.usefixtures("small_heap")

PRELUDE = """\
import numpy as np, triton, triton.language as tl

@triton.jit
def add(a, b, c, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(c + at, tl.load(a + at, at < n) + tl.load(b + at, at < n), at < n)

def plus(a, b, c=None):
    c = np.empty_like(a) if c is None else c
    add[(triton.cdiv(len(a), 64),)](a, b, c, len(a))
    return c

rng = np.random.default_rng(0)
x = rng.random(100, np.float32)
w = np.arange(100, dtype=np.float32)
"""


@pytest.fixture
def build(tmp_path, capsys):
    """Gives the error, or else what the ELF prints."""

    def build(text, *flags):
        error = command("build", "--whole", write(tmp_path, PRELUDE + text), "-o", tmp_path / "out", *flags)
        if error:
            assert not (tmp_path / "out").exists()
            return error
        capsys.readouterr()
        assert command("run", tmp_path / "out" / "script.elf") is None
        return capsys.readouterr().out

    return build


def test_weights_are_stored_once_and_dead_buffers_are_reused(build):
    console = build("h = x\nfor _ in range(20):\n    h = plus(h, w)")
    sizes = re.search(r"20 launches of 1 kernels, (\S+) bytes of constants, (\S+) of workspace", console)
    assert int(sizes[1]) < 3 * 400 and int(sizes[2]) < 3 * 400  # x and w; two buffers that take turns
    assert re.search(r"^ +20 +[1-9]\d* +\d+  add$", console, re.MULTILINE)


@pytest.mark.parametrize(
    "text",
    [
        "plus(x, w, x); plus(x, x, x)",
        "h = np.zeros(100, np.float32); plus(x[:30], w[:30], h[10:40]); plus(h, w)",
        "h = np.empty(200, np.float32); plus(x, w, h[:100]); plus(w, w, h[100:]); plus(h, h)",
        "h = plus(x, w); g = plus(h, w); h[:] = 7; plus(g, w, h)",
        "h = plus(x, w); print(h.sum()); plus(h, np.ones(100, np.float32))",
        "h = plus(x, w); plus(h, rng.random(100, np.float32))",
        "h = plus(x, w); g = plus(h, w); triton.testing.do_bench(lambda: plus(w, w, h)); plus(g, w, h)",
        "plus(np.arange(9), np.arange(9)); plus(x[:0], w[:0])",
    ],
    ids=["in place", "padded", "halves", "reused", "looked at", "late weight", "trial", "integers"],
)
def test_what_the_host_may_do(build, text):
    assert build(text).endswith("PASS\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h = plus(x, w)\nh[7] += 1\nplus(h, w)", r"py:10: the host changed `a`\[7\] between launch 1 \(add, at .*"),
        ("h = plus(x, w)\nw[3] = -1\nplus(h, w)", r"the host changed `b`\[3\]"),
        ("h = plus(x, w)\ng = np.tanh(h)\nplus(g, w)", "it made `g` for launch 2 .* no launch reads `h`"),
        ("g = x.copy()\nh = plus(x, w)\ng[:] = h\nplus(g, w)", "it made `g` for launch 2"),
        ("h = np.empty_like(x)\nfor _ in range(2):\n    x = plus(x, w, h) / 2", "no launch reads `h`"),
        ("", "launched no kernel"),
    ],
)
def test_work_on_the_host_is_refused(build, text, message):
    assert re.search(message, build(text))


def test_a_name_must_be_an_array_of_the_program(build):
    assert "the input `ww` is not an array" in build("plus(x, w)", "--input", "ww")
    assert "`w` can't be an output" in build("plus(x, w)", "--result", "w")


def test_a_wrong_weight_fails_the_check(build, tmp_path, capsys):
    build("out = plus(plus(x, w), x)")
    elf = tmp_path / "out" / "script.elf"
    elf.write_bytes(elf.read_bytes().replace(b"\0\0\xc4\x42\0\0\xc6\x42", bytes(8)))  # 98 and 99
    assert command("run", elf)
    assert "`out`[98] is" in capsys.readouterr().out


def test_the_exported_function_takes_new_inputs(tmp_path):
    text = "total = np.full(100, 5, np.float32)\nplus(total, plus(plus(x, w), w), total)\nout = plus(total, w)"
    flags = ["--target", "rv64gcv", "--vlen", 128, "--input", "x", "-o", tmp_path]
    assert command("export", "--whole", write(tmp_path, PRELUDE + text), *flags) is None
    tools, here = find_tools(), Path(__file__).parent
    main = tools.compile_c((here / "firmware.c").read_text(), "rv64gc", ["-include", str(tmp_path / "script.h")])
    script = "ENTRY(_start) SECTIONS { . = 0x80000000; .text : { *(.text.start) *(.text*) } .rodata : { *(.rodata*) } }"
    (tmp_path / "firmware.elf").write_bytes(tools.link(script, [main, (tmp_path / "libscript.a").read_bytes()]))
    for vlen in (128, 1024):
        qemu = ["qemu-system-riscv64", "-M", "virt", "-cpu", f"rv64,v=true,vlen={vlen}", "-bios", "none", "-nographic"]
        line = [*qemu, "-kernel", tmp_path / "firmware.elf"]
        assert subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).returncode == 0


@hypothesis.settings(derandomize=True, deadline=None, database=None)
@hypothesis.given(strategies.lists(strategies.tuples(*(strategies.integers(*r) for r in ((1, 500), (0, 6), (0, 3))))))
def test_buffers_that_are_alive_together_never_overlap(triples):
    buffers = [Lifetime(size, first, first + length) for size, first, length in triples]
    offsets, total = place(buffers)
    assert all(offset % 64 == 0 and offset + b.size <= total for offset, b in zip(offsets, buffers, strict=True))
    for (at, one), (to, other) in itertools.combinations(zip(offsets, buffers, strict=True), 2):
        assert one.last < other.first or other.last < one.first or at + one.size <= to or to + other.size <= at
