"""The steps of docs/models.md work as they are written."""

import re
import shlex
from pathlib import Path

from boards.test_firmware import COMPILE, EXAMPLE, call, on_qemu
from cli.commands import write

from tritonrv.image.tools import find_tools

MANUAL = (Path(__file__).parents[2] / "docs" / "models.md").read_text()


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_a_module_becomes_firmware(tritonrv):
    export, from_python = blocks("python")
    assert "project" in tritonrv("run", write("net.py", export + from_python)).out
    checked, _ = (tritonrv(*shlex.split(command)[1:]).out for command in blocks("sh"))
    assert "PASS" in checked

    sources = EXAMPLE / "start.S", write("main.c", blocks("c")[0])
    link = "-fuse-ld=lld", "-nostdlib", "-T", EXAMPLE / "link.ld", "out/libnet.a"
    call(*find_tools("clang").compiler, *COMPILE, "-Iout", *sources, *link, "-o", "main.elf")
    on_qemu("main.elf", 256)
