"""Where a model's modelled cycles go."""

from collections import Counter

from tritonrv.adapters import host_ops


def print_cycles(device):
    """The device must have been opened with `profile=True`."""
    cycles, launches = Counter(), Counter()
    for launch in device.launches:
        cycles[launch.kernel] += launch.estimated_cycles or 0
        launches[launch.kernel] += 1
    print(f"{'modelled cycles':>15} {'share':>6} {'launches':>8}  kernel")
    for kernel, count in cycles.most_common():
        print(f"{count:15,.0f} {count / (cycles.total() or 1):6.1%} {launches[kernel]:8}  {kernel}")
    target = device.target
    print(f"{cycles.total():15,.0f} {'':6} {launches.total():8}  in all, on {target.name} at VLEN {target.vlen}")
    print("operators left on the host:", ", ".join(map(str, host_ops(device))) or "none")
