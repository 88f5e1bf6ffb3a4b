"""Each pass, as text in and text out.

A file in `golden/STAGE/` holds a comment that says what it shows, the IR before the stage, a marker line, and the IR
after it. To add a case, write its first half. `pytest --update-golden` writes the second; read it before you commit it.
"""

from pathlib import Path

import pytest

from tritonrv.compiler import pipeline
from tritonrv.compiler.ir.levels import Level
from tritonrv.compiler.ir.text import parse_kernel, print_kernel
from tritonrv.compiler.ir.verifier import verify
from tritonrv.machine import load_target

CASES = sorted(Path(__file__).with_name("golden").glob("*/*.ir"))
MARKER = "\n; ---- becomes ----\n\n"
STAGES = {stage.name: stage for stage in pipeline.STAGES}
LEVEL_BEFORE = dict(zip(STAGES, [Level.PARSED, *(stage.level for stage in pipeline.STAGES)], strict=False))


def test_every_stage_has_a_case():
    assert {path.parent.name for path in CASES} == set(STAGES)


@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_pass_gives_the_recorded_text(path, request):
    stage = STAGES[path.parent.name]
    before, _, expected = path.read_text().partition(MARKER)
    kernel = parse_kernel(before, path.name)
    verify(kernel, LEVEL_BEFORE[stage.name])
    unchanged = print_kernel(kernel)

    # A case whose name starts with "exported" is compiled as for firmware, where no host makes checks.
    options = pipeline.Options(host_checks=not path.stem.startswith("exported"))
    result = stage.run(kernel, pipeline.Compilation(load_target("c908x"), options))
    verify(result, stage.level)
    after = print_kernel(result)

    if request.config.getoption("update_golden"):
        path.write_text(before + MARKER + after)
    else:
        assert after == expected
    assert (after == unchanged) == path.stem.startswith("leaves"), 'only a case named "leaves..." may change nothing'
