"""From a failed run to a message that names the line, the program and the argument.

The interpreter checks every access, so a replay in it explains most faults. For a large grid, shorter runs on the
device first find the program that fails, and only that one is replayed.

Three kinds of fault can't be replayed:

- faults of the machine, such as a stack overflow, which the interpreter can't see;
- faults of programs that wait for each other on several harts, which can't be run one at a time;
- faults of programs that take the interpreter too long.

For these the line comes from the compiler's line table, and the argument is worked out from the kernel's text and the
address.
"""

import contextlib

from tritonrv.compiler.ir.interpreter import AccessFault
from tritonrv.compiler.ir.interpreter.faults import ProgramPosition
from tritonrv.errors import KernelFault, KernelTimeout, Location
from tritonrv.machine.board import PAGE
from tritonrv.machine.extensions import dot_extension_of
from tritonrv.runners.base import Connection
from tritonrv.runners.team import (
    ILLEGAL_INSTRUCTION,
    LOAD_FAULT,
    LOAD_PAGE_FAULT,
    MISALIGNED_LOAD,
    MISALIGNED_STORE,
    STORE_FAULT,
    STORE_PAGE_FAULT,
)
from tritonrv.runtime.execution import Execution, FailedAssert, Failure, Finished, StrayStore, Trap
from tritonrv.runtime.job import Job
from tritonrv.runtime.memory.snapshot import Buffer, Contents
from tritonrv.runtime.pointers import parameters_behind
from tritonrv.runtime.reference import interpret

_REPLAY_SECONDS = 10
_PRECAUTION_SECONDS = 1
_FEW_PROGRAMS = 4096  # a grid up to this size is replayed whole

_MISALIGNED = (MISALIGNED_LOAD, MISALIGNED_STORE)
_ACCESSES = {
    **dict.fromkeys((MISALIGNED_LOAD, LOAD_FAULT, LOAD_PAGE_FAULT), "load"),
    **dict.fromkeys((MISALIGNED_STORE, STORE_FAULT, STORE_PAGE_FAULT), "store"),
}

_Suspects = list[tuple[Buffer, range]]  # buffers, each with the addresses at which the kernel sees it


def refuse_misaligned(job: Job) -> None:
    """Look for a misaligned access in the interpreter, for a runner that would let one pass where a core may not.

    Few kernels can make one at all, and the others are not interpreted.
    """
    use, arguments = job.program.pointers, job.snapshot.arguments
    aligned = all(int(arguments[index].value) % size == 0 for index, size in use.alignments.items())
    if not (aligned and use.keeps_alignment) and (fault := _replay(job, seconds=_PRECAUTION_SECONDS)):
        raise fault


def _replay(
    job: Job, before: Contents | None = None, programs: range | None = None, seconds: float = _REPLAY_SECONDS
) -> KernelFault | None:
    """Run the job in the interpreter, and return its fault. Return None if it has none, or takes too long."""
    try:
        with contextlib.suppress(KernelTimeout):
            interpret(job, seconds, before, programs)
    except KernelFault as fault:
        return KernelFault(str(fault))
    return None


def explain(failure: Failure, plain: Execution, connection: Connection) -> KernelFault:
    """Return the error to raise for a failure. `plain` is the execution of the job's code without counters."""
    job = plain.job
    if isinstance(failure, FailedAssert):
        site = ProgramPosition(job.kernel.name, failure.program, failure.site.loc)
        return KernelFault(site.explain(f"assertion failed ({failure.site.text})"))
    if job.programs_wait:
        return _explain_waiting_programs(plain, connection)
    is_bad_access = isinstance(failure, StrayStore) or (failure.cause in _ACCESSES and not failure.overflowed)
    if is_bad_access and job.programs <= _FEW_PROGRAMS and (fault := _replay(job)):
        return fault
    number, before, first = _first_failure(plain, connection)
    if isinstance(first, FailedAssert):
        return explain(first, plain, connection)
    if is_bad_access and (fault := _replay(job, before, range(number, number + 1))):
        return fault
    loc = job.binary.source_at(first.offset) if isinstance(first, Trap) else None
    site = ProgramPosition(job.kernel.name, job.program_id(number), loc or job.kernel.loc)
    return KernelFault(_describe(first or failure, site, plain))


