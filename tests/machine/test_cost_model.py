"""The cost model's answers follow the target's own table."""

import math

from tritonrv.machine import load_target
from tritonrv.machine.cost_model import AccessPattern, CostModel, OuterProducts

A100, X60 = (CostModel(load_target(name)) for name in ("a100", "x60"))


def test_accesses_cost_more_the_less_regular_they_are():
    for model in (A100, X60):
        costs = [model.access(pattern) for pattern in AccessPattern]
        assert costs == sorted(set(costs))


def test_a_buffer_pays_sooner_where_loads_are_cheap():
    def pays(model, instructions, uses):
        computing = model.access(AccessPattern.CONTIGUOUS) + instructions * model.arithmetic()
        return model.is_worth_a_buffer(computing, uses, many_times_over=False)

    assert [pays(A100, instructions, uses=2) for instructions in (2, 3, 5)] == [False, True, True]
    assert [pays(X60, instructions, uses=2) for instructions in (2, 3, 5)] == [False, False, True]
    assert not pays(A100, 100, uses=1)


def test_what_has_no_finite_cost_gets_a_buffer_only_if_it_is_used_twice():
    assert [A100.is_worth_a_buffer(math.inf, uses, many_times_over=False) for uses in (1, 2)] == [False, True]


def test_a_taller_register_tile_shares_its_loads():
    work = OuterProducts(rows=8, columns=128, operand_bits=32, total_bits=32, is_dot=True)
    shared_load = A100.vector("vle32.v", 32, 8) + A100.scalar("add")
    assert math.isclose(A100.register_tile(work, 8, 4) - A100.register_tile(work, 8, 8), shared_load)
