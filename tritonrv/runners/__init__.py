"""The ways to run an ELF. Each runner is one small class."""

from tritonrv.errors import Error, ToolError
from tritonrv.machine.board import Board, load_board
from tritonrv.machine.files import suggest
from tritonrv.machine.target import Target
from tritonrv.runners.base import Runner
from tritonrv.runners.gdb import Gdb
from tritonrv.runners.qemu import Qemu
from tritonrv.runners.spike import Spike
from tritonrv.runners.ssh import Ssh

RUNNERS: dict[str, type[Runner]] = {"qemu": Qemu, "spike": Spike, "gdb": Gdb, "ssh": Ssh}
_AUTOMATIC = ("qemu", "spike")


def choose_runner(
    name: str | None, target: Target, board: Board | None, address: str | None = None
) -> tuple[Runner, Board]:
    """Return the runner to use, and the board: the one given, or else that runner's default.

    Without a name, the choice is the first installed simulator among those that lack the fewest of the target's
    features.
    """
    if name is not None:
        return _open(name, target, board, address)
    usable, reasons = [], []
    for automatic in _AUTOMATIC:
        try:
            runner, its_board = _open(automatic, target, board)
        except Error as error:
            reasons.append(f"    {automatic}: {error}")
            continue
        if not runner.cannot_run(target, its_board):
            return runner, its_board
        usable.append((runner, its_board))
    if not usable:
        raise ToolError("\n".join([f"no simulator here can run {target.name} at VLEN {target.vlen}", *reasons]))
    return min(usable, key=lambda choice: len(choice[0].cannot_run(target, choice[1])))


def _open(name: str, target: Target, board: Board | None, address: str | None = None) -> tuple[Runner, Board]:
    if name not in RUNNERS:
        raise Error(f"there is no runner `{name}`. {suggest(name, RUNNERS)}")
    runner = RUNNERS[name]()
    if runner.remote and not address:
        raise Error(f"the runner {name} needs an address: give --{name}, `{name}=` or TRITONRV_{name.upper()}")
    runner.address = address
    board = board or load_board(runner.default_board)
    if reason := runner.refuses(target, board):
        raise Error(reason)
    return runner, board
