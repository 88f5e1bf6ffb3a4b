"""The lines that each kind of load and store fetches. The instructions are written out, so the counts are exact."""

import numpy as np
import pytest

import tritonrv
from tritonrv.image.accesses import read_access
from tritonrv.image.listing import read_listing
from tritonrv.machine.caches import Traffic
from tritonrv.workbench.benchmarking.c_functions import CDevice
from tritonrv.workbench.benchmarking.definitions import Baseline

LINE = 64
FUNCTION = """
void run(char *memory)
{{
    register char *a0 __asm__("a0") = memory;
    __asm__ volatile("{}" : "+r"(a0) : : "a1", "t0", "t1", "t2", "ft0", "memory");
}}
"""


def lanes(count, vtype):
    return f"li t0, {count}; vsetvli zero, t0, {vtype}, ta, ma"


def mask(*words):
    """Sets v0 to these words of 64 bits."""
    slides = [f"li t0, {word}; vslide1down.vx v0, v0, t0" for word in words]
    return "; ".join([lanes(len(words), "e64, m1"), *slides])


def multiples(of):
    """Sets v16 to the lanes' numbers times this."""
    return f"vid.v v16; li t0, {of}; vmul.vx v16, v16, t0"


# What comes first, the access, and how many lines it fetches. a0 is at the start of a line.
VLEN_BYTES = 128
ACCESSES = [
    ("", "lbu t0, 63(a0)", 1),
    ("addi a0, a0, 128", "sh t0, -2(a0)", 1),
    ("", "flw ft0, 2044(a0)", 1),
    ("", "fsd ft0, 8(a0)", 1),
    ("lb t0, 0(a0)", "lw t0, 60(a0)", 0),
    ("lb t0, 0(a0)", "lw t0, 64(a0)", 1),
    ("", "amoadd.w.aqrl t0, t0, (a0)", 1),
    ("", "lr.d t0, (a0); sc.d t1, t0, (a0)", 1),
    (lanes(32, "e32, m1"), "vle32.v v8, (a0)", 2),
    (lanes(32, "e32, m1") + "; addi a0, a0, 4", "vse32.v v8, (a0)", 3),
    (lanes(17, "e32, m8"), "vle32.v v8, (a0)", 2),
    (lanes(128, "e8, m1"), "vle64.v v8, (a0)", 16),
    (lanes(0, "e32, m1"), "vle32.v v8, (a0)", 0),
    (lanes(100, "e8, m1"), "vle8ff.v v8, (a0)", 2),
    (mask(0, 0) + "; " + lanes(128, "e32, m4"), "vle32.v v8, (a0), v0.t", 0),
    (mask(-1, -1) + "; " + lanes(70, "e32, m4"), "vle32.v v8, (a0), v0.t", 5),
    (mask(1 | 3 << 47, 1 << 62) + "; " + lanes(128, "e32, m4"), "vse32.v v8, (a0), v0.t", 4),
    (mask(0, 1 << 62) + "; " + lanes(126, "e32, m4"), "vse32.v v8, (a0), v0.t", 0),
    (lanes(20, "e32, m1") + "; li t1, 200", "vlse32.v v8, (a0), t1", 20),
    (lanes(20, "e32, m1") + "; li t1, 16", "vsse32.v v8, (a0), t1", 5),
    (lanes(10, "e16, m1") + "; addi a0, a0, 2000; li t1, -128", "vlse16.v v8, (a0), t1", 10),
    (lanes(20, "e32, m1"), "vlse32.v v8, (a0), zero", 1),
    (mask(0b10110) + "; " + lanes(20, "e32, m1") + "; li t1, 64", "vlse32.v v8, (a0), t1, v0.t", 3),
    (lanes(32, "e32, m1"), "vlseg3e32.v v8, (a0)", 6),
    (mask(1 << 5) + "; " + lanes(32, "e32, m1"), "vsseg3e32.v v8, (a0), v0.t", 2),
    (lanes(5, "e32, m1") + "; addi a0, a0, 60; li t1, 256", "vlsseg2e32.v v8, (a0), t1", 10),
    (lanes(5, "e32, m1") + "; li t1, 256", "vssseg2e32.v v8, (a0), t1", 5),
    (lanes(8, "e8, m1") + "; " + multiples(32), "vluxei8.v v8, (a0), v16", 4),
    (lanes(40, "e16, m1") + "; " + multiples(1024), "vsoxei16.v v8, (a0), v16", 40),
    (lanes(64, "e32, m2") + "; " + multiples(64) + "; " + lanes(64, "e8, mf2"), "vloxei32.v v8, (a0), v16", 64),
    (lanes(9, "e64, m1") + "; " + multiples(-64) + "; addi a0, a0, 1024", "vluxei64.v v16, (a0), v16", 9),
    (mask(0b1001) + "; " + lanes(9, "e32, m1") + "; " + multiples(64), "vsuxei32.v v8, (a0), v16, v0.t", 2),
    # A segment's size comes from SEW, and not from the indices' width.
    (
        lanes(3, "e16, mf4") + "; " + multiples(256) + "; " + lanes(3, "e64, m1") + "; addi a0, a0, 56",
        "vluxseg2ei16.v v8, (a0), v16",
        6,
    ),
    (lanes(1, "e8, m1"), "vl1r.v v8, (a0)", VLEN_BYTES // LINE),
    (lanes(1, "e8, m1"), "vl4re32.v v8, (a0)", 4 * VLEN_BYTES // LINE),
    (lanes(0, "e8, m1"), "vs8r.v v8, (a0)", 8 * VLEN_BYTES // LINE),
    (lanes(512, "e8, m8"), "vlm.v v8, (a0)", 1),
    (lanes(513, "e8, m8"), "vsm.v v8, (a0)", 2),
    (lanes(0, "e8, m8"), "vlm.v v8, (a0)", 0),
]


@pytest.fixture(scope="module", params=["qemu", "spike"])
def machine(request):
    with CDevice(target="rv64gcv", vlen=8 * VLEN_BYTES, runner=request.param, caches=True) as device:
        yield device


def run(device, folder, assembly):
    """Runs the instructions with a0 at the start of 64 KiB. Returns the launch."""
    source = folder / "run.c"
    source.write_text(FUNCTION.format(assembly))
    return device.call(Baseline(source, "run"), [np.zeros(64 << 10, np.uint8)])


def traffic_of(launch, mnemonic):
    return sum((each.traffic for each in launch.misses if each.mnemonic == mnemonic), Traffic())


@pytest.mark.parametrize(("first", "access", "lines"), ACCESSES, ids=[access for _, access, _ in ACCESSES])
def test_an_access_fetches_its_lines(machine, tmp_path, first, access, lines):
    mnemonic, fetched = access.split()[0], lines * LINE
    by_stores = fetched if mnemonic.startswith(("s", "fs", "vs", "amo", "lr")) else 0
    launch = run(machine, tmp_path, f"{first}; {access}")
    assert traffic_of(launch, mnemonic) == Traffic(fetched, fetched, by_stores, by_stores)


def misses_in(lines, sets, ways):
    """Returns those of the lines that an LRU cache must fetch."""
    held, missed = [[] for _ in range(sets)], []
    for line in lines:
        others = [each for each in held[line % sets] if each != line]
        if len(others) == len(held[line % sets]):
            missed.append(line)
        held[line % sets] = [line, *others][:ways]
    return missed


@pytest.mark.parametrize("runner", ["qemu", "spike"])
@pytest.mark.parametrize(("line", "l1", "l2"), [(64, (8, 3), (16, 8)), (32, (64, 1), (32, 5)), (128, (1, 8), (4, 16))])
def test_the_least_recently_used_line_goes(tmp_path, runner, line, l1, l2):
    """`l1` and `l2` are sets and ways. The offsets come from a generator in registers, so nothing else is loaded."""
    target = tmp_path / "core.toml"
    target.write_text(
        f'version = 1\nextensions = ["v"]\nvlen = 128\n[caches]\nline_bytes = {line}\n'
        f"l1 = {{ size = {l1[0] * l1[1] * line}, ways = {l1[1]} }}\n"
        f"l2 = {{ size = {l2[0] * l2[1] * line}, ways = {l2[1]} }}\n"
    )
    loop = """li t0, 1; li a1, 3000
        1: li t1, 1103515245; mul t0, t0, t1; addi t0, t0, 1; slli t1, t0, 32; srli t1, t1, 50
        add t1, t1, a0; lb t2, 0(t1); addi a1, a1, -1; bnez a1, 1b"""
    state, lines = 1, []
    for _ in range(3000):
        state = (state * 1103515245 + 1) % 2**32
        lines.append((state >> 18) // line)
    into_l1 = misses_in(lines, *l1)
    into_l2 = misses_in(into_l1, *l2)
    assert len(set(lines)) < len(into_l2) < len(into_l1) < len(lines)
    with CDevice(target=target, runner=runner, caches=True) as device:
        launch = run(device, tmp_path, loop.replace("\n", ";"))
    assert traffic_of(launch, "lb") == Traffic(line * len(into_l1), line * len(into_l2))


def test_an_unknown_access_is_refused():
    (instruction,) = read_listing("th.lwd a1, a2, (a0), 0, 3")
    with pytest.raises(tritonrv.Error, match=r"doesn't know what `th\.lwd` accesses"):
        read_access(instruction)


@pytest.mark.parametrize("line", ["addi a0, a0, %pcrel_lo(.Lpcrel_hi0)", "jalr 8(a0)", "prefetch.r 0(a0)", "ret"])
def test_what_only_looks_like_an_access(line):
    assert read_access(read_listing(line)[0]) is None
