"""Running a kernel in the interpreter and on a device, and comparing every element."""

import ctypes
import re
import runpy
import tempfile
import time
import traceback
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import tritonrv
from fuzz.calls import called_like_firmware, programs_in
from fuzz.case import REACH, names_in
from fuzz.guards import guarded
from fuzz.races import Accesses
from tritonrv.compiler.ir.interpreter import AccessFault, AssertionFault, Buffer, Memory, interpret
from tritonrv.compiler.ir.interpreter.arrays import bits
from tritonrv.plugin.activation import activate
from tritonrv.runtime.device import Device
from tritonrv.runtime.program import parse

# QEMU sets every agnostic lane to ones, so code that leans on one goes wrong there.
MACHINES = [
    {"target": "rv64gcv", "vlen": 128, "runner": "qemu"},
    {"target": "c908x", "vlen": 1024, "runner": "qemu"},
    {"target": "rv64gcv", "vlen": 256, "runner": "qemu"},
    {"target": "c908x", "vlen": 512, "runner": "qemu"},
    {"target": "c908x", "vlen": 4096, "runner": "spike"},
    {"target": "rva23", "vlen": 128, "runner": "spike"},
    {"target": str(Path(__file__).with_name("small_caches.toml")), "vlen": 128, "runner": "qemu"},
]
DOT_MACHINES = [
    {"target": "rva23-dot", "vlen": 128, "runner": "spike"},
    {"target": "c908-dot", "runner": "qemu"},
    {"target": "c908x-dot", "runner": "qemu"},
    {"target": "x60-ime", "runner": "qemu"},
    {"target": "a100-ime", "runner": "qemu"},
    {"target": str(Path(__file__).with_name("small_caches_ime.toml")), "runner": "qemu"},
]


def machines_for(family):
    return DOT_MACHINES if family == "bytes" else MACHINES


class Unfit(Exception):
    """The kernel has no single right answer, strays outside its memory or does nothing."""


@dataclass(frozen=True)
class Failure:
    cause: str  # the same for failures that are probably one bug
    details: str
    spans: dict | None = None
    machine: "Machine | None" = None
    harts: int = 1

    def script(self, case):
        title = f"Seed {case.seed}: {self.cause}\n\n{self.details}\n".replace("\\", "/").replace('"', "'")
        return case.script(self.spans, self.machine and self.machine.choices | {"harts": self.harts}, title)


class Probe:
    """Stands in for a device. It interprets the launch, and notes the addresses that it touches."""

    def __init__(self, case):
        self.case = case
        self.accesses = Accesses()  # noted only for a case that asks for several harts
        self.touched = []
        self.changed = False

    def launch(self, request):
        buffers = [
            Buffer(
                x.name, extent.start, np.ctypeslib.as_array((ctypes.c_uint8 * extent.size).from_address(extent.start))
            )
            for x in request.arguments
            if (extent := x.extent)
        ]
        kernel, memory = parse(request.ttir).kernel, WatchedMemory(buffers, self)
        if not self.case.tolerance:
            kernel = guarded(kernel, has_non_finite=any(each.non_finite for each in self.case.memories))
        values, programs = [x.value for x in request.arguments], self.case.ranges and programs_in(self.case.ranges)
        try:
            interpret(kernel, request.grid, values, memory, deadline=time.monotonic() + 20, programs=programs)
        except AssertionFault as fault:
            raise Unfit(fault.message) from None
        except AccessFault:
            raise Unfit("an access is out of reach") from None

    def span(self, array, offsets):
        """The least that must be kept of a memory, so that an access that should not happen leaves it."""
        indices = (np.array(self.touched, np.int64) - array.ctypes.data) // array.itemsize - REACH
        used = indices[(indices >= -REACH) & (indices < REACH)].tolist()
        return (min(*used, *offsets), max(*used, *offsets) + 1) if used else (0, 0)


