"""Every stage of every example is valid IR that survives printing and parsing."""

import pytest
from compiler.frontend.interpreting import kernel_of
from operators import OPERATORS

from tritonrv.compiler import pipeline
from tritonrv.compiler.ir.text import parse_kernel, print_kernel
from tritonrv.compiler.ir.verifier import verify
from tritonrv.machine import load_target


@pytest.mark.parametrize("host_checks", [True, False], ids=["launched", "exported"])
@pytest.mark.parametrize("name", OPERATORS)
def test_every_stage_verifies_and_reads_back(name, host_checks):
    compilation = pipeline.Compilation(load_target("c908x"), pipeline.Options(host_checks=host_checks))
    results = pipeline.run_stages(kernel_of(OPERATORS[name]), compilation)
    for stage, (_, kernel) in zip(pipeline.STAGES, results, strict=True):
        verify(kernel, stage.level)
        text = print_kernel(kernel)
        parsed = parse_kernel(text)
        verify(parsed, stage.level)
        assert print_kernel(parsed) == text, stage.name
