"""The pages that a newcomer follows work as they are written, and their commands print the lines that they show."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from boards.test_firmware import call
from cli.commands import write

from tritonrv.text import COLUMNS

ROOT = Path(__file__).parents[2]
FILES_OF_PAGES = {
    "docs/tutorial.md": ["first.py", "centre.py", "centre.c", "compare.py", "main.c"],
    "docs/models.md": ["net.py", "main.c", "call.py"],
    "README.md": ["axpy.py"],
}
FILE = re.compile(r"Save (?:this|it) as\s`([\w.]+)`:\n\n```\w+\n(.*?)```", re.DOTALL)
SESSION = re.compile(r"```console\n(.*?)```", re.DOTALL)


def commands_and_their_output(page):
    for session in SESSION.findall(page):
        for step in re.split(r"^\$ ", session.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            yield command, shown


def words_of(lines):
    return [line.split() for line in lines if line.strip()]


@pytest.mark.parametrize("path", FILES_OF_PAGES)
def test_each_step_gives_what_the_page_shows(tritonrv, path):
    page = (ROOT / path).read_text()
    assert [write(name, text) for name, text in FILE.findall(page)] == FILES_OF_PAGES[path]
    for command, shown in commands_and_their_output(page):
        program, *arguments = shlex.split(command)
        if program == "tritonrv":
            printed = tritonrv(*arguments).out.splitlines()
        elif program == "python":
            runpy.run_path(*arguments)
            printed = []
        else:
            printed = call("sh", "-c", command, env=os.environ | {"TRITONRV": str(ROOT)}).splitlines()
        assert [line for line in words_of(shown) if line not in words_of(printed)] == [], "\n".join(printed)
        if arguments[0] != "asm":  # A listing is as wide as the user's source, and a path is never broken.
            assert [line for line in printed if len(line.replace(os.getcwd(), "")) > COLUMNS] == []
    sys.modules.pop("centre", None)


def test_doctor_fits_a_terminal(tritonrv):
    assert max(map(len, tritonrv("doctor").out.splitlines())) <= COLUMNS
