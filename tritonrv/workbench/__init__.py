"""Measuring kernels against C, explaining their assembly, and tuning them."""

from tritonrv.workbench.benchmarks import Baseline, Case, benchmark
from tritonrv.workbench.study import bench
from tritonrv.workbench.tuning import tune

__all__ = ["Baseline", "Case", "bench", "benchmark", "tune"]
