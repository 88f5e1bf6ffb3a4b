"""The `linux` board: on QEMU's user-mode emulator, directly and behind an sshd of the test's own."""

import getpass
import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from boards.servers import free_port, serving, wait_until
from elftools.elf.elffile import ELFFile
from runtime.samples import add, built, edited, insist, poke, shout, spin

from tritonrv import Error, KernelFault, KernelTimeout, ToolError, device
from tritonrv.runtime.standalone import run_elf

EMULATOR = ["qemu-riscv64", "-cpu", "rv64,v=true,vext_spec=v1.0,elen=64,vlen=128,Zfh=true"]


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """The settings that reach the server, and the folder in which it keeps programs."""
    folder, port = tmp_path_factory.mktemp("ssh"), free_port()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "programs").mkdir()
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "server").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nDisableForwarding yes\n"
        f"SetEnv TMPDIR={folder}/programs HOME={folder}\n"
    )
    (folder / "client").write_text(
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known\n"
    )
    board = edited(folder, "board", "linux", "run_with = []", f"run_with = {EMULATOR}")
    sshd = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
    with serving([sshd, "-D", "-e", "-f", folder / "server"], port) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONRV_SSH_COMMAND", shlex.join(["ssh", "-F", str(folder / "client")]))
        yield {"target": "c908", "board": board, "ssh": f"{getpass.getuser()}@{server.address}"}, folder / "programs"


def test_a_static_executable_needs_nothing_of_ours(tmp_path):
    elf = built(tmp_path, lambda: add(1000, np.float16), target="c908", board="linux")
    with open(elf, "rb") as file:
        assert not list(ELFFile(file).iter_segments("PT_INTERP"))
    result = subprocess.run([*EMULATOR, elf], capture_output=True, text=True, timeout=60)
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


def test_launches_and_elfs_run_over_ssh(remote, tmp_path):
    settings, programs = remote
    with device(target="c908", runner="qemu") as simulated:
        add(1000)
    with device(**settings) as board:
        add(1000)
    assert (board.launches[0].instructions, board.launches[0].cycles) == (simulated.launches[0].instructions, None)
    assert run_elf(built(tmp_path, add, **settings), ssh=settings["ssh"]).console.endswith("PASS\n")
    wait_until(lambda: not any(programs.iterdir()))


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
        ({"harts": 2}, Error, "under Linux, kernels run on one"),
    ]:
        with pytest.raises(error, match=words), device(**settings | change):
            add()
