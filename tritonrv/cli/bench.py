"""`tritonrv bench`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from tritonrv.cli import options, output
from tritonrv.errors import Error

if TYPE_CHECKING:
    from tritonrv.runtime.settings import Choices
    from tritonrv.workbench.benchmarking.measuring import Result
    from tritonrv.workbench.benchmarking.report import Report


@options.with_settings("vlen", "profile")
def bench(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files with benchmarks, or folders of them.")],
    vlen: Annotated[str | None, Option(metavar="BITS,...", help="The widths of a vector register to try.")] = None,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Only this benchmark. May be repeated.")] = None,
    shape: Annotated[list[str] | None, Option(metavar="AxB", help="Use this shape. May be repeated.")] = None,
    c_toolchain: Annotated[str | None, Option(metavar="NAME", help="The toolchain for every C baseline.")] = None,
    runs: Annotated[
        int | None, Option(min=1, metavar="N", help="Runs after a warm-up. Default: 10; a simulator runs just once.")
    ] = None,
    against: Annotated[Path | None, Option(metavar="OLD.json", help="Fail if Triton is slower than it was.")] = None,
    threshold: Annotated[float, Option(min=0, metavar="PERCENT", help="How much slower is a regression.")] = 5.0,
    json: options.Json = None,
    csv: options.Csv = None,
    html: options.Html = None,
    chart: Annotated[Path | None, Option(metavar="FILE", help="Write the page's first charts as SVG.")] = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    *,
    choices: "Choices",
) -> None:
    """Measure Triton kernels beside C, across shapes.

    \b
    Examples:
      tritonrv bench examples/study --vlen 1024,4096 --html study.html --json study.json
      tritonrv bench examples/study/softmax.py --against study.json
      tritonrv bench examples/study/matmul.py --caches
    """
    from tritonrv import workbench
    from tritonrv.workbench.benchmarking import page
    from tritonrv.workbench.benchmarking.report import read_report
    from tritonrv.workbench.sweeps import open_executor

    vlens = [] if vlen is None else _parse_vlens(vlen)
    shapes = [options.parse_shape(text) for text in shape or ()]
    json, csv, html, chart = map(output.destination, (json, csv, html, chart))
    old = read_report(against) if against else None
    with open_executor(choices | {"vlen": vlens[0] if vlens else None}, jobs, cluster) as executor:
        report = workbench.bench(
            *paths, vlens=vlens, only=only or (), shapes=shapes, c_toolchain=c_toolchain, runs=runs, executor=executor,
            **choices,
        )  # fmt: skip
    if report.results:
        writers: dict[Path | None, Callable[[], str]] = {
            json: lambda: output.as_json(report.as_json()),
            csv: report.as_csv,
            html: lambda: page.report_page(report),
            chart: lambda: page.summary_svg(report),
        }
        output.save({path: write() for path, write in writers.items() if path})
        _print_report(report)
    if not report.complete:
        output.leave_interrupted()
    problems = [f"{_name(each)}, {each.side}: {each.error}" for each in report.results if each.error]
    if old:
        problems += _regressions(old, report, str(against), threshold)
    if problems:
        raise Error("\n".join(problems))


def _parse_vlens(text: str) -> list[int]:
    parts = text.split(",")
    if not all(part.strip().isdecimal() for part in parts):
        raise Error(f"--vlen takes numbers of bits, such as 256,1024,4096, and not {text!r}")
    return [int(part) for part in parts]


def _name(result: "Result") -> str:
    return f"{result.benchmark} {result.shape} at VLEN {result.vlen}"


def _print_report(report: "Report") -> None:
    def decimal(value: float | None, spec: str = ".1f") -> str:
        return format(value, spec) if value else ""

    cost_rows: list[list[object]] = []
    memory_rows: list[list[object]] = []
    for names, result in _named(report.results):
        figures = result.instructions, "failed" if result.error else result.cost, decimal(result.percent_of_c)
        rates = decimal(result.bytes_per_cycle), decimal(result.flops_per_cycle), decimal(result.share_of_peak, ".0%")
        cost_rows.append([*names, *figures, *rates])
        fills = result.l1_fill_bytes, result.l2_fill_bytes
        memory_rows.append([*names, *fills, result.memory_stall_cycles, result.bound_by])
    # There are two tables, with stacked headings, so that each fits a terminal.
    names = ["benchmark", "shape", ">VLEN", "side"]
    costs = [">instructions", ">" + report.unit.replace(" ", "\n"), ">% of C"]
    output.print_table([*names, *costs, ">bytes/\ncycle", ">FLOPs/\ncycle", ">of\npeak"], cost_rows)
    if any(result.bound_by for result in report.results):
        print()
        memory = [">L1 fill\nbytes", ">L2 fill\nbytes", ">modelled\nstall cycles"]
        output.print_table([*names, *memory, "bound by" if report.has_stalls else "likely bound by"], memory_rows)
    print()
    output.print_notes([*report.conclusions(), *report.method()])


def _named(results: list["Result"]) -> Iterator[tuple[list[str], "Result"]]:
    """Yield each result with the cells that start its row. Only the first side of a case names the case."""
    previous_name = None
    for result in results:
        case = ["", "", ""] if _name(result) == previous_name else [result.benchmark, result.shape, str(result.vlen)]
        previous_name = _name(result)
        yield [*case, result.side], result


def _regressions(old: "Report", new: "Report", name: str, threshold: float) -> list[str]:
    """Print how Triton's results differ from the old report's, and return a message for each problem."""
    from tritonrv.workbench.benchmarking.report import changes

    compared = changes(old, new)
    if compared and all(change.percent is None for change in compared):
        if (old.unit == "cycles") != (new.unit == "cycles"):
            return [f"{name} holds {old.unit} and this run has {new.unit}, so nothing was compared"]
        return [f"{name} has none of these benchmarks at the same shape, target and VLEN, so nothing was compared"]
    print()
    rows = [[_name(each.result), "not there" if each.percent is None else f"{each.percent:+.1f}%"] for each in compared]
    output.print_table(["Triton", f">against {name}"], rows)
    if any(change.leaves_out_stall for change in compared):
        with_caches = "this run" if new.has_stalls else name
        output.print_notes([f"Only {with_caches} had --caches, so modelled cycles are compared without the stall."])
    return [
        f"regression: {_name(result)} takes {percent:.1f}% more {unit} than in {name} (limit {threshold:g}%)"
        for result, percent, unit, _ in compared
        if percent is not None and percent > threshold
    ]
