"""Measuring kernels against C, explaining their assembly, and tuning them.

`bench` is in benchmarking/, `tune` in tuning/, `asm` in asm/, and `build` and `export` in building/. The first two
folders can't have their commands' names, which belong to the functions below. `debug` is debugging.py, and `doctor` is
health.py. The rest is shared by several commands.
"""

from tritonrv.workbench.benchmarking.definitions import Baseline, Case, benchmark
from tritonrv.workbench.benchmarking.running import bench
from tritonrv.workbench.tuning.search import tune

__all__ = ["Baseline", "Case", "bench", "benchmark", "tune"]
