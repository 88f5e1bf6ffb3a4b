"""The rules that price what a cost table doesn't list."""

import pytest

import tritonrv
from tritonrv.machine import load_target

A100 = load_target("c908x").costs


@pytest.mark.parametrize(("mnemonic", "vtype", "cycles"), [
    ("vfadd.vv", "e32m4", 8), ("vfadd.vv", "e16m4", 8), ("vfneg.v", "e32m4", 8), ("vle32.v", "e32m4", 8.5),
    ("vle32.v", "e16m2", 8.5), ("vl8re16.v", "e8m1", 16), ("vsetvli", "", 1), ("c.add", "", 0.5), ("flh", "", 1),
    ("fdiv.h", "", 9),
])  # fmt: skip
def test_costs(mnemonic, vtype, cycles):
    assert A100.cost(mnemonic, vtype) == cycles


def test_an_indexed_access_costs_what_a_strided_one_does():
    assert A100.cost("vluxei64.v", "e32m4") == A100.cost("vlse32.v", "e32m4") > 100


def test_widening_from_fp16_is_half_the_price():
    assert A100.cost("vfwmacc.vf", "e16m2") == A100.cost("vfwmacc.vf", "e32m2") / 2


def test_a_price_includes_the_stall():
    assert A100.price({("vfmv.f.s", "e32m1"): 10, ("addi", ""): 4}) == 10 * (A100.cost("vfmv.f.s", "e32m1") + 6) + 2


def test_the_c908_has_its_own_figures_and_borrows_the_rest():
    c908, x60 = load_target("c908").costs, load_target("x60").costs
    assert (c908.core, c908.cost("vfadd.vv", "e32m4")) == ("XuanTie C908", 4)
    assert c908.cost("vle32.v", "e32m4") == x60.cost("vle32.v", "e32m4")


def test_what_has_no_price_is_an_error():
    with pytest.raises(tritonrv.Error, match=r"no figure for vaesef\.vv"):
        A100.cost("vaesef.vv", "e32m1")
