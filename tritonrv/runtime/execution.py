"""One run of a job on a connected machine."""

import sys
import time
from dataclasses import dataclass, replace

import numpy as np

from tritonrv.compiler.ir.interpreter import Array
from tritonrv.compiler.pipeline import ReportSite
from tritonrv.errors import KernelTimeout, ToolError
from tritonrv.image.counting import COUNTERS, Executed
from tritonrv.image.loader import FINISH, LINUX_STUBS, REPORT, STUB_BYTES, Code
from tritonrv.image.probing import CACHE_LINES, SITES, Misses
from tritonrv.runners.base import Connection
from tritonrv.runners.team import A0, PAUSED, PC, RA, SP, USER_ECALL, Hart, Team
from tritonrv.runtime.job import Job
from tritonrv.runtime.memory.layout import HartMemory, Layout
from tritonrv.runtime.memory.paging import SV39, WRITE
from tritonrv.runtime.memory.snapshot import Contents
from tritonrv.runtime.printing import printed_lines, value_sizes
from tritonrv.text import notify_once


@dataclass(frozen=True)
class Finished:
    after: Contents
    instructions: tuple[int, ...]  # what each hart retired
    cycles: int  # those of the slowest hart
    executed: tuple[Executed, ...] | None  # None unless the code has counters
    misses: tuple[Misses, ...] | None  # None unless the code has probes


@dataclass(frozen=True)
class Trap:
    cause: int  # `mcause`
    value: int  # `mtval`
    offset: int  # how far the instruction is from the kernel's entry
    overflowed: bool  # whether the address lies between the stack's end and `sp`
    first: int  # the first program of the chunk that the hart had taken


@dataclass(frozen=True)
class StrayStore:
    """The kernel finished, but had overwritten a canary."""

    address: int


@dataclass(frozen=True)
class FailedAssert:
    site: ReportSite
    program: tuple[int, int, int]


Failure = Trap | StrayStore | FailedAssert


