"""Modelled cycles of every example on the c908x target at VLEN 1024. `--record` saves them for the tests."""

import json
import sys
from pathlib import Path

from operators import OPERATORS

import tritonrv

RECORD = Path(__file__).with_name("recorded.json")


def measure(workload, vlen=1024):
    """Instructions retire alike on both simulators, and QEMU is the faster where it can run."""
    runner = "qemu" if vlen <= 1024 else "spike"
    with tritonrv.device(target="c908x", vlen=vlen, runner=runner, toolchain="clang", profile=True) as device:
        workload()
    (launch,) = device.launches
    return launch


def main():
    cycles = {}
    print("| Example | Instructions | Modelled cycles | Code bytes |\n|---|---|---|---|")
    for name, workload in OPERATORS.items():
        launch = measure(workload)
        cycles[name] = round(launch.estimated_cycles)
        print(f"| {name} | {launch.instructions:,} | {cycles[name]:,} | {launch.code_bytes:,} |", flush=True)
    if "--record" in sys.argv:
        RECORD.write_text(json.dumps(cycles, indent=2) + "\n")


if __name__ == "__main__":
    main()
