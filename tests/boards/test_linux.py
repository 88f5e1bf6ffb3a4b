"""The `linux` board: on QEMU's user-mode emulator, directly and behind an sshd of the test's own."""

import getpass
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import triton
import triton.language as tl
from boards.servers import free_port, serving, ssh_keys, wait_until
from elftools.elf.elffile import ELFFile
from runtime.samples import add, built, edited, insist, line_of, poke, shout, spin

from tritonrv import Error, KernelFault, KernelTimeout, ToolError, device
from tritonrv.artifacts.standalone import run_elf
from tritonrv.machine import load_target
from tritonrv.machine.board import load_board
from tritonrv.runners.qemu import Qemu


def emulator(vlen=128):
    """The words that run a program on a C908, as the QEMU that is installed spells them."""
    program, *options, _ = Qemu().command(b"", load_target("c908", vlen), load_board("linux"), 0)
    return [shutil.which(program), *options]  # sshd has a PATH of its own


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """The settings that reach the server, and the folder in which it keeps programs."""
    folder, port = tmp_path_factory.mktemp("ssh"), free_port()
    client = ssh_keys(folder, port)
    (folder / "programs").mkdir()
    (folder / "server").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nDisableForwarding yes\n"
        f"SetEnv TMPDIR={folder}/programs HOME={folder}\n"
    )
    board = edited(folder, "board", "linux", "run_with = []", f"run_with = {emulator()}")
    sshd = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
    with serving([sshd, "-D", "-e", "-f", folder / "server"], port) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONRV_SSH_COMMAND", shlex.join(client))
        yield {"target": "c908", "board": board, "ssh": f"{getpass.getuser()}@{server.address}"}, folder / "programs"


