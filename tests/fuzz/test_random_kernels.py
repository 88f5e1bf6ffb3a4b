"""The quick, seeded run."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, reject, seed, settings
from hypothesis import strategies as st

from fuzz.families import write_case
from fuzz.judge import Machine, Unfit, judge, machines_for
from fuzz.shrink import shrink

KERNELS_ON_EACH_MACHINE = {"general": 10, "products": 4, "bytes": 3}
RUNS = [
    pytest.param(family, position, id="-".join([*(Path(str(choice)).stem for choice in choices.values()), family]))
    for family in KERNELS_ON_EACH_MACHINE
    for position, choices in enumerate(machines_for(family))
]


@pytest.mark.parametrize(("family", "position"), RUNS)
def test_random_kernels_agree_with_the_interpreter(family, position):
    count, choices = KERNELS_ON_EACH_MACHINE[family], machines_for(family)[position]

    # A smaller seed is no smaller kernel, so `shrink` takes the place of hypothesis's own shrinking.
    @seed(position)
    @settings(max_examples=count, phases=[Phase.generate], deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, 2**32).map(lambda number: number + position))
    def check(number):
        case = write_case(number, family)
        try:
            failure = judge(case, machine)
        except Unfit:
            reject()
        if failure:
            case, failure = shrink(case, failure, seconds=10)
            pytest.fail(failure.script(case), pytrace=False)

    with Machine(choices) as machine:
        check()
