"""Notices on standard error."""

import io

import pytest

from tritonrv.text import COLUMNS, notify

SENTENCE = " ".join(["this is a long notice"] * 8)
SOURCE_LINES = "    x = tl.load(pointer)\n        ^"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "lines"), [(Terminal, 2), (io.StringIO, 1)])
def test_a_notice_is_wrapped_only_for_a_terminal(monkeypatch, stream, lines):
    monkeypatch.setattr("sys.stderr", printed := stream())
    notify(f"{SENTENCE}\n{SOURCE_LINES}")
    sentence = printed.getvalue().removesuffix(f"\n{SOURCE_LINES}\n").splitlines()
    assert " ".join(sentence) == f"tritonrv: {SENTENCE}"
    assert len(sentence) == lines
    assert (max(map(len, sentence)) <= COLUMNS) == printed.isatty()
