"""The compiler's work grows in step with a kernel's length.

It is counted in calls, which a busy machine can't upset.
"""

import cProfile
import pstats

import attention_backward
import pytest
from compiler.frontend.interpreting import interpreting
from growing_kernels import FAMILIES, launch

from tritonrv.compiler import pipeline
from tritonrv.machine import load_target


def work(workload):
    """The function calls that compiling takes, and the length of the LLVM IR."""
    with interpreting() as device:
        workload()
    kernel, profile = device.kernel, cProfile.Profile()
    compiled = profile.runcall(
        pipeline.compile_kernel, kernel, load_target("c908x"), pipeline.Options(host_checks=True)
    )
    return pstats.Stats(profile).total_calls, len(compiled.llvm_ir)


@pytest.mark.parametrize("kernel", FAMILIES, ids=lambda kernel: kernel.__name__)
def test_three_times_the_length_takes_about_three_times_the_work(kernel):
    length = FAMILIES[kernel]
    (calls, text), (more_calls, more_text) = (work(lambda n=n: launch(kernel, n)) for n in (length, 3 * length))
    assert more_calls < 4 * calls
    assert more_text < 4.5 * text


def test_the_work_for_a_large_kernel(monkeypatch):
    monkeypatch.delenv("TRITONRV_VERIFY_IR")  # users don't run the verifier, whose work follows the number of stages
    calls, text = work(attention_backward.main)
    assert calls < 7_500_000
    assert text < 2_500_000
