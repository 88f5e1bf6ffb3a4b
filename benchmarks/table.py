"""Modelled cycles of every example on the c908x target at VLEN 1024, without and with memory counted.

`--record` saves them for the tests.
"""

import json
import sys
from pathlib import Path

from operators import OPERATORS

import tritonrv

RECORD = Path(__file__).with_name("recorded.json")


def measure(workload, vlen=1024, caches=False):
    """Instructions retire alike on both simulators, and QEMU is the faster where it can run."""
    runner = "qemu" if vlen <= 1024 else "spike"
    settings = {"target": "c908x", "vlen": vlen, "runner": runner, "toolchain": "clang"}
    with tritonrv.device(**settings, profile=True, caches=caches) as device:
        workload()
    (launch,) = device.launches
    return launch


def figures(launch):
    with_memory = launch.estimated_cycles + launch.memory_stall_cycles
    return {"cycles": round(launch.estimated_cycles), "with_memory": round(with_memory)}


def main():
    record = {}
    print("| Example | Instructions | Modelled cycles | With memory | Code bytes |\n|---|---|---|---|---|")
    for name, workload in OPERATORS.items():
        launch = measure(workload, caches=True)
        record[name] = figures(launch)
        cells = [launch.instructions, *record[name].values(), launch.code_bytes]
        print(f"| {name} | {' | '.join(f'{cell:,}' for cell in cells)} |", flush=True)
    if "--record" in sys.argv:
        lines = [f"  {json.dumps(name)}: {json.dumps(each)}" for name, each in record.items()]
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
