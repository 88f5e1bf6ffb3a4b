"""Servers for the tests to reach. Each listens on loopback, and is stopped afterwards."""

import contextlib
import socket
import subprocess
import time
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_listening(port):
    """Without connecting, which a GDB server would take for a debugger."""
    return any(f":{port:04X} 00000000:0000 0A" in line for line in Path("/proc/net/tcp").read_text().splitlines())


@contextlib.contextmanager
def serving(command, port, **streams):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **streams) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None
            server.address = f"127.0.0.1:{port}"
            yield server
        finally:
            server.kill()


def ssh_keys(folder, port):
    """Makes the keys `host` and `user`, and gives an ssh command that knows those and nothing of this user's."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "client").write_text(
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known\n"
    )
    return ["ssh", "-F", str(folder / "client")]


def qemu_stub(*extra, serial="null", cpu=""):
    port, cpu = free_port(), "rv64,v=true,vext_spec=v1.0,elen=64,vlen=256,Zfh=true" + cpu
    command = ["qemu-system-riscv64", "-M", "virt", "-bios", "none", "-nodefaults", "-display", "none", "-cpu", cpu]
    command += ["-m", "64M", "-serial", serial, "-S", "-gdb", f"tcp:127.0.0.1:{port}"]
    return serving([*command, *(extra or ["-icount", "shift=0"])], port)
