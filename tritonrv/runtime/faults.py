"""From a failed run to a message with the line, the program and the argument.

The interpreter checks every access, so a replay in it explains most faults. For a large grid, shorter runs on the
device first find the program, and only that one is replayed. The interpreter can't see faults of the machine, such as
a stack overflow; their line comes from the compiler's line table. So it does for programs that wait for each other on
several harts, which can't be run one at a time, and for those that take the interpreter too long. The argument is then
worked out from the kernel's text and the address.
"""

import contextlib

from tritonrv.compiler.ir.interpreter import AccessFault
from tritonrv.compiler.ir.interpreter.faults import Site
from tritonrv.errors import KernelFault, KernelTimeout, Location
from tritonrv.machine.board import PAGE
from tritonrv.runners.base import Connection
from tritonrv.runners.team import ILLEGAL_INSTRUCTION
from tritonrv.runtime.execution import Execution, FailedAssert, Failure, Finished, StrayStore, Trap
from tritonrv.runtime.job import Job
from tritonrv.runtime.memory.snapshot import Buffer, Contents
from tritonrv.runtime.pointers import parameters_behind
from tritonrv.runtime.reference import interpret

_REPLAY_SECONDS = 10
_PRECAUTION_SECONDS = 1
_FEW_PROGRAMS = 4096
_MISALIGNED = {4: "load", 6: "store"}
_ACCESSES = {**_MISALIGNED, 5: "load", 7: "store", 13: "load", 15: "store"}


def refuse_misaligned(job: Job) -> None:
    """For a runner that lets misaligned accesses pass, where a core may not. Few kernels can make one at all."""
    use, arguments = job.program.pointers, job.snapshot.arguments
    aligned = all(int(arguments[index].value) % size == 0 for index, size in use.alignments.items())
    if not (aligned and use.keeps_alignment) and (fault := _replay(job, seconds=_PRECAUTION_SECONDS)):
        raise fault


def _replay(
    job: Job, before: Contents | None = None, programs: range | None = None, seconds: float = _REPLAY_SECONDS
) -> KernelFault | None:
    try:
        with contextlib.suppress(KernelTimeout):
            interpret(job, seconds, before, programs)
    except KernelFault as fault:
        return KernelFault(str(fault))
    return None


def explain(failure: Failure, plain: Execution, connection: Connection) -> KernelFault:
    """`plain` runs the job's code without counters."""
    job = plain.job
    if isinstance(failure, FailedAssert):
        site = Site(job.kernel.name, failure.program, failure.site.loc)
        return KernelFault(site.explain(f"assertion failed ({failure.site.text})"))
    if job.programs_wait:
        return _explain_as_it_fell(plain, connection)
    stray = isinstance(failure, StrayStore) or (failure.cause in _ACCESSES and not failure.overflowed)
    if stray and job.programs <= _FEW_PROGRAMS and (fault := _replay(job)):
        return fault
    number, before, first = _first_failure(plain, connection)
    if isinstance(first, FailedAssert):
        return explain(first, plain, connection)
    if stray and (fault := _replay(job, before, range(number, number + 1))):
        return fault
    loc = job.binary.source_at(first.offset) if isinstance(first, Trap) else None
    site = Site(job.kernel.name, job.program_id(number), loc or job.kernel.loc)
    return KernelFault(_describe(first or failure, site, plain))


def _explain_as_it_fell(plain: Execution, connection: Connection) -> KernelFault:
    """Each hart takes one program at a time, so a trap tells which it was. A canary doesn't."""
    job, failure = plain.job, plain.run(connection, plain.job.programs, quiet=True)
    if isinstance(failure, FailedAssert):
        return explain(failure, plain, connection)
    if isinstance(failure, Finished):
        return KernelFault(job.kernel.loc.explain(f"{job.kernel.name} faulted, but not when it was run again"))
    if isinstance(failure, StrayStore):
        what = f"store outside {_named(_suspects('store', failure.address, None, plain))} in {job.kernel.name}"
        return _replay(job, seconds=_PRECAUTION_SECONDS) or KernelFault(job.kernel.loc.explain(what))
    loc = job.binary.source_at(failure.offset) or job.kernel.loc
    return KernelFault(_describe(failure, Site(job.kernel.name, job.program_id(failure.first), loc), plain))


