"""Running the command line in this process, where torch has been imported already."""

import sys
import textwrap

import pytest

from tritonrv.cli import main


def write(folder, text, name="script.py"):
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


def command(*arguments):
    """Give the error that it ended with, or None."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as leaving:
        patch.setattr(sys, "argv", ["tritonrv", *map(str, arguments)])
        patch.setattr(sys, "path", list(sys.path))
        main()
    return leaving.value.code or None
