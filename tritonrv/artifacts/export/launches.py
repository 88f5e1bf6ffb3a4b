"""From recorded launches to the kernels that a library exports."""

from collections import Counter
from collections.abc import Iterable

from tritonrv.artifacts.export.library import Export, Parameter
from tritonrv.artifacts.standalone import Recorded


def exports_for_launches(launches: Iterable[Recorded], script_name: str, grid: str | None) -> list[Export]:
    """Return one export for each different code. A kernel's second form is called NAME_2, and so on."""
    distinct, seen = dict[object, Export](), Counter[str]()
    for launch in launches:
        job = launch.job
        key = (job.program.ttir, job.options)
        if key not in distinct:
            given = job.snapshot.arguments
            parameters = [Parameter(each.name, each.dtype, each.signed, each.extent is not None) for each in given]
            values = "".join(f", {each.name} = {each.value}" for each in given if each.extent is None)
            origin = f"a launch in {script_name} with the grid {job.grid}{values}. "
            origin += "Its constexprs, and any argument that was 1, are built in."
            seen[job.kernel.name] += 1
            numbered = job.kernel.name + (f"_{seen[job.kernel.name]}" if seen[job.kernel.name] > 1 else "")
            distinct[key] = Export(numbered, job.program, parameters, job.options, origin, grid)
    return list(distinct.values())
