"""The harness on machines that are not as a simulator leaves them after reset, or that have less than it has."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import triton
import triton.language as tl
from boards.servers import qemu_stub
from runtime.samples import RUNNERS, add, board_with, built, edited, poke, through_table

from tritonrv import Error, KernelFault, device
from tritonrv.artifacts.standalone import run_elf
from tritonrv.image.note import read_elf
from tritonrv.image.tools import find_tools
from tritonrv.machine.board import load_board
from tritonrv.runners import spike
from tritonrv.runners.qemu import Qemu

BOOT_CODE = 0x8300_0000  # beyond what these programs use
UART = 0x1000_0000


def left_behind(folder, csrs, line=""):
    """A board on which these CSRs have been written by the time that the harness sets the machine up."""
    path = board_with(folder, line, "virt")
    writes = [f"csr{at} = {{ number = {number}, value = {value} }}" for at, (number, value) in enumerate(csrs)]
    path.write_text("\n".join([path.read_text(), "[csrs]", *writes]))
    return path


def after_boot_code(elf, assembly="", cpu="", options=()):
    """Runs an ELF on QEMU, after code that may use t0 to t2. Gives its console, and QEMU's log."""
    tools, note, boot = find_tools(), read_elf(elf)[1], elf.with_name("boot.elf")
    source = f".globl _start\n_start:\n{assembly}\nli t0, {note.board.ram_start}\njr t0\n"
    boot.write_bytes(
        tools.link(f"SECTIONS {{ . = {BOOT_CODE}; .text : {{ *(.text) }} }}", [tools.assemble(source, "rv64gc")])
    )
    board = replace(note.board, qemu_machine="virt")
    command = [
        str(elf) if isinstance(word, bytes) else word for word in Qemu().command(b"", note.target, board, 64 << 20)
    ]
    command[command.index("-cpu") + 1] += cpu
    command += ["-device", f"loader,file={boot}"]
    for hart in range(board.harts):
        command += ["-device", f"loader,addr={BOOT_CODE},cpu-num={hart}"]
    result = subprocess.run([*command, *options], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    return result.stdout, result.stderr


@pytest.mark.parametrize("runner", RUNNERS)
def test_an_earlier_programs_page_tables_are_forgotten(tmp_path, runner):
    satp, sv39_at_empty_ram = 0x180, 8 << 60 | BOOT_CODE >> 12
    with device(
        target="c908", runner=runner, board=left_behind(tmp_path, [(satp, sv39_at_empty_ram)], "paging = false")
    ):
        add()


PMPCFG0, PMPCFG2, PMPADDR0 = 0x3A0, 0x3A2, 0x3B0
DEVICE_PAGES = [(PMPADDR0 + entry, 0x1000_01FF + 0x400 * entry) for entry in range(11)]
LOCKED = {
    "the first two, as by the K230's U-Boot": [*DEVICE_PAGES[:2], (PMPCFG0, 0x9999)],
    "a top of range, which also freezes the entry below": [*DEVICE_PAGES[1:3], (PMPCFG0, 0x89 << 16)],
    "the first eleven": [*DEVICE_PAGES, (PMPCFG0, 0x9999_9999_9999_9999), (PMPCFG2, 0x99_9999)],
}


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("entries", LOCKED)
def test_locked_pmp_entries_are_passed_over(tmp_path, runner, entries):
    with device(target="c908", runner=runner, board=left_behind(tmp_path, LOCKED[entries], "paging = false")):
        add()
        with pytest.raises(KernelFault, match="store outside `target`"):  # it aims at the harness, which PMP guards
            poke[(1,)](np.zeros(4, np.float32), -(0x18_0000 - 0x1_0000) // 4)


@triton.jit
def misalignment(x, out):
    tl.store(out, x.to(tl.int64) % 16)


def ask_misalignment():
    x, out = np.zeros(8, np.float32)[1:], np.zeros(1, np.int64)
    misalignment[(1,)](x, out)
    assert out[0] == x.ctypes.data % 16


def follow_a_pointer():
    source = np.zeros(4, np.float32)
    through_table[(1,)](np.array([source.ctypes.data]), np.zeros(4, np.float32))


@pytest.fixture
def only_sv39(monkeypatch):
    tree = spike.spike_device_tree
    monkeypatch.setattr(spike, "spike_device_tree", lambda *words: tree(*words).replace(b"riscv,sv48", b"riscv,sv39"))


def test_a_launch_finds_that_there_is_no_sv48(only_sv39, capsys):
    with device(target="c908", runner="spike"):
        ask_misalignment()
        assert "spike has no Sv48" in capsys.readouterr().err
        with pytest.raises(Error, match=r"samples.py:\d+: can't launch through_table: .* has only Sv39"):
            follow_a_pointer()
        add()


def test_an_elf_says_that_there_is_no_sv48(only_sv39, tmp_path):
    verdict = run_elf(built(tmp_path, ask_misalignment, target="c908", board="spike"), "spike")
    assert not verdict.passed and "needs Sv48, which the core lacks. Set `sv48 = false`" in verdict.console
    assert run_elf(built(tmp_path, ask_misalignment, target="c908", board="k230"), "spike").passed


def test_a_core_without_an_mmu_is_found_out(tmp_path, capsys):
    with qemu_stub(cpu=",mmu=false") as server:
        with device(target="rv64gcv", gdb=server.address):
            add()
            with pytest.raises(KernelFault, match="store outside `target`"):
                poke[(1,)](np.zeros(4, np.float32), 2)
        assert "only canaries" in capsys.readouterr().err
        verdict = run_elf(built(tmp_path, add, target="rv64gcv", board="virt"), gdb=server.address)
    assert not verdict.passed and "needs Sv39, which the core lacks. Set `paging = false`" in verdict.console


def test_a_launch_that_needs_more_ram_does_not_start_the_board_again():
    with qemu_stub() as server, device(target="rv64gcv", gdb=server.address) as board:
        add()
        first = board._connection
        add(100_000)
        assert board._connection is first
        with pytest.raises(Error, match="too big for the board"):
            poke[(1,)](np.zeros(16 << 20, np.float32), 0)


def csr_instruction(kind, number):
    """Its bits, without the registers."""
    return number << 20 | {"write": 1, "set": 2, "clear": 3}[kind] << 12 | 0x73


def refused_instructions(log):
    """QEMU has none of XuanTie's CSRs and instructions, so its log of traps lists them in the order that they ran."""
    words = (int(word, 16) for word in re.findall(r"tval:0x(\w+), desc=illegal_instruction", log))
    return [word & 0xFFF0707F for word in words]


@pytest.mark.parametrize("name", ["xiaohui", "k230"])
def test_xuantie_cores_write_their_cache_back_and_drop_maee(tmp_path, name):
    csrs = load_board(name).csrs
    elf = built(tmp_path, add, target="rv64gcv", board=left_behind(tmp_path, csrs))
    boards_own = [csr_instruction("write", number) for number, _ in csrs]
    write_back, drop_maee = 0x0030000B, csr_instruction("clear", 0x7C0)

    console, log = after_boot_code(elf, cpu=",mvendorid=0x5b7", options=["-d", "int"])
    ran = refused_instructions(log)
    assert console.endswith("PASS\n") and ran[-len(csrs) - 1 :] == [*boards_own, drop_maee]
    assert write_back in ran[: -len(csrs) - 1]

    spacemit = after_boot_code(elf, cpu=",mvendorid=0x710", options=["-d", "int"])[1]
    assert refused_instructions(spacemit) == boards_own


def test_xiaohui_starts_as_its_vendors_boot_code_does():
    board = load_board("xiaohui")
    assert (0x7CE, 0x1000_0080) in board.csrs and board.console.default_divisor == 20


@pytest.mark.parametrize(("by_boot_code", "key", "wanted"), [(0, "", 20), (7, "", 7), (7, "divisor = 9", 9)])
def test_a_uart_gets_a_divisor_if_it_has_none(tmp_path, by_boot_code, key, wanted):
    board = edited(tmp_path, "board", "virt", "[console]", f"[console]\nclock_hz = 36_000_000\n{key}")
    stores = [(3, 0x80), (0, by_boot_code), (1, 0), (3, 3)]
    boot = f"li t0, {UART}\n" + "".join(f"li t1, {value}\nsb t1, {register}(t0)\n" for register, value in stores)
    elf = built(tmp_path, add, target="rv64gcv", board=board)
    console, log = after_boot_code(elf, boot, options=["-trace", "serial_update_parameters"])
    rate_at_divisor_1 = 399193  # of QEMU's UART
    assert console.endswith("PASS\n") and re.findall(r"baudrate=(\d+)", log)[-1] == str(rate_at_divisor_1 // wanted)


def test_the_first_hart_takes_the_others_out_of_reset(tmp_path):
    """The reset controller is two words of RAM, at which the second hart's boot code waits."""
    control, vector = BOOT_CODE + 0x1_0000, BOOT_CODE + 0x1_0010
    held_in_reset = f"""
        csrr t0, mhartid; beqz t0, 2f
        li t0, {control}; li t2, 0x7f
    1:  lw t1, 0(t0); bne t1, t2, 1b
        lwu t1, {vector - control}(t0); jr t1
    2:"""
    release = f"[release]\nvectors = [{vector}]\naddress = {control}\nvalue = 0x7f\n[ram]"
    elf = built(tmp_path, add, target="rv64gcv", board=edited(tmp_path, "board", "virt", "[ram]", release), harts=2)
    assert read_elf(elf)[1].board.release.vectors == (vector,)
    assert after_boot_code(elf, held_in_reset)[0].endswith("PASS\n")


def test_the_k230_and_the_a100_can_be_rehearsed():
    with device(target="c908", board="k230"):
        add(1000, np.float16)
    with device(target="a100", profile=True) as a100:
        add(1000, np.float64)
    assert a100.target.costs.core == "SpacemiT A100"
    assert any(mnemonic == "vfadd.vv" and vtype.startswith("e64") for mnemonic, vtype in a100.launches[0].mix)
