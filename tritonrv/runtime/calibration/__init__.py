"""A cost table from micro-benchmarks on a board."""

from tritonrv.runtime.calibration.measuring import Costs, measure_costs

__all__ = ["Costs", "measure_costs"]