def _explain_waiting_programs(plain: Execution, connection: Connection) -> KernelFault:
    """Explain a fault of programs that wait for each other, by running the whole grid again.

    Each hart takes one such program at a time, so a trap tells which program it was. An overwritten canary doesn't.
    """
    job, failure = plain.job, plain.run(connection, plain.job.programs, quiet=True)
    if isinstance(failure, FailedAssert):
        return explain(failure, plain, connection)
    if isinstance(failure, Finished):
        return KernelFault(job.kernel.loc.explain(f"{job.kernel.name} faulted, but not when it was run again"))
    if isinstance(failure, StrayStore):
        what = f"store outside {_named(_suspects('store', failure.address, None, plain))} in {job.kernel.name}"
        return _replay(job, seconds=_PRECAUTION_SECONDS) or KernelFault(job.kernel.loc.explain(what))
    loc = job.binary.source_at(failure.offset) or job.kernel.loc
    return KernelFault(_describe(failure, ProgramPosition(job.kernel.name, job.program_id(failure.first), loc), plain))


def _first_failure(plain: Execution, connection: Connection) -> tuple[int, Contents, Failure | None]:
    """Return the number of the first program that fails, the memory before it, and how it fails.

    This runs prefixes of the grid. Their length doubles until one fails, and then the search is binary.
    """
    good, bad = 0, plain.job.programs + 1  # the longest prefix known to pass, and the shortest known to fail
    before, failure = plain.job.snapshot.before, None
    while good + 1 < bad:
        longest = (good + bad) // 2 if failure else plain.job.programs
        count = min(2 * good + 1, longest)
        outcome = plain.run(connection, count, quiet=True)
        if isinstance(outcome, Finished):
            good, before = count, outcome.after
        else:
            bad, failure = count, outcome
    return min(good, plain.job.programs - 1), before, failure


def _describe(failure: Trap | StrayStore, site: ProgramPosition, plain: Execution) -> str:
    if isinstance(failure, StrayStore):
        return _describe_access("store", failure.address, False, site, plain)
    binary, board = plain.job.binary, plain.layout.board
    if failure.cause in _ACCESSES and failure.overflowed:
        advice = f"It needs {binary.stack_bytes:,} bytes, but {board.name} has `stack_bytes = {board.stack_bytes}`."
        return site.explain("stack overflow", advice)
    if failure.cause in _ACCESSES:
        return _describe_access(_ACCESSES[failure.cause], failure.value, failure.cause in _MISALIGNED, site, plain)
    if failure.cause == ILLEGAL_INSTRUCTION:
        instructions = zip(binary.listing, binary.offsets, strict=True)
        mnemonic = next((each.mnemonic for each, offset in instructions if offset == failure.offset), None)
        text = f"`{mnemonic}` " if mnemonic else ""
        extension = dot_extension_of(mnemonic or "")
        needed = f"the extension {extension.name}" if extension else f"all of {binary.target.isa}"
        advice = f"{text}({failure.value:#x}) was refused. Does the core have {needed}?"
        return site.explain("illegal instruction", advice)
    return site.explain(f"trap with mcause {failure.cause} and mtval {failure.value:#x}")


def _suspects(access: str, address: int, line: Location | None, plain: Execution) -> _Suspects:
    """Return the buffers whose pointer may have led to the address.

    The nearest buffer need not be among them, because an index can be anything. Each piece of evidence narrows the
    list, unless it would leave nothing.
    """
    kernel, layout = plain.job.kernel, plain.layout
    suspects = list(layout.buffers())

    def distance(extent: range) -> int:
        return max(extent.start - address, address - extent.stop + 1, 0)

    def narrow(likelier: _Suspects) -> None:
        suspects[:] = likelier or suspects

    if plain.job.program.pointers.makes_pointers:  # then the text doesn't say where a pointer comes from
        least = min((distance(extent) for _, extent in suspects), default=0)
        return [(buffer, extent) for buffer, extent in suspects if distance(extent) == least]
    anywhere, on_line = parameters_behind(kernel, access), parameters_behind(kernel, access, line)
    narrow([(buffer, extent) for buffer, extent in suspects if buffer.index in anywhere])
    if layout.board.paging and not layout.at_host_addresses:
        # Buffers are gigabytes apart, so a near miss is no accident.
        narrow([(buffer, extent) for buffer, extent in suspects if distance(extent) <= PAGE])
    narrow([(buffer, extent) for buffer, extent in suspects if buffer.index in on_line])
    return suspects


def _named(suspects: _Suspects) -> str:
    return " or ".join(f"`{buffer.argument.name}`" for buffer, _ in suspects)


def _describe_access(access: str, address: int, misaligned: bool, site: ProgramPosition, plain: Execution) -> str:
    """Describe a bad load or store. Where the evidence leaves several buffers, name them all."""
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
