"""Compiles the C in this folder, links it with the model's library, and says how to run the result."""

import shlex
import subprocess
from pathlib import Path

import jinja2
from elftools.elf.elffile import ELFFile
from options import Options

from tritonrv import Error, ToolError
from tritonrv.image.harness import extension_values, render
from tritonrv.machine.board import Board
from tritonrv.runtime.device import Device

SOURCES = Path(__file__).resolve().parent
LIBRARY = "decoder"  # the C includes decoder.h, and calls decoder_run
MIB = 1 << 20
DEVICE_TREE_BYTES = 2 * MIB  # QEMU puts one at the end of RAM, and refuses a program that reaches it

# Only the model's kernels use vectors.
COMPILER_FLAGS = (
    "--target=riscv64-unknown-elf", "-march=rv64gc", "-mabi=lp64d", "-mcmodel=medany", "-mno-relax",
    "-std=c11", "-O2", "-ffreestanding", "-fdata-sections", "-Wall", "-Wextra", "-I.",
)  # fmt: skip
CONTENTS_OF_SECTIONS = {
    ".text": "code",
    ".rodata": "weights and constants",
    ".tables": "tokeniser and template",
    ".cache": "key/value cache",
    ".workspace": "workspace",
    ".bss": "buffers and stack",
}


def link(folder: Path, device: Device, board: Board, tables: dict[str, bytes], options: Options) -> Path:
    """Return the path of an ELF, which is built in the folder that holds the model's library.

    `tables` has the contents of each file that tables.S includes.
    """
    tools = device.settings.tools  # the clang and lld that compiled the model
    for name, contents in tables.items():
        (folder / f"{name}.bin").write_bytes(contents)
    header = jinja2.Template(
        (SOURCES / "settings.h.j2").read_text(), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    extensions = extension_values(board, device.target)
    (folder / "settings.h").write_text(header.render(board=board, tables=tables, options=options, **extensions))
    (folder / "emulator.h").write_text(render("emulator.h"))
    (folder / "xuantie.s").write_text(render("start/xuantie.S.j2"))

    objects = []
    for source in sorted([*SOURCES.glob("*.c"), *SOURCES.glob("*.S")]):
        objects.append(f"{source.stem}.o")
        call([*tools.compiler, *COMPILER_FLAGS, *tools.toolchain.flags, "-c", source, "-o", objects[-1]], folder)
    layout = f"--defsym=ram_start={board.ram_start:#x}", "-T", SOURCES / "link.ld"
    call([*tools.linker, *tools.toolchain.link_flags, *layout, *objects, f"lib{LIBRARY}.a", "-o", "chat.elf"], folder)
    return folder / "chat.elf"


def call(command: list[str | Path], folder: Path) -> None:
    if subprocess.run(command, cwd=folder).returncode:
        raise ToolError(f"this command failed: {shlex.join(map(str, command))}")


def memory_used(elf: Path, board: Board) -> tuple[dict[str, int], int]:
    """Return the bytes of RAM that each part of the program takes, and those that it spans in all."""
    with open(elf, "rb") as file:
        sections = {section.name: section.header for section in ELFFile(file).iter_sections()}
    parts = {contents: sections[name].sh_size for name, contents in CONTENTS_OF_SECTIONS.items()}
    last = sections[".bss"]
    return parts, last.sh_addr + last.sh_size - board.ram_start


def check_fit(needed_bytes: int, board: Board) -> None:
    usable_bytes = board.ram_size - (DEVICE_TREE_BYTES if board.qemu_machine else 0)
    if needed_bytes > usable_bytes:
        raise Error(
            f"the program needs at least {needed_bytes / MIB:.1f} MiB, but {board.name} has {usable_bytes / MIB:g} MiB "
            "free. Choose smaller --weights or a shorter --context, or give it more --ram."
        )


def qemu_command(elf: Path, device: Device, board: Board) -> list[str]:
    """Return the command that runs the program, with the terminal as its console."""
    # tritonrv's own command for QEMU has the target's extensions, spelt as this release of QEMU wants them.
    runners_command = device.settings.runner.command(b"", device.target, board, board.ram_size)
    cpu = runners_command[runners_command.index("-cpu") + 1]
    return [
        "qemu-system-riscv64", "-M", board.qemu_machine, "-m", f"{board.ram_size // MIB}M", "-cpu", cpu,
        "-bios", "none", "-nodefaults", "-display", "none", "-serial", "stdio", "-kernel", str(elf),
    ]  # fmt: skip


def gdb_command(elf: Path) -> list[str]:
    """Return the command that loads the program into a real board and starts it."""
    return ["gdb-multiarch", str(elf), "-ex", "target remote HOST:PORT", "-ex", "load", "-ex", "continue"]
