"""`tritonrv compile` and `tritonrv run` on a .pt2 file, and firmware that links the library."""

import json
import re
import zipfile
from pathlib import Path

import pytest
import torch
from boards.test_firmware import COMPILE, EXAMPLE, call, compiles_as_cxx
from cli.commands import write
from models.support import Function, exported, tokens
from models.test_programs import remember
from torch import nn, randn

from tritonrv.image.tools import find_tools

FIRMWARE = Path(__file__).with_name("firmware.c")
LENGTHS = (3, 1, 8, 2)


@pytest.fixture
def module(tritonrv):
    """A model with state and a run-time size, saved as net.pt2 in the test's folder."""
    module, length = Function(remember, project=nn.Linear(6, 10), seen=randn(16, 10)), tokens(8)
    program = exported(module, randn(3, 6), torch.arange(3), sizes=({0: length}, {0: length}))
    torch.export.save(program, "net.pt2")
    return module


def in_c(name, tensors):
    return f"static const float {name}[] = {{ {', '.join(map(str, torch.cat(tensors).flatten().tolist()))} }};\n"


@pytest.mark.parametrize("harts", [1, 3])
def test_firmware_calls_the_model_at_several_sizes_and_resets_it(tritonrv, module, harts):
    printed = tritonrv("compile", "net.pt2", "--target", "rv64gcv", "--harts", harts, "-o", "out")
    assert all(part in printed.out for part in ("constants", "state", "workspace")) and "compiling" in printed.err
    compiles_as_cxx("out/net.h")

    inputs = [randn(length, 6) for length in LENGTHS]
    results = [module(x, places) for x, places in zip(inputs, torch.arange(sum(LENGTHS)).split(LENGTHS), strict=True)]
    lengths = f"static const int lengths[] = {{ {', '.join(map(str, LENGTHS))} }};\n"
    write("calls.h", lengths + in_c("inputs", inputs) + in_c("results", results))
    link = "-fuse-ld=lld", "-nostdlib", "-T", EXAMPLE / "link.ld", "out/libnet.a"
    start = FIRMWARE.with_name("start.S")
    call(*find_tools("clang").compiler, *COMPILE, "-O1", "-I.", "-Iout", start, FIRMWARE, *link, "-o", "main.elf")
    for vlen in (128, 1024):
        cpu = f"rv64,v=true,vext_spec=v1.0,elen=64,vlen={vlen},rvv_ta_all_1s=true,rvv_ma_all_1s=true"
        machine = "-M", "virt", "-smp", str(harts), "-bios", "none", "-nographic", "-cpu", cpu
        call("qemu-system-riscv64", *machine, "-kernel", "main.elf")


def test_run_checks_the_example_and_profiles_each_layer(tritonrv, module):
    table = tritonrv("run", "net.pt2", "--caches", "--json", "report.json").out
    assert all(words in table for words in ("project", "of peak", "bytes", "L2 fill bytes", "in all", "PASS"))
    report = json.loads(Path("report.json").read_text())
    assert report["passed"] and report["launches"][0]["layer"] == "project"


def test_a_model_may_be_named_as_one_of_its_own_parts(tritonrv, module):
    tritonrv("compile", "net.pt2", "--name", "constants", "-o", "out")
    compiles_as_cxx("out/constants.h")
    assert b"constants_run" in Path("out/libconstants.a").read_bytes()


def test_a_model_that_outgrows_the_board_is_refused(tritonrv):
    torch.export.save(exported(nn.ReLU(), randn(2, 1024), sizes=({0: tokens(1 << 16)},)), "large.pt2")
    error = tritonrv("compile", "large.pt2", "--board", "xiaohui", "-o", "out", fails=True).err
    assert "xiaohui has 268,435,456 of RAM" in error and not Path("out").exists()


def with_member_changed(name, change):
    with zipfile.ZipFile("net.pt2") as old, zipfile.ZipFile("bad.pt2", "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member.endswith(name) else old.read(member))


def from_a_later_torch(text):
    program = json.loads(text)
    program["schema_version"]["major"] += 1
    return json.dumps(program)


@pytest.mark.parametrize(("damage", "words"), [
    (lambda: None, "can't read bad.pt2: No such file"),
    (lambda: write("bad.pt2", "import torch"), "is not an exported program"),
    (lambda: Path("bad.pt2").write_bytes(Path("net.pt2").read_bytes()[:3000]), "or is cut short"),
    (lambda: torch.save({"weight": randn(3)}, "bad.pt2"), "was written by torch.save"),
    (lambda: with_member_changed("models/model.json", from_a_later_torch), "can't read bad.pt2: .*schema version"),
])  # fmt: skip
def test_a_bad_file_is_named_and_nothing_is_written(tritonrv, module, damage, words):
    damage()
    assert re.search(words, tritonrv("compile", "bad.pt2", "-o", "out", fails=True).err)
    assert re.search(words, tritonrv("run", "bad.pt2", fails=True).err)
    assert not Path("out").exists()


def test_both_commands_take_a_precision(tritonrv):
    module = nn.Sequential(nn.Linear(64, 256, bias=False), nn.Linear(256, 64, bias=False))
    torch.export.save(exported(module, randn(1, 64)), "net.pt2")
    flags = "--weights", "int4", "--keep", "1=int8"
    assert re.search(rf"constants +{64 * 256 * 13 // 8:,}", tritonrv("compile", "net.pt2", *flags).out)
    assert re.search(r"PASS.*\nIt is [4-7]\.\d\d% away", tritonrv("run", "net.pt2", *flags).out)
