"""`asm`: figures and flags on the right lines."""

import re
from pathlib import Path

import pytest
from cli.commands import KERNELS, ONE_LAUNCH, THREE_LAUNCHES, write


def remarks(text):
    return re.findall(r"\^ line (\d+), (\w+): (.*)", text)


def test_a_strided_load_gets_its_reason_and_most_of_the_cost(tritonrv):
    text = tritonrv("asm", write("a.py", THREE_LAUNCHES), "--kernel", "pick").out
    assert remarks(text) == [("14", "strided", "stride of `b` is not known to be 1")]
    share, vtype = re.search(r"([\d.]+)% +(\w+) +14 +picked = tl.load", text).groups()
    assert float(share) > 80 and vtype.startswith("e32m")
    assert re.search(r"vlse32\.v .* <- strided", text) and re.search(r"loop of \d+ instructions.* <- strided", text)


def test_a_contiguous_kernel_has_no_remark_and_its_counts_add_up(tritonrv):
    text = tritonrv("asm", write("a.py", ONE_LAUNCH), "--all").out
    lines = [line for line in text.partition("Assembly\n")[2].splitlines() if ": loop of" not in line]
    rows = [count[1] for line in lines if (count := re.match(r" *([\d,]+) ", line))]
    assert not remarks(text) and f"\n{sum(int(count.replace(',', '')) for count in rows):,} instructions" in text


def test_gathers_and_scalar_loops_are_flagged(tritonrv):
    slow = """
@triton.jit
def slow(table, places, wide, out):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.load(table + tl.load(places + i)))
    tl.store(wide + i, tl.load(wide + i) * 1.5)
slow[(1,)](x, np.arange(64, dtype=np.int32), np.ones(64), out)
"""
    found = remarks(tritonrv("asm", write("a.py", KERNELS + slow)).out)
    assert ("23", "indexed", "the addresses in `table` are not evenly spaced") in found
    assert any(kind == "scalar" and "fp64" in reason for _, kind, reason in found)


@pytest.mark.parametrize(
    ("stage", "sign"), [("ttir", "tt.load"), ("tile", "load"), ("loop", "double"), ("llvm", "define")]
)
def test_a_stage_is_printed_without_the_scripts_output(tritonrv, stage, sign):
    text = tritonrv("asm", write("a.py", ONE_LAUNCH), "--stage", stage).out
    assert sign in text and "809100" not in text


def test_two_kernels_side_by_side(tritonrv):
    script = write("a.py", THREE_LAUNCHES.replace("picked, mask=i < n)", "picked, mask=i < n)  # <script>"))
    text = tritonrv("asm", script, "--kernel", "double", "--beside", "pick", "--html", "a.html").out
    assert re.search(r"^double, grid .* \| pick, grid", text, re.MULTILINE)
    page = Path("a.html").read_text()
    assert "vlse32.v" in page and "&lt;script&gt;" in page and "<script" not in page
    assert "Did you mean `pick`?" in tritonrv("asm", script, "--beside", "pik", fails=True).err


def test_a_signature_is_explained_without_counts(tritonrv):
    text = tritonrv("asm", write("a.py", KERNELS), "--kernel", "pick", "--signature", "*fp16, *fp16, i32, i32, 64").out
    assert remarks(text)[0][:2] == ("14", "strided") and "executions" not in text


PRODUCT = """
@triton.jit
def product(a, b, out, REDUCES: tl.constexpr):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    sums = tl.dot(tl.load(a + tile), tl.load(b + tile))
    tl.store(out + tile, sums - tl.max(sums) if REDUCES else sums)
"""


def test_a_product_that_is_not_blocked_says_why_at_its_dot(tritonrv):
    found = remarks(tritonrv("asm", write("a.py", KERNELS + PRODUCT + "product[(1,)](x, x, out, True)")).out)
    assert any((line, kind) == ("23", "unblocked") and "such as a reduction" in why for line, kind, why in found)


def test_the_schedule_of_a_product_gives_its_plan(tritonrv):
    text = tritonrv("asm", write("a.py", KERNELS + PRODUCT + "product[(1,)](x, x, out, False)"), "--stage", "schedule")
    assert re.search(
        r"; the matrix product takes outer products.*in blocks of \d+ x \d+ x \d+", text.out.replace("\n; ", " ")
    )
