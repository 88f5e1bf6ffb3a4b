"""`build`, and `run` and `asm` of what it writes."""

import json
import shutil
from pathlib import Path

import pytest
from cli.commands import KERNELS, ONE_LAUNCH, THREE_LAUNCHES, write
from elftools.elf.elffile import ELFFile


def elfs(folder):
    return sorted(path.name for path in Path(folder).glob("*.elf"))


def test_an_elf_runs_and_is_explained_with_no_other_file(tritonrv):
    tritonrv("build", write("a.py", THREE_LAUNCHES), "--target", "rv64gcv", "--board", "virt", "-o", "out dir")
    assert elfs("out dir") == ["double.2.elf", "double.elf", "pick.elf"]
    assert {".ll", ".s", ".c"} <= {path.suffix for path in Path("out dir").glob("pick.*")}
    shutil.move("out dir/pick.elf", "firmware")
    shutil.rmtree("out dir")
    Path("a.py").unlink()
    assert "PASS" in tritonrv("run", "firmware", "--json", "r.json").out
    assert json.loads(Path("r.json").read_text())["launches"][0]["passed"]
    explained = tritonrv("asm", "firmware").out
    assert "line 14, strided" in explained and "vlse32.v" in explained and "modelled cycles" in explained
    assert "--target doesn't apply" in tritonrv("run", "firmware", "--target", "c908", fails=True).err
    assert "holds no IR" in tritonrv("asm", "firmware", "--stage", "loop", fails=True).err


def test_picking_a_launch(tritonrv):
    tritonrv("build", write("a.py", THREE_LAUNCHES), "--kernel", "double", "--launch", 2, "-o", "out")
    assert elfs("out") == ["double.elf"] and "grid (2, 1, 1)" in tritonrv("asm", "out/double.elf").out


def test_an_elf_that_fails_its_check_fails_run(tritonrv):
    inexact = """
@triton.jit
def powers(x, out):
    tl.store(out + tl.arange(0, 512), tl.exp(tl.load(x + tl.arange(0, 512)) / 77))
powers[(1,)](x, out)
"""
    tritonrv("build", write("a.py", KERNELS + inexact), "--rtol", 0, "--atol", 0, "-o", "out")
    assert "FAIL" in tritonrv("run", "out/powers.elf", fails=True).out


def test_a_signature_builds_an_object_without_a_launch(tritonrv):
    script = write("a.py", KERNELS + "if __name__ == '__main__':\n    raise SystemExit(1)\n")
    tritonrv("build", script, "--kernel", "double", "--signature", "*fp32:16, *fp32:16, i32, 1024", "-o", "out")
    with open("out/double.o", "rb") as file:
        assert ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name("double")
    assert "vle32.v" in Path("out/double.s").read_text()


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (KERNELS, [], "launched no kernel"),
        (ONE_LAUNCH, ["--kernel", "doubel"], "Did you mean `double`?"),
        (ONE_LAUNCH, ["--launch", 2], "there is no launch 2: a.py made 1"),
        (KERNELS, ["--signature", "i32"], "--signature needs --kernel"),
        (KERNELS, ["--kernel", "pick", "--signature", "i32"], "the signature has 1 entries"),
        (ONE_LAUNCH + "1 / 0", [], "ZeroDivisionError"),
    ],
    ids=range(6),
)
def test_a_failed_build_writes_nothing(tritonrv, text, arguments, message):
    assert message in tritonrv("build", write("a.py", text), "-o", "out", *arguments, fails=True).err
    assert not Path("out").exists()
