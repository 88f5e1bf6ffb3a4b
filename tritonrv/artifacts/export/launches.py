"""From recorded launches to the kernels that a library exports."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from tritonrv.artifacts.export.library import Export, Parameter
from tritonrv.artifacts.standalone import Recorded


def exports_for_launches(launches: Iterable[Recorded], script_name: str, grid: str | None) -> list[Export]:
    """Return one export for each distinct compiled kernel. A kernel's second variant is called NAME_2, and so on."""
    exports: dict[object, Export] = {}
    variants: Counter[str] = Counter()
    for launch in launches:
        job = launch.job
        options = replace(job.options, product_plans=())  # an exported kernel takes any sizes
        key = (job.program.ttir, options)
        if key in exports:
            continue
        given = job.snapshot.arguments
        parameters = [Parameter(each.name, each.dtype, each.signed, each.extent is not None) for each in given]
        scalars = "".join(f", {each.name} = {each.value}" for each in given if each.extent is None)
        origin = f"a launch in {script_name} with the grid {job.grid}{scalars}. "
        origin += "Its constexprs, and any argument that was 1, are built in."
        name = job.kernel.name
        variants[name] += 1
        if variants[name] > 1:
            name = f"{name}_{variants[name]}"
        exports[key] = Export(name, job.program, parameters, options, origin, grid)
    return list(exports.values())
