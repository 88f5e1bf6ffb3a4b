"""Count the ops of a library that match torch: `cd scripts && python -m compatibility liger`."""

import argparse
import importlib
import json
import re
import traceback
import warnings
from importlib.metadata import version

import tritonrv
from compatibility.cases import check
from tritonrv.adapters import redirect_gpu
from tritonrv.plugin.tuning import autotune

PACKAGES = {
    "liger": "liger-kernel",
    "gems": "flag-gems",
    "gemlite": "gemlite",
    "bitsandbytes": "bitsandbytes",
    "ai_benchmark": None,  # scripts, and no package
}
KINDS = {
    "instructions": "",
    "vector": "v",
    "strided": "v[ls]s(e|seg)[0-9]",
    "indexed": "v[ls][uo]x",
    "scalar float": "f(add|sub|mul|div|n?madd|n?msub|sqrt|max|min)",
}


def describe(launches):
    """For each kernel: its modelled cycles, and what kinds of instructions really ran."""
    for launch in launches:
        counts = {
            kind: sum(count for (mnemonic, _), count in launch.mix.items() if re.match(pattern, mnemonic))
            for kind, pattern in KINDS.items()
        }
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        print(f"    {launch.kernel}: {launch.estimated_cycles:,.0f} modelled cycles; {kinds}")


def main():
    parser = argparse.ArgumentParser(prog="python -m compatibility", description=__doc__)
    parser.add_argument("library", choices=PACKAGES)
    parser.add_argument("ops", nargs="*", help="only these")
    parser.add_argument("--trials", type=int, default=2, help="configs that an autotuner tries (default: 2)")
    parser.add_argument("--profile", action="store_true", help="describe each launch")
    parser.add_argument("--traceback", action="store_true", help="show where each failure was raised")
    parser.add_argument("--json", metavar="FILE", help="write the results here")
    options = parser.parse_args()
    autotune.MAX_TRIALS = max(options.trials, 2)
    warnings.simplefilter("ignore")
    results, kernels = {}, set()
    with tritonrv.device(profile=options.profile) as device, redirect_gpu():
        cases = {case.name: case for case in importlib.import_module(f"compatibility.{options.library}").CASES}
        if unknown := set(options.ops) - set(cases):
            parser.error(f"there is no case for {', '.join(sorted(unknown))}")
        for case in (cases[name] for name in options.ops or cases):
            try:
                launches, failure = check(case, device), None
            except Exception as error:
                launches, failure = [], f"{type(error).__name__}: {error}"
                if options.traceback:
                    traceback.print_exc()
            results[case.name] = {"failure": failure, "backward": case.has_backward, "launches": len(launches)}
            kernels |= {launch.kernel for launch in launches}
            print(f"{case.name}: {f'FAILS: {failure}' if failure else f'ok, {len(launches)} launches'}", flush=True)
            if options.profile:
                describe(launches)
    passed = [result for result in results.values() if not result["failure"]]
    versions = {name: version(name) for name in (PACKAGES[options.library], "torch", "triton") if name}
    print(", ".join(f"{name} {number}" for name, number in versions.items()))
    print(f"{len(passed)} of {len(results)} ops match torch, {sum(r['backward'] for r in passed)} with their gradients")
    print(f"those that match launched {len(kernels)} different kernels")
    if options.json:
        with open(options.json, "w") as file:
            json.dump({"version": 1, "packages": versions, "ops": results}, file, indent=1)


if __name__ == "__main__":
    main()