def test_a_static_executable_needs_nothing_of_ours(tmp_path):
    elf = built(tmp_path, lambda: add(1000, np.float16), target="c908", board="linux")
    with open(elf, "rb") as file:
        assert not list(ELFFile(file).iter_segments("PT_INTERP"))
    result = subprocess.run([*emulator(), elf], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0 and result.stdout.endswith("PASS\n") and "perf_event_open failed" in result.stdout
    result = subprocess.run(["qemu-riscv64", "-cpu", "rv64,v=false", elf], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "the core has no vector unit" in result.stdout


def test_faults_are_signals_there(tmp_path, capsys):
    with device(target="c908", board="linux"):
        for offset in (6, -(2**28)):
            with pytest.raises(KernelFault, match="store outside `target` in poke"):
                poke[(3,)](np.zeros(16, np.float32), offset)
        with pytest.raises(KernelFault, match="x is positive"):
            insist[(1, 3)](np.array([1, 1, 0]))
        shout[(2,)](np.array([1.5, 2], np.float32))
        add()
    assert "pid (1, 0, 0) idx (0) x: 1.500000" in capsys.readouterr().out
    elf = built(tmp_path, lambda: poke[(1,)](np.zeros(16, np.float32), -(2**28)), target="c908", board="linux")
    assert "the store reached element -268435456" in run_elf(elf).console.partition("When this was built")[0]


@triton.jit
def peek(source, out, offset):
    tl.store(out + tl.arange(0, 4), tl.load(source + offset + tl.arange(0, 4)))


def check_guard_pages():
    """No canary could show these: they are loads, or stores that jump over the canaries."""
    source, out = np.zeros(1024, np.float32), np.zeros(4, np.float32)
    for offset in (1024 + 16, 1024 + 8000, -2048, 1 << 24):
        with pytest.raises(KernelFault, match=re.escape(f"{line_of(peek, 'load')}: load outside `source` in peek")):
            peek[(1,)](source, out, offset)
        with pytest.raises(KernelFault, match=re.escape(f"{line_of(poke, 'store')}: store outside `target` in poke")):
            poke[(1,)](source, offset)
    source.flags.writeable = False
    with pytest.raises(KernelFault, match="read-only `target`"):
        poke[(1,)](source, 0)
    peek[(1,)](source + 1, out, 1020)
    assert out.tolist() == [1] * 4


@triton.jit
def long_sums(x, out):
    """The last program prints at once, while the others have their sums in vector registers."""
    total, step = tl.load(x + tl.arange(0, 8)), tl.load(x)
    for _ in range(300_000 * (3 - tl.program_id(0))):
        step = step * 0.5 + 1
        total += step
    tl.device_print("step", step)
    tl.store(out + tl.program_id(0) * 8 + tl.arange(0, 8), total)


def check_paused_threads():
    x, out = np.arange(2, 10, dtype=np.float32), np.zeros((4, 8), np.float32)
    long_sums[(4,)](x, out)
    np.testing.assert_array_equal(out, x + 600_000 * np.arange(3, -1, -1)[:, None])


def test_a_thread_that_is_paused_keeps_its_registers():
    with device(target="c908", board="linux", harts=4):
        check_paused_threads()


def test_guard_pages_stop_a_stray_access():
    with device(target="c908", board="linux"):
        check_guard_pages()


def test_an_elf_has_guard_pages_too(tmp_path):
    def script():
        peek[(1,)](np.zeros(1024, np.float32), np.zeros(4, np.float32), 2000)

    console = run_elf(built(tmp_path, script, target="c908", board="linux")).console.partition("When this was built")[0]
    assert f"{line_of(peek, 'load')}: load outside `source`" in console and "reached element 2000" in console


@pytest.mark.parametrize(("vlen", "asked"), [(256, ""), (1024, "0")])
def test_a_program_for_wide_vectors_asks_the_k3_for_its_ai_cores(tmp_path, vlen, asked):
    """With -L, the emulator looks for a file under that folder first."""
    target = edited(tmp_path, "target", "c908", "vlen = 128", f"vlen = {vlen}")
    elf = built(tmp_path, add, target=target, board="linux", harts=2)
    (switch := tmp_path / "proc" / "set_ai_thread").parent.mkdir()
    switch.touch()
    result = subprocess.run(
        [*emulator(vlen), "-L", tmp_path, "-strace", elf], capture_output=True, text=True, timeout=60
    )
    assert result.stdout.endswith("PASS\n") and switch.read_text() == asked
    assert result.stderr.count("set_ai_thread") == 2 * len(asked)


def test_launches_and_elfs_run_over_ssh(remote, tmp_path):
    settings, programs = remote
    with device(target="c908", runner="qemu") as simulated:
        add(1000)
    with device(**settings) as board:
        add(1000)
    assert (board.launches[0].instructions, board.launches[0].cycles) == (simulated.launches[0].instructions, None)
    assert run_elf(built(tmp_path, add, **settings), ssh=settings["ssh"]).console.endswith("PASS\n")
    wait_until(lambda: not any(programs.iterdir()))


def test_a_launch_over_ssh_asks_the_k3_for_its_ai_cores(remote, tmp_path):
    (switch := tmp_path / "proc" / "set_ai_thread").parent.mkdir()
    switch.touch()
    board = edited(tmp_path, "board", "linux", "run_with = []", f"run_with = {[*emulator(1024), '-L', str(tmp_path)]}")
    with device(**remote[0] | {"board": board, "vlen": 1024}):
        add()
    assert switch.read_text() == "0"


def test_a_kernel_that_never_ends_is_not_left_running(remote):
    settings, programs = remote
    with device(**settings, timeout=0.5), pytest.raises(KernelTimeout):
        spin[(1,)](np.zeros(1, np.int32))
    wait_until(lambda: not any(programs.iterdir()))


def test_mistakes_are_named(remote):
    settings, _ = remote
    for change, error, words in [
        ({"ssh": f"127.0.0.1:{free_port()}"}, ToolError, "Connection refused"),
        ({"target": "x60"}, ToolError, "has a VLEN of 128, but the target is x60"),
        ({"ssh": "-V"}, Error, "the address for ssh must be"),
        ({"board": "virt"}, Error, "virt is bare metal"),
        ({"harts": 33}, Error, "the most threads is 32"),
    ]:
        with pytest.raises(error, match=words), device(**settings | change):
            add()
