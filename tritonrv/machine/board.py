"""The machine around the core: its memory, its console, and how it starts and stops."""

from dataclasses import dataclass, replace

from tritonrv.errors import Error
from tritonrv.machine import files

PAGE = 4096
MOST_HARTS = 32  # each has a stack and a saved state in the harness
_BARE_METAL_KEYS = ("console", "exit", "csrs", "paging", "sv48", "qemu_machine", "harts", "clint", "release")
_DEFAULT_BAUD = 115200
_UART_CLOCKS_PER_BIT = 16
_PHYSICAL_ADDRESSES = 1 << 56  # a page table entry can hold no higher address
_CSR_NUMBERS = 1 << 12
_DEFAULT_STACK_BYTES = 1 << 20


@dataclass(frozen=True)
class Console:
    """A 16550 UART."""

    address: int
    register_shift: int = 0
    register_bytes: int = 1
    divisor: int = 0  # sets the baud rate; 0 leaves the line as the boot code set it
    clock_hz: int = 0  # if known, a UART that no boot code has set up is started at 115200 baud

    @property
    def default_divisor(self) -> int:
        return max(round(self.clock_hz / (_UART_CLOCKS_PER_BIT * _DEFAULT_BAUD)), 1)


@dataclass(frozen=True)
class Release:
    """A reset controller with 32-bit registers, through which the first hart starts the others."""

    vectors: tuple[int, ...]  # the addresses of the registers that say where the harts start
    address: int  # the register that takes the harts out of reset
    value: int  # what to write to that register


@dataclass(frozen=True)
class Board:
    name: str
    ram_start: int
    ram_size: int
    console: Console | None
    test_device: int | None  # the address of a SiFive test device, which stops QEMU with an exit code
    csrs: tuple[tuple[int, int], ...]  # numbers and values, to write in order at start-up
    stack_bytes: int  # for the kernel
    paging: bool  # whether the core has an MMU, with which to put guard pages around each buffer
    simulated: bool  # if True, `mcycle` does not count cycles
    qemu_machine: str | None
    clint: int | None = None  # the address of the first hart's `msip`, through which harts interrupt each other
    most_harts: int = 1
    harts: int = 1  # how many share a grid; under Linux they are threads
    linux: bool = False  # if True, `ram` is in a process's own address space
    run_with: tuple[str, ...] = ()  # under Linux, the words before the program in its command
    sv48: bool = True  # whether its MMU can hold the host's addresses, which Sv39 is too small for
    release: Release | None = None

    def with_harts(self, harts: int) -> "Board":
        if harts < 1:
            raise Error(f"`harts` is {harts}, but it must be 1 or more")
        if harts > self.most_harts and self.linux:
            raise Error(f"`harts` is {harts}, but the most threads is {MOST_HARTS}")
        if harts > self.most_harts:
            raise Error(f"`harts` is {harts}, but {self.name} has `harts = {self.most_harts}`")
        return replace(self, harts=harts)


def load_board(name: files.NameOrPath) -> Board:
    path = files.locate("board", name)
    top = files.read(path).only("version", "ram", "stack_bytes", "simulated", "linux", *_BARE_METAL_KEYS)
    linux = top.table("linux").only("run_with") if "linux" in top.values else None
    for key in _BARE_METAL_KEYS:
        if linux and key in top.values:
            raise top.error(key, "is for bare metal, but this board runs Linux")
    if not 1 <= (harts := top.get("harts", int, 1)) <= MOST_HARTS:
        raise top.error("harts", f"must be from 1 to {MOST_HARTS}, not {harts}")
    ram = top.table("ram").only("start", "size")
    stop = top.table("exit", {}).only("test_device")
    csrs = top.table("csrs", {})
    ram_start = _number(ram, "start", step=PAGE, below=_PHYSICAL_ADDRESSES)
    if "release" in top.values and ram_start >= 1 << 32:
        raise top.error("release", "takes reset vectors of 32 bits, but `ram.start` is above 4 GiB")
    writes = [csrs.table(csr).only("number", "value") for csr in csrs.values]
    return Board(
        name=path.stem,
        ram_start=ram_start,
        ram_size=_number(ram, "size", step=PAGE, below=_PHYSICAL_ADDRESSES),
        console=_console(top.table("console")) if "console" in top.values else None,
        test_device=_number(stop, "test_device", step=4) if stop.values else None,
        csrs=tuple((_number(write, "number", below=_CSR_NUMBERS), _number(write, "value")) for write in writes),
        stack_bytes=_number(top, "stack_bytes", _DEFAULT_STACK_BYTES, step=16, below=1 << 30),
        paging=top.get("paging", bool, not linux),
        simulated=top.get("simulated", bool, False),
        qemu_machine=top.get("qemu_machine", str, None),
        clint=_number(top, "clint", step=4) if harts > 1 or "clint" in top.values else None,
        most_harts=MOST_HARTS if linux else harts,
        linux=linux is not None,
        run_with=tuple(linux.get("run_with", list[str], ())) if linux else (),
        sv48=top.get("sv48", bool, True),
        release=_release(top.table("release")) if "release" in top.values else None,
    )


def _console(table: files.Table) -> Console:
    table.only("address", "register_shift", "register_bytes", "divisor", "clock_hz")
    width = table.get("register_bytes", int, 1)
    if width not in (1, 2, 4):
        raise table.error("register_bytes", f"must be 1, 2 or 4, not {width}")
    return Console(
        address=_number(table, "address", step=width),
        register_shift=_number(table, "register_shift", 0, below=8),
        register_bytes=width,
        divisor=_number(table, "divisor", 0, below=1 << 16),
        clock_hz=_number(table, "clock_hz", 0, below=1 << 32),
    )


def _release(table: files.Table) -> Release:
    table.only("vectors", "address", "value")
    vectors = tuple(table.get("vectors", list[int], ()))
    for vector in vectors:
        if not 0 <= vector < 1 << 64 or vector % 4:
            raise table.error("vectors", f"holds {vector:#x}, but each item must be an address that is a multiple of 4")
    return Release(vectors, _number(table, "address", step=4), _number(table, "value", below=1 << 32))


def _number(table: files.Table, key: str, default: object = ..., step: int = 1, below: int = 1 << 64) -> int:
    """Read an integer that must be a multiple of `step`, from 0 up to but not including `below`."""
    number: int = table.get(key, int, default)
    if not 0 <= number < below:
        raise table.error(key, f"must be from 0 to {below - 1:#x}, not {number:#x}")
    if number % step:
        raise table.error(key, f"must be a multiple of {step}, not {number:#x}")
    return number
