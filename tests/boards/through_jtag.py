"""Flashes an ELF through OpenOCD to spike's JTAG port: `python -m boards.through_jtag ELF`.

Spike listens on every interface, so this only runs inside a network namespace that has nothing but loopback.
"""

import socket
import subprocess
import sys
from pathlib import Path

from boards.servers import serving

from tritonrv.image.note import read_elf
from tritonrv.runners.devicetree import spike_device_tree
from tritonrv.runners.spike import Spike

JTAG_PORT, GDB_PORT = 9824, 3333
OPENOCD = f"""bindto 127.0.0.1; gdb_port {GDB_PORT}; telnet_port disabled; tcl_port disabled
adapter driver remote_bitbang; remote_bitbang host 127.0.0.1; remote_bitbang port {JTAG_PORT}
jtag newtap riscv cpu -irlen 5; target create riscv.cpu riscv -chain-position riscv.cpu; init; halt"""


def main(elf):
    assert not [line for line in Path("/proc/net/route").read_text().splitlines()[1:] if not line.startswith("lo\t")]
    assert "lo" in dict(socket.if_nameindex()).values()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    note, tree = read_elf(elf)[1], elf.with_suffix(".dtb")
    program, *options, _, _ = Spike().command(b"", note.target, note.board, 16 << 20)
    tree.write_bytes(spike_device_tree(options[0].removeprefix("--isa="), note.board))
    spike = [program, *options, f"--dtb={tree}", f"--rbb-port={JTAG_PORT}", "--halted", "--dm-sba=64", "none"]
    with serving(spike, JTAG_PORT, stdout=subprocess.DEVNULL), serving(["openocd", "-c", OPENOCD], GDB_PORT) as server:
        return subprocess.call([sys.executable, "-m", "tritonrv", "flash", elf, "--gdb", server.address])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