def _first_failure(plain: Execution, connection: Connection) -> tuple[int, Contents, Failure | None]:
    """The number of the first program that fails, the memory before it, and how it fails.

    The search takes doubling steps, and then halving ones.
    """
    good, bad, before, failure = 0, plain.job.programs + 1, plain.job.snapshot.before, None
    while good + 1 < bad:
        count = min(2 * good + 1, (good + bad) // 2 if failure else bad - 1)
        outcome = plain.run(connection, count, quiet=True)
        if isinstance(outcome, Finished):
            good, before = count, outcome.after
        else:
            bad, failure = count, outcome
    return min(good, plain.job.programs - 1), before, failure


def _describe(failure: Trap | StrayStore, site: Site, plain: Execution) -> str:
    if isinstance(failure, StrayStore):
        return _describe_access("store", failure.address, False, site, plain)
    binary, board = plain.job.binary, plain.layout.board
    if failure.cause in _ACCESSES and failure.overflowed:
        advice = f"It needs {binary.stack_bytes:,} bytes, but {board.name} has `stack_bytes = {board.stack_bytes}`."
        return site.explain("stack overflow", advice)
    if failure.cause in _ACCESSES:
        return _describe_access(_ACCESSES[failure.cause], failure.value, failure.cause in _MISALIGNED, site, plain)
    if failure.cause == ILLEGAL_INSTRUCTION:
        text = next(
            (f"`{i.mnemonic}` " for i, at in zip(binary.listing, binary.offsets, strict=True) if at == failure.offset),
            "",
        )
        return site.explain(
            "illegal instruction",
            f"{text}({failure.value:#x}) was refused. Does the core have all of {binary.target.isa}?",
        )
    return site.explain(f"trap with mcause {failure.cause} and mtval {failure.value:#x}")


def _suspects(access: str, address: int, line: Location | None, plain: Execution) -> list[tuple[Buffer, range]]:
    """The buffers whose pointer may have led to the address. The nearest need not be one: an index can be anything."""
    kernel, layout = plain.job.kernel, plain.layout
    suspects = list(layout.buffers())

    def distance(extent: range) -> int:
        return max(extent.start - address, address - extent.stop + 1, 0)

    def narrow(likelier: list[tuple[Buffer, range]]) -> None:
        suspects[:] = likelier or suspects

    if plain.job.program.pointers.makes_pointers:  # then the text doesn't say where a pointer comes from
        least = min((distance(extent) for _, extent in suspects), default=0)
        return [(buffer, extent) for buffer, extent in suspects if distance(extent) == least]
    anywhere, on_line = parameters_behind(kernel, access), parameters_behind(kernel, access, line)
    narrow([(buffer, extent) for buffer, extent in suspects if buffer.index in anywhere])
    if layout.board.paging and not layout.at_home:  # buffers are gigabytes apart, so a near miss is no accident
        narrow([(buffer, extent) for buffer, extent in suspects if distance(extent) <= PAGE])
    narrow([(buffer, extent) for buffer, extent in suspects if buffer.index in on_line])
    return suspects


def _named(suspects: list[tuple[Buffer, range]]) -> str:
    return " or ".join(f"`{buffer.argument.name}`" for buffer, _ in suspects)


def _describe_access(access: str, address: int, misaligned: bool, site: Site, plain: Execution) -> str:
    """Where the evidence leaves several buffers, name them all."""
    suspects = _suspects(access, address, site.loc, plain)
    if not suspects:
        return site.explain(f"{access} at {address:#x}, outside every argument")
    read_only = [(buffer, extent) for buffer, extent in suspects if address in extent and not buffer.extent.writable]
    if read_only and access == "store" and not misaligned:
        return site.explain(f"store to the read-only {_named(read_only)}", "Pass an array that can be written.")
    if len(suspects) > 1:
        what = f"misaligned {access} through" if misaligned else f"{access} outside"
        return site.explain(f"{what} {_named(suspects)}", f"The {access} reached the address {address:#x}.")
    ((buffer, extent),) = suspects
    return str(AccessFault(site, access, buffer.argument.dtype, address, buffer.argument.name, extent, misaligned))
