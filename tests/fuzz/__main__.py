"""A long run: `cd tests && python -m fuzz --count 5000`.

Each failing kernel is saved as a script that runs by itself, and the run goes on.
"""

import argparse
import collections
import itertools
import math
import os
import tempfile
import time
from pathlib import Path

from fuzz.families import FAMILIES, write_case
from fuzz.judge import Machine, Unfit, judge, machines_for
from fuzz.shrink import shrink


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="kernels to compare")
    parser.add_argument("--seed", type=int, default=0, help="of the first kernel; each of the rest has the next")
    parser.add_argument("--family", choices=FAMILIES, help="write only this family of kernels")
    parser.add_argument("--everywhere", action="store_true", help="run each kernel on every machine, not on one")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop early after this long")
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "tritonrv-fuzz"))
    parser.add_argument("--shrink", type=float, default=0, metavar="SECONDS", help="to spend on each failure")
    parser.add_argument("--interpret", action="store_true", help="only check that the kernels are valid")
    options = parser.parse_args()
    os.environ["TRITONRV_VERIFY_IR"] = "1"
    options.out.mkdir(parents=True, exist_ok=True)

    passed, unfit, failures = 0, collections.Counter(), collections.defaultdict(list)
    machines = [] if options.interpret else [Machine(choices) for choices in machines_for(options.family)]
    deadline = time.monotonic() + options.seconds
    for seed in itertools.count(options.seed):
        compared = passed + sum(map(len, failures.values()))
        if compared == options.count or time.monotonic() > deadline:
            break
        case = write_case(seed, options.family)
        chosen = machines if options.everywhere or not machines else [machines[seed % len(machines)]]
        try:
            failure = judge(case, *chosen)
        except Unfit as reason:
            unfit[str(reason)] += 1
            continue
        if failure is None:
            passed += 1
            if passed % 500 == 0:
                print(f"{passed} have passed, up to seed {seed}", flush=True)
            continue
        case, failure = shrink(case, failure, options.shrink)
        path = options.out / f"seed_{seed}.py"
        path.write_text(failure.script(case))
        failures[failure.cause].append((len(case.lines), seed))
        print(f"{path}: {failure.cause}", flush=True)

    for machine in machines:
        machine.close()
    print(f"{passed} of {compared} kernels passed, from seeds {options.seed} to {seed - 1}")
    for reason, count in unfit.most_common():
        print(f"{count} more were left out because {reason}")
    for cause, found in sorted(failures.items(), key=lambda item: -len(item[1])):
        print(f"{len(found)} failed: {cause}. Shortest seeds:", *(seed for _, seed in sorted(found)[:8]))
    raise SystemExit(bool(failures))


main()
