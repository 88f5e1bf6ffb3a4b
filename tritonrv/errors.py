"""Every error that tritonrv raises, and the source positions they point at."""

import linecache
from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A position in the user's source. Lines and columns count from 1."""

    file: str
    line: int
    column: int = 1
    caller: "Location | None" = None  # where the function that holds this position was called

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def in_user_code(self) -> "Location":
        """Return this position, or the user's call that led here if it is in Triton's library, as `tl.sum` is."""
        return self.caller.in_user_code if self.caller and "/triton/language/" in self.file else self

    def explain(self, what: str, advice: str = "") -> str:
        """Say where, what and what to do, with the source line and a caret when the file can be read."""
        lines = [f"{self}: {what}"]
        source = linecache.getline(self.file, self.line).rstrip()
        if source:
            indent = len(source) - len(source.lstrip())
            lines += ["    " + source[indent:], "    " + " " * max(self.column - 1 - indent, 0) + "^"]
        if advice:
            lines.append("    " + advice)
        caller = self.caller
        while caller:
            lines.append(f"    called from {caller}")
            caller = caller.caller
        return "\n".join(lines)


class Error(Exception):
    """The base of all tritonrv's errors. It is raised directly for a wrong setting or argument."""


class CompileError(Error):
    """The kernel uses something that can't be compiled."""


class KernelFault(Error):
    """The kernel did something illegal while it ran. Nothing was written back."""


class KernelTimeout(Error):
    """The launch ran for longer than the device's timeout. Nothing was written back."""


class ToolError(Error):
    """A compiler, simulator or debugger is missing or has failed."""