class WatchedMemory(Memory):
    def __init__(self, buffers, probe):
        super().__init__(buffers)
        self.probe = probe
        self.atomic_site = None  # An atomic is a load and then a store, which have the same site.

    def load(self, lanes, dtype, site, access="load"):
        self.atomic_site = site if access == "atomic" else None
        self._note(lanes, dtype, site, is_write=False)
        return super().load(lanes, dtype, site, access)

    def store(self, lanes, values, dtype, site):
        self._note(lanes, dtype, site, is_write=True)
        self.probe.changed |= (bits(super().load(lanes, dtype, site)) != bits(values)).any()
        super().store(lanes, values, dtype, site)
        if (bits(super().load(lanes, dtype, site)) != bits(values)).any():
            raise Unfit("lanes of a store collide")

    def _note(self, lanes, dtype, site, is_write):
        case, addresses = self.probe.case, lanes["address"]
        if len(lanes):
            self.probe.touched += [addresses.min(), addresses.max()]
        if case.harts > 1 and not (case.atomics_commute and site is self.atomic_site):
            self.probe.accesses.note(site.program, addresses, dtype.size, is_write)


class Machine(Device):
    """A device that stays up from one kernel to the next, and remembers what it was made from."""

    def __init__(self, choices):
        super().__init__(**choices, timeout=20)
        self.choices = choices
        self.with_more_harts = {}

    def with_harts(self, harts):
        if harts > 1 and harts not in self.with_more_harts:
            self.with_more_harts[harts] = Machine(self.choices | {"harts": harts})
        return self.with_more_harts.get(harts, self)

    def close(self):
        for machine in self.with_more_harts.values():
            machine.close()
        super().close()


def judge(case, *machines):
    """A `Failure`, or None if each machine agrees with the interpreter. With none, only the interpreter runs."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.py")
        path.write_text(case.script())
        launch, probe = runpy.run_path(str(path))["launch"], Probe(case)
        try:
            with activate(probe):
                expected = launch()
        except Unfit:
            raise
        except Exception as error:
            return Failure(f"{cause_of(error)}, before the device", last_frames())
        if not probe.changed:
            raise Unfit("memory is left as it was")
        used = names_in("\n".join(case.lines))
        places = [place for name, place in case.pointers.items() if name in used]
        spans = {m: probe.span(array, [at for index, at in places if index == m]) for m, array in expected.items()}
        wanted = {m: expected[m][REACH + start : REACH + stop] for m, (start, stop) in spans.items()}
        harts = 1 if probe.accesses.race() else case.harts
        for machine in machines:
            if fault := fault_on(machine.with_harts(harts), case, partial(launch, spans), wanted):
                return Failure(*fault, spans, machine, harts)
    return None


def fault_on(device, case, launch, wanted):
    """The cause and the details, if the device does not give what is wanted."""
    device.disabled, device.launches = frozenset(case.disabled), []
    try:
        with activate(device), called_like_firmware(case.exported, case.ranges, case.plan_seed):
            results = launch()
    except Exception as error:
        return cause_of(error), last_frames()
    for index, got in results.items():
        if difference := first_difference(got, wanted[index], case.tolerance):
            return "inaccurate sum" if case.tolerance else "wrong value", f"m{index}{difference}"
    return None


def last_frames():
    return traceback.format_exc(-4)[-1500:]


def cause_of(error):
    if isinstance(error, tritonrv.ToolError):  # its second line is the tool's own first
        return re.sub(r"\d+", "N", " ".join(" ".join(str(error).splitlines()[:2]).split()))[:140]
    frames = traceback.extract_tb(error.__traceback__)
    place = [frames[-1], *(frame for frame in frames if frame.filename.startswith(tritonrv.__path__[0]))][-1]
    return f"{type(error).__name__} in {Path(place.filename).stem}.{place.name}"


def first_difference(got, want, tolerance):
    if got.dtype.kind == "b":
        got, want = bits(got), bits(want)
    elif got.dtype.kind not in "iu":  # by value: the sign of a zero sum depends on how it is started
        with np.errstate(invalid="ignore"):
            got, want = got.astype(np.float64), want.astype(np.float64)
    differs = ~np.isclose(got, want, tolerance, 0) if tolerance else (got != want) & ((got == got) | (want == want))
    (wrong,) = np.nonzero(differs)
    if len(wrong):
        return f"[{wrong[0]}] is {got[wrong[0]]}, not {want[wrong[0]]}; {len(wrong)} of {len(got)} elements differ"
    return None
