"""Every stage of every example is valid IR that survives printing and parsing."""

import numpy as np
import pytest
from compiler.frontend.interpreting import kernel_of
from operators import OPERATORS, matmul

from tritonrv.compiler import pipeline
from tritonrv.compiler.ir.text import parse_kernel, print_kernel
from tritonrv.compiler.ir.verifier import verify
from tritonrv.machine import load_target


@pytest.mark.parametrize("host_checks", [True, False], ids=["launched", "exported"])
@pytest.mark.parametrize("name", OPERATORS)
def test_every_stage_verifies_and_reads_back(name, host_checks):
    check_stages(OPERATORS[name], "c908x", host_checks)


@pytest.mark.parametrize("target", ["c908-dot", "x60-ime"])
def test_the_stages_of_packed_dots_verify_and_read_back(target):
    assert "packed_multiply_add" in check_stages(lambda: matmul.main(16, 16, 16, np.int8), target, host_checks=True)


def check_stages(launch, target, host_checks):
    """Return the text of the last stage."""
    compilation = pipeline.Compilation(load_target(target), pipeline.Options(host_checks=host_checks))
    results = pipeline.run_stages(kernel_of(launch), compilation)
    for stage, (_, kernel) in zip(pipeline.STAGES, results, strict=True):
        verify(kernel, stage.level)
        text = print_kernel(kernel)
        parsed = parse_kernel(text)
        verify(parsed, stage.level)
        assert print_kernel(parsed) == text, stage.name
    return text
