"""One run of a job on a connected machine."""

import sys
import time
from dataclasses import dataclass

import numpy as np

from tritonrv.errors import KernelTimeout, ToolError
from tritonrv.image.counting import COUNTERS, Executed
from tritonrv.image.loader import FINISH, REPORT, Code
from tritonrv.ir.interpreter import Array
from tritonrv.pipeline import Site
from tritonrv.runners.base import A0, PC, RA, SP, USER_ECALL, Connection, Context
from tritonrv.runtime.job import Job
from tritonrv.runtime.layout import Layout
from tritonrv.runtime.paging import WRITE
from tritonrv.runtime.printing import printed_lines, value_sizes
from tritonrv.runtime.snapshot import Contents


@dataclass(frozen=True)
class Finished:
    after: Contents
    instructions: int
    cycles: int
    executed: tuple[Executed, ...] | None  # if the code counts them


@dataclass(frozen=True)
class Trap:
    cause: int  # `mcause`
    value: int  # `mtval`
    offset: int  # of the instruction, from the kernel's entry
    sp: int


@dataclass(frozen=True)
class StrayStore:
    """The kernel finished, but had overwritten a canary."""

    address: int


@dataclass(frozen=True)
class FailedAssert:
    site: Site
    program: tuple[int, int, int]


Failure = Trap | StrayStore | FailedAssert


@dataclass(frozen=True)
class Execution:
    """A job, one form of its code, and where they go."""

    job: Job
    code: Code
    layout: Layout
    timeout: float

    def run(self, connection: Connection, programs: int, quiet: bool = False) -> Finished | Failure:
        """Load everything afresh, and run the grid's first programs."""
        layout, image = self.layout, self.layout.image()
        # Code that nothing can have changed stays, and so does QEMU's translation of it.
        if connection.loaded != (self.code, layout.code) or layout.code.rights & WRITE or not layout.board.paging:
            connection.write(layout.code.physical, memoryview(self.code.at(layout.code.virtual)))
            connection.loaded = self.code, layout.code
        connection.write(layout.image_start, image.data)
        ended = self._run_to_end(connection, programs, quiet)
        if not isinstance(ended, Context):
            return ended
        for part in layout.writable_parts():
            connection.read(layout.image_start + part.start, image[part].data)
        if (address := layout.stray_store(image)) is not None:
            return StrayStore(address)
        if COUNTERS not in self.code.symbols:
            return Finished(layout.contents(image), ended.instructions, ended.cycles, None)
        counting = self.job.binary.counting
        counters = _read(connection, layout.code.physical + self.code.symbols[COUNTERS], 8 * counting.counters)
        executed = counting.read(counters.view(np.uint64).tolist())
        return Finished(layout.contents(image), sum(each.count for each in executed), ended.cycles, executed)

    def _run_to_end(self, connection: Connection, programs: int, quiet: bool) -> Context | Failure:
        layout, base = self.layout, self.layout.code.virtual
        entry = base + self.code.symbols[self.job.binary.symbol]
        context = Context(satp=layout.satp)
        context.x[PC], context.x[RA], context.x[SP] = entry, base + FINISH, layout.stack_top
        context.x[A0 : A0 + 5] = layout.slots_address, layout.grid_address, 0, programs, layout.scratch_address
        instructions, cycles, deadline = 0, 0, time.monotonic() + self.timeout
        while True:
            try:
                context = connection.run(context, deadline - time.monotonic())
            except TimeoutError:
                what = f"{self.job.kernel.name} did not finish in {self.timeout:g} s"
                advice = "Does each of its loops end? If it is only slow, raise `timeout`."
                raise KernelTimeout(self.job.kernel.loc.explain(what, advice)) from None
            instructions, cycles = instructions + context.instructions, cycles + context.cycles
            if context.cause != USER_ECALL or context.x[PC] - base not in (FINISH, REPORT):
                return Trap(context.cause, context.value, context.x[PC] - entry, context.x[SP])
            if context.x[PC] == base + FINISH:
                context.instructions, context.cycles = instructions, cycles
                return context
            if failed := self._report(connection, context, quiet):
                return failed
            context.x[PC] = context.x[RA]

    def _report(self, connection: Connection, context: Context, quiet: bool) -> FailedAssert | None:
        """Serve a call of `tritonrv_report`."""
        number, x, y, z = (register % 2**32 for register in context.x[A0 : A0 + 4])
        sites = self.job.binary.compiled.sites
        if number >= len(sites):
            raise ToolError(f"{self.job.kernel.name} reported from print or assert number {number}, which it lacks")
        site = sites[number]
        if site.kind == "assert":
            return FailedAssert(site, (x, y, z))
        size = sum(value_sizes(site))
        address = self.layout.physical(context.x[A0 + 4], size) if size else self.layout.code.physical
        if address is None:
            raise ToolError(site.loc.explain(f"the values that {self.job.kernel.name} printed are not in its memory"))
        if not quiet:
            sys.stdout.writelines(printed_lines(site, (x, y, z), _read(connection, address, size)))
        return None


def _read(connection: Connection, address: int, size: int) -> Array:
    data = np.empty(size, np.uint8)
    connection.read(address, data.data)
    return data
