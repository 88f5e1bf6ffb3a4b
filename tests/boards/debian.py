"""Debian's riscv64 Linux on QEMU, with an initramfs of BusyBox and Dropbear, and ssh on a port of loopback.

The packages are fetched once into build/debian-riscv64. apt runs with a configuration and a state of its own there,
so this computer's are neither read nor changed.
"""

import contextlib
import fcntl
import lzma
import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

from boards.servers import free_port, serving, ssh_keys, wait_until

from tritonrv.machine import load_target
from tritonrv.machine.board import load_board
from tritonrv.runners.qemu import Qemu

FOLDER = Path(__file__).parents[2] / "build" / "debian-riscv64"
RELEASE = "trixie"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
MODULES = ["failover", "net_failover", "virtio_net"]  # in the order that they load
READY = "ssh is ready"

INIT = f"""#!/usr/bin/busybox sh
/usr/bin/busybox --install -s /usr/bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in {" ".join(MODULES)}; do insmod /modules/$module.ko; done
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
dropbearconvert openssh dropbear /etc/host_key /etc/dropbear_key
dropbear -r /etc/dropbear_key -s -j -k -E && echo {READY}
exec sleep inf
"""


def _output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def _fetch(folder):
    """Leaves the kernel in `vmlinux`, and the programs and modules in `root`."""
    mirrors = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian").split()
    assert mirrors, "apt knows no mirror of Debian. Run apt-get update."
    apt = folder / "apt"
    for name in ("lists/partial", "archives/partial", "apt.conf.d", "preferences.d"):
        (apt / name).mkdir(parents=True)
    (apt / "status").touch()
    (apt / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirrors[0]} {RELEASE} main\n")
    options = dict.fromkeys(["Dir::Etc", "Dir::State", "Dir::Cache", "Dir::Log"], apt)
    options |= {"Dir::State::status": apt / "status", "Acquire::Languages": "none"}
    options |= dict.fromkeys(["APT::Architecture", "APT::Architectures"], "riscv64")
    (apt / "apt.conf").write_text("".join(f'{key} "{value}";\n' for key, value in options.items()))
    own = {"env": os.environ | {"APT_CONFIG": str(apt / "apt.conf")}, "cwd": apt}
    _output("apt-get", "-qq", "update", **own)
    _output(
        "apt-get",
        "-qq",
        "install",
        "--download-only",
        "--no-install-recommends",
        "busybox-static",
        "dropbear-bin",
        **own,
    )
    kernel = re.search(r"Depends: (linux-image-\S+)", _output("apt-cache", "depends", "linux-image-riscv64", **own))[1]
    _output("apt-get", "-qq", "download", kernel, **own)

    root, unpacked = folder / "root", apt / "kernel"
    for package in (apt / "archives").glob("*.deb"):
        _output("dpkg-deb", "--extract", package, root)
    _output("dpkg-deb", "--extract", *apt.glob("linux-image-*.deb"), unpacked)
    (root / "modules").mkdir()
    for module in MODULES:
        (packed,) = unpacked.rglob(f"{module}.ko.xz")
        (root / "modules" / f"{module}.ko").write_bytes(lzma.decompress(packed.read_bytes()))
    for unused in (root / "usr/share", *root.rglob("gconv")):
        shutil.rmtree(unused)
    (image,) = unpacked.glob("boot/vmlinu*")
    image.rename(folder / "vmlinux")
    shutil.rmtree(apt)


def fetched():
    FOLDER.parent.mkdir(exist_ok=True)
    with open(FOLDER.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (FOLDER / "vmlinux").exists():
            shutil.rmtree(FOLDER, ignore_errors=True)
            _fetch(FOLDER)
    return FOLDER


def _cpio(entries):
    """The `newc` archive, which is what Linux unpacks, of names with their modes and contents. All are root's."""
    archive = bytearray()
    for number, (name, (mode, data)) in enumerate({**entries, "TRAILER!!!": (0, b"")}.items(), 1):
        fields = number, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0
        for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0", data):
            archive += part + bytes(-len(part) % 4)
    return archive


def _initramfs(root, keys):
    entries = {}
    for path in sorted(root.rglob("*")):
        data = os.readlink(path).encode() if path.is_symlink() else path.read_bytes() if path.is_file() else b""
        entries[str(path.relative_to(root))] = path.lstat().st_mode, data
    entries |= dict.fromkeys(["proc", "dev", "etc", "home", "home/.ssh"], (stat.S_IFDIR | 0o755, b""))
    entries["tmp"] = stat.S_IFDIR | 0o1777, b""
    entries |= {name: (stat.S_IFLNK | 0o777, f"usr/{name}".encode()) for name in ("bin", "lib", "sbin")}
    texts = {
        "init": INIT,
        "etc/passwd": "root:x:0:0::/home:/bin/sh\nuser:x:1000:1000::/home:/bin/sh\n",
        "etc/host_key": (keys / "host").read_text(),
        "home/.ssh/authorized_keys": (keys / "user.pub").read_text(),
    }
    return _cpio(entries | {name: (stat.S_IFREG | 0o755, text.encode()) for name, text in texts.items()})


@contextlib.contextmanager
def booted(folder, target, cores):
    """Gives the ssh command that `root` and `user` log in with, and the address.

    On one core, both of the counters that Linux reads count instructions. Several cores would take turns too long to
    boot that way, so there they run side by side, and the counters are this computer's clock.
    """
    debian, port, console = fetched(), free_port(), folder / "console"
    client = ssh_keys(folder, port)
    (folder / "initramfs").write_bytes(_initramfs(debian / "root", folder))
    bare_metal = Qemu().command(b"", load_target(target), load_board("virt"), 0)
    command = [
        bare_metal[0], "-M", "virt", "-cpu", bare_metal[bare_metal.index("-cpu") + 1], "-m", "512M",
        *(["-smp", str(cores)] if cores > 1 else ["-icount", "shift=0"]),
        "-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{console}",
        "-kernel", debian / "vmlinux", "-initrd", folder / "initramfs", "-append", "console=ttyS0 quiet panic=-1",
        "-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22",
        "-device", "virtio-net-pci,netdev=net,romfile=",
    ]  # fmt: skip
    with serving(command, port) as machine:
        wait_until(lambda: machine.poll() is not None or (console.exists() and READY in console.read_text()), 300)
        assert machine.poll() is None, console.read_text()
        yield client, machine.address