@dataclass(frozen=True)
class Execution:
    """A job, one form of its code, and where they go in the machine's memory."""

    job: Job
    code: Code
    layout: Layout
    timeout: float

    def fitted_to(self, connection: Connection) -> "Execution":
        """Return this execution, laid out again if the machine's MMU has less than the board's file says."""
        if self.layout.paging_levels <= connection.paging_levels:
            return self
        board = replace(self.layout.board, paging=connection.paging_levels >= SV39, sv48=False)
        layout = self.job.lay_out(board, self.code)
        if not connection.serves(layout.end - board.ram_start):
            raise ToolError(f"{board.name} lacks the RAM for this launch. Set `paging` or `sv48` in its file to false.")
        if board.paging:
            notify_once(f"{board.name} has no Sv48, so a pointer that becomes a number is not the host's address.")
        else:
            notify_once(f"{board.name} has no Sv39, so only canaries and the ends of its RAM guard the buffers.")
        return replace(self, layout=layout)

    def run(self, connection: Connection, programs: int, quiet: bool = False) -> Finished | Failure:
        """Load the launch's memory afresh, and run this many of the grid's first programs."""
        layout, image = self.layout, self.layout.image()
        self._load_code(connection)
        for part in layout.loaded_parts():
            connection.write(layout.image_start + part.start, image[part].data)
        self._warm_caches(connection)
        harts = [self._hart(memory) for memory in layout.harts]
        team = Team(harts, layout.slots_address, layout.grid_address, programs, self.job.chunk_size(len(harts)))
        if failure := self._run_to_end(connection, team, quiet):
            return failure
        for part in layout.writable_parts():
            connection.read(layout.image_start + part.start, image[part].data)
        if (address := layout.stray_store(image)) is not None:
            return StrayStore(address)
        instructions, executed = tuple(hart.instructions for hart in harts), None
        if COUNTERS in self.code.symbols:
            instructions, executed = self._counted(connection)
        misses = self._misses(connection) if SITES in self.code.symbols else None
        self._keep_caches(connection)
        return Finished(layout.contents(image), instructions, max(hart.cycles for hart in harts), executed, misses)

    def _load_code(self, connection: Connection) -> None:
        """Send the code, unless it is there and nothing can have changed it. QEMU then keeps its translation too."""
        layout = self.layout
        is_protected = layout.board.paging and not layout.code.rights & WRITE
        if is_protected and connection.loaded == (self.code, layout.code):
            return
        for span in dict.fromkeys(memory.code for memory in layout.harts):
            data = self.code.at(span.virtual)
            if layout.board.linux:
                data[:STUB_BYTES] = LINUX_STUBS
            connection.write(span.physical, memoryview(data))
        connection.loaded = self.code, layout.code

    def _warm_caches(self, connection: Connection) -> None:
        """Give the simulated caches what the model's last launch left in them."""
        if self.job.in_model and self.layout.keeps_caches:
            for hart, lines in self.job.in_model.cache_lines.items():
                address = self.layout.harts[hart].code.physical + self.code.symbols[CACHE_LINES]
                connection.write(address, lines.view(np.uint8).data)

    def _keep_caches(self, connection: Connection) -> None:
        if self.job.in_model and self.layout.keeps_caches:
            lines = self._words_of_each_hart(connection, CACHE_LINES, self.job.binary.probing.line_words)
            self.job.in_model.cache_lines.update(enumerate(lines))
        elif self.job.in_model and CACHE_LINES in self.code.symbols:
            notify_once(f"{self.layout.board.name} has no Sv48, so the modelled caches start empty for each launch.")

    def _hart(self, memory: HartMemory) -> Hart:
        entry = memory.code.virtual + self.code.symbols[self.job.binary.symbol]
        return Hart(
            entry, memory.code.virtual + FINISH, memory.stack_top, memory.scratch_address, satp=self.layout.satp
        )

    def _counted(self, connection: Connection) -> tuple[tuple[int, ...], tuple[Executed, ...]]:
        """Read the code's counters. Return how many instructions each hart ran, and the profile of all together."""
        counting = self.job.binary.counting
        counters = self._words_of_each_hart(connection, COUNTERS, counting.counters)
        executed = [counting.read(each.tolist()) for each in counters]
        together = counting.read(np.sum(counters, axis=0).tolist()) if len(counters) > 1 else executed[0]
        return tuple(sum(line.count for line in lines) for lines in executed), together

    def _misses(self, connection: Connection) -> tuple[Misses, ...]:
        """Read what the code's probes found, summed over the harts."""
        probing = self.job.binary.probing
        if not probing.words:
            return ()
        return probing.read(np.sum(self._words_of_each_hart(connection, SITES, probing.words), axis=0).tolist())

    def _words_of_each_hart(self, connection: Connection, symbol: str, count: int) -> list[Array]:
        """Read an array of 64-bit words from each hart's copy of the code."""
        addresses = [memory.code.physical + self.code.symbols[symbol] for memory in self.layout.harts]
        return [_read(connection, address, 8 * count).view(np.uint64) for address in addresses]

    def _run_to_end(self, connection: Connection, team: Team, quiet: bool) -> Failure | None:
        """Run the team, and serve its prints, until every program has ended or one has failed."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                connection.run(team, deadline - time.monotonic())
            except TimeoutError:
                what = f"{self.job.kernel.name} did not finish in {self.timeout:g} s"
                advice = "Does each of its loops end? If it is only slow, raise `timeout`."
                if self.job.program.may_wait and team.programs > len(team.harts):
                    advice += f" If programs wait for later ones, they need more `harts` than {len(team.harts)}."
                raise KernelTimeout(self.job.kernel.loc.explain(what, advice)) from None
            if not (trapped := team.trapped):
                return None
            for hart in trapped:
                report_stub = hart.finish - FINISH + REPORT
                if hart.cause != USER_ECALL or hart.x[PC] != report_stub:
                    stack_bottom = hart.stack_top - self.layout.board.stack_bytes
                    overflowed = hart.x[SP] <= hart.value < stack_bottom
                    return Trap(hart.cause, hart.value, hart.x[PC] - hart.entry, overflowed, hart.first)
                if failed := self._report(connection, hart, quiet):
                    return failed
                hart.x[PC], hart.state = hart.x[RA], PAUSED  # return from the call

    def _report(self, connection: Connection, hart: Hart, quiet: bool) -> FailedAssert | None:
        """Serve a call of `tritonrv_report`: print the values, or return the assert that failed.

        The call's arguments are the number of the print or assert, the program's three ids, and the values' address.
        """
        number, x, y, z = (register % 2**32 for register in hart.x[A0 : A0 + 4])
        sites = self.job.binary.compiled.sites
        if number >= len(sites):
            raise ToolError(f"{self.job.kernel.name} reported from print or assert number {number}, which it lacks")
        site = sites[number]
        if site.kind == "assert":
            return FailedAssert(site, (x, y, z))
        size = sum(value_sizes(site))
        address = self.layout.physical(hart.x[A0 + 4], size) if size else self.layout.code.physical
        if address is None:
            raise ToolError(site.loc.explain(f"the values that {self.job.kernel.name} printed are not in its memory"))
        if not quiet:
            sys.stdout.writelines(printed_lines(site, (x, y, z), _read(connection, address, size)))
        return None


def _read(connection: Connection, address: int, size: int) -> Array:
    data = np.zeros(size, np.uint8)
    connection.read(address, data.data)
    return data
