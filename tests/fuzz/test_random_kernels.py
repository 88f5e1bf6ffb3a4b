"""The quick, seeded run."""

import pytest
from hypothesis import HealthCheck, Phase, given, reject, seed, settings
from hypothesis import strategies as st

from fuzz.judge import MACHINES, Unfit, judge
from fuzz.shrink import shrink
from fuzz.statements import write_kernel


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: "-".join(map(str, machine.values())))
def test_random_kernels_agree_with_the_interpreter(machine):
    # A smaller seed is no smaller kernel, so `shrink` takes the place of hypothesis's own shrinking.
    @seed(MACHINES.index(machine))
    @settings(max_examples=10, phases=[Phase.generate], deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, 2**32).map(lambda number: number + MACHINES.index(machine)))
    def check(number):
        case = write_kernel(number)
        try:
            failure = judge(case, machine)
        except Unfit:
            reject()
        if failure:
            case, failure = shrink(case, machine, failure, seconds=10)
            pytest.fail(failure.script(case, machine), pytrace=False)

    check()
