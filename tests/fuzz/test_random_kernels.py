"""The quick, seeded run."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, reject, seed, settings
from hypothesis import strategies as st

from fuzz.families import write_case
from fuzz.judge import MACHINES, Machine, Unfit, judge
from fuzz.shrink import shrink

KERNELS_ON_EACH_MACHINE = {"general": 10, "products": 4}


@pytest.mark.parametrize("family", KERNELS_ON_EACH_MACHINE)
@pytest.mark.parametrize("choices", MACHINES, ids=lambda choices: "-".join(Path(str(x)).stem for x in choices.values()))
def test_random_kernels_agree_with_the_interpreter(choices, family):
    count = KERNELS_ON_EACH_MACHINE[family]

    # A smaller seed is no smaller kernel, so `shrink` takes the place of hypothesis's own shrinking.
    @seed(MACHINES.index(choices))
    @settings(max_examples=count, phases=[Phase.generate], deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, 2**32).map(lambda number: number + MACHINES.index(choices)))
    def check(number):
        case = write_case(number, family)
        try:
            failure = judge(case, machine)
        except Unfit:
            reject()
        if failure:
            case, failure = shrink(case, machine, failure, seconds=10)
            pytest.fail(failure.script(case, machine), pytrace=False)

    with Machine(choices) as machine:
        check()
