"""A board that runs Linux. One ssh session copies a static program there, runs it, and removes it."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import replace

from tritonrv.errors import Error, ToolError
from tritonrv.image import process
from tritonrv.image.harness import build_monitor
from tritonrv.image.tools import Tools
from tritonrv.machine.board import Board
from tritonrv.machine.target import Target
from tritonrv.runners.base import Connection, Runner
from tritonrv.runners.simulator import Monitor, follow

_ADDRESS = re.compile(r"(\w[\w.-]*@)?(?:(\w[\w.-]*)|\[([0-9A-Fa-f:.]+)\])(?::([0-9]{1,5}))?", re.ASCII)
# ssh has no terminal on which to ask for a password. A dead link ends it within half a minute.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10", "ServerAliveCountMax=2")
# This script runs on the board. Its arguments are the program's size and then the words to put before the program.
# `head` can't read beyond the program, because the host sends nothing more until the program speaks.
_SCRIPT = (
    'size=$1; shift; file=$(mktemp) || exit 3; head -c "$size" >"$file" && [ $(wc -c <"$file") -eq "$size" ] && '
    'chmod u+x "$file" && "$@" "$file"; status=$?; rm -f "$file"; exit $status'
)


class Ssh(Runner):
    name = "ssh"
    default_board = "linux"
    remote = True

    def __init__(self) -> None:
        try:
            self._program = shlex.split(os.environ.get("TRITONRV_SSH_COMMAND", "")) or ["ssh"]
        except ValueError as error:
            raise Error(f"TRITONRV_SSH_COMMAND is not a command: {error}") from None
        if not shutil.which(self._program[0]):
            raise ToolError(f"{self._program[0]} is not on PATH. On Debian: apt-get install openssh-client")
        self.version = "ssh to a Linux board"

    def refuses(self, target: Target, board: Board) -> str | None:
        if not _ADDRESS.fullmatch(self.address or ""):
            return f"the address for ssh must be like HOST, USER@HOST or USER@HOST:PORT, not {self.address!r}"
        return None if board.linux else f"ssh needs a board that runs Linux, but {board.name} is bare metal"

    def command(self, elf: bytes, board: Board) -> list[str]:
        """Return the ssh command, which expects the ELF on its standard input."""
        parts = _ADDRESS.fullmatch(self.address or "")
        assert parts
        user, host, numeric_host, port = parts.groups("")
        options = [word for option in _OPTIONS for word in ("-o", option)]
        if port:
            options += ["-p", port]
        remote = shlex.join(["sh", "-c", _SCRIPT, "tritonrv", str(len(elf)), *board.run_with])
        return [*self._program, "-T", *options, "--", user + (host or numeric_host), remote]

    def connect(self, target: Target, board: Board, tools: Tools, ram_bytes: int) -> Connection:
        elf = build_monitor(tools, replace(board, run_with=()), "pipes", target.least_vlen)
        return Monitor(f"ssh to {self.address}", self.command(elf, board), target, board, board.ram_size, elf)

    def run_elf(
        self, elf: bytes, target: Target, board: Board, ram_bytes: int, seconds: float, show: Callable[[bytes], None]
    ) -> int:
        with process.memory_file(elf) as source:
            child = process.Child(self.command(elf, board), source, subprocess.PIPE)
        return follow(f"ssh to {self.address}", child, seconds, show)
