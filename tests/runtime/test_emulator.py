"""The vendors' dot instructions, written out and emulated, against numpy and the specifications' examples."""

import itertools

import numpy as np
import pytest

from tritonrv import KernelFault
from tritonrv.workbench.benchmarking.c_functions import CDevice
from tritonrv.workbench.benchmarking.definitions import Baseline

# Each case starts with the 32 vector registers from `before`, and leaves them in its row of `after`.
FUNCTION = """
#define REGISTERS(access, at) __asm__ volatile(".irp r, 0,8,16,24\\n" access " v\\\\r, (%0)\\nadd %0, %0, %1\\n.endr" \\
                                              : "+&r"(at) : "r"(8 * bytes) : "memory")
#define CASE(text) from = before; REGISTERS("vl8r.v", from); \\
                   __asm__ volatile(text : : : "t0", "s3"); REGISTERS("vs8r.v", after);
void run(const char *before, char *after, long bytes)
{{
    const char *from;
    {}
}}
"""
SIGNS = {"": (np.int8, np.int8), "u": (np.uint8, np.uint8), "su": (np.int8, np.uint8), "us": (np.uint8, np.int8)}
SCALAR = 0x1234_5678_80FF_7F93  # only its low half counts
TILES = {256: (4, 8), 1024: (8, 16)}  # by VLEN: the side of the tile of sums, and the depth


def run(device, folder, cases, before):
    """Run each case's instructions on the same registers. Return the registers after each, and the launch."""
    source = folder / "cases.c"
    source.write_text(FUNCTION.format("\n".join(f'CASE("{case}")' for case in cases)))
    after = np.zeros((len(cases), *before.shape), np.uint8)
    launch = device.call(Baseline(source, "run"), [before, after, before.shape[1]])
    return after, launch


def random_registers(vlen):
    """Bytes of which half are the extremes of either sign."""
    rng, shape = np.random.default_rng(vlen), (32, vlen // 8)
    extremes = rng.choice([0x7F, 0x80, 0xFF], shape)
    return np.where(rng.random(shape) < 0.5, extremes, rng.integers(0, 256, shape)).astype(np.uint8)


def after_vmadot(before, signs, vd, vs1, vs2, slide=0):
    side, depth = TILES[8 * before.shape[1]]
    a_type, b_type = SIGNS[signs]
    a = before[vs1 : vs1 + 2].view(a_type).reshape(-1, depth)[slide : slide + side]
    b_transposed = before[vs2].view(b_type).reshape(side, depth)
    after = before.copy()
    after[vd : vd + 2].view(np.int32).reshape(side, side)[:] += a.astype(np.int32) @ b_transposed.T
    return after


def sliding(signs, vd, vs1, vs2, slide):
    """A form with a sliding window, for which clang has no mnemonic."""
    signs_field = ["u", "us", "su", ""].index(signs)
    word = 0xE600002B | vs2 << 20 | vs1 << 15 | (slide - 1) << 14 | signs_field << 12 | vd << 7
    return f".word {word:#x}"


@pytest.mark.parametrize("runner", ["qemu", "spike"])
@pytest.mark.parametrize("target", ["x60-ime", "a100-ime"])
def test_vmadot_agrees_with_numpy(tmp_path, target, runner):
    with CDevice(target=target, runner=runner) as device:
        before, cases = random_registers(device.target.vlen), {}
        for vd, signs in zip(range(0, 32, 2), itertools.cycle(SIGNS)):
            vs1, vs2 = (vd + 2 + vd // 16) % 32, (vd + 31) % 32
            text = f"vsetvli t0, zero, e8, m1, ta, ma; smt.vmadot{signs} v{vd}, v{vs1}, v{vs2}"
            cases[text] = after_vmadot(before, signs, vd, vs1, vs2)
        for signs, slide in itertools.product(SIGNS, (1, 2, 3)):
            cases[sliding(signs, 6, 30, 5, slide)] = after_vmadot(before, signs, 6, 30, 5, slide)
        after, _ = run(device, tmp_path, cases, before)
    for (text, expected), got in zip(cases.items(), after, strict=True):
        np.testing.assert_array_equal(got, expected, text)


def test_vmadot_gives_the_results_of_the_specifications_examples(tmp_path):
    before = np.zeros((32, 32), np.uint8)
    before[0:2].reshape(8, 8)[:6] = np.add.outer([0, 1, 2, 4, 5, 6], np.arange(8))
    before[8].reshape(4, 8)[:] = np.add.outer(np.arange(4), np.arange(8))
    before[8, 24] = 11
    product = "vsetvli t0, zero, e8, m1, ta, ma; smt.vmadot v16, v0, v8"
    convolution = "; ".join([product, sliding("", 16, 0, 8, slide=1), sliding("", 16, 0, 8, slide=2)])
    with CDevice(target="x60-ime") as device:
        after, _ = run(device, tmp_path, [product, convolution], before)
    assert after[:, 16:18].view(np.int32).reshape(2, 4, 4).tolist() == [
        [[140, 168, 196, 224], [168, 204, 240, 284], [196, 240, 284, 344], [252, 312, 372, 464]],
        [[504, 612, 720, 852], [616, 756, 896, 1092], [728, 900, 1072, 1332], [840, 1044, 1248, 1572]],
    ]


def after_vmaqa(before, signs, form, vl, is_masked):
    """The registers after an instruction with the operands v8, v16 or SCALAR, and v24."""
    first_type, second_type = SIGNS[signs]
    scalar = np.tile(np.array([SCALAR]).view(np.uint8)[:4], vl)
    first = (scalar if form == "vx" else before[16:].ravel()[: 4 * vl]).view(first_type)
    products = first.astype(np.int32) * before[24:].ravel()[: 4 * vl].view(second_type)
    if is_masked:
        products *= np.unpackbits(before[0], bitorder="little")[: 4 * vl]
    after = before.copy()
    after[8:].ravel().view(np.int32)[:vl] += products.reshape(vl, 4).sum(axis=1, dtype=np.int32)
    return after


@pytest.mark.parametrize(("vlen", "runner"), [(128, "qemu"), (4096, "spike")])
def test_vmaqa_agrees_with_numpy(tmp_path, vlen, runner):
    before, lanes, cases = random_registers(vlen), vlen // 32, {}
    forms = [(signs, form) for signs in SIGNS for form in ("vv", "vx") if (signs, form) != ("us", "vv")]
    lengths = [("mf2", 1), ("m1", lanes), ("m2", 0), ("m4", 2 * lanes + 1), ("m8", 8 * lanes)]
    for (signs, form), (lmul, vl), is_masked in itertools.product(forms, lengths, (False, True)):
        operands = f"v8, {'s3' if form == 'vx' else 'v16'}, v24{', v0.t' * is_masked}"
        text = f"li s3, {SCALAR}; li t0, {vl}; vsetvli zero, t0, e32, {lmul}, tu, mu; th.vmaqa{signs}.{form} {operands}"
        cases[text] = after_vmaqa(before, signs, form, vl, is_masked)
    cases["vsetvli t0, zero, e32, m1, ta, ma; th.vmaqa.vx v8, zero, v24"] = before
    with CDevice(target="c908-dot", vlen=vlen, runner=runner) as device:
        after, _ = run(device, tmp_path, cases, before)
    for (text, expected), got in zip(cases.items(), after, strict=True):
        np.testing.assert_array_equal(got, expected, text)


def test_vmaqa_fills_an_agnostic_tail_and_keeps_vl_and_vtype(tmp_path):
    before = random_registers(128)
    with CDevice(target="c908-dot") as device:
        case = "vsetivli zero, 5, e32, m2, ta, ma; th.vmaqa.vv v8, v16, v24; vid.v v2"
        (after,), _ = run(device, tmp_path, [case], before)
    sums = after_vmaqa(before, "", "vv", 5, is_masked=False)[8:10].view(np.int32).ravel()
    assert after[8:10].view(np.int32).ravel().tolist() == [*sums[:5], -1, -1, -1]
    assert after[2:4].view(np.int32).ravel()[:5].tolist() == [0, 1, 2, 3, 4]


def with_registers(opcode, vd, vs1, vs2):
    """An instruction that the assembler would refuse."""
    return f".word {opcode | vs2 << 20 | vs1 << 15 | vd << 7:#x}"


VMADOT, VMAQA_VV = 0xE200302B, 0x8200600B
ILLEGAL = {
    "x60-ime": [
        ("e8, m2", "smt.vmadot v4, v0, v2"),
        ("e8, mf2", "smt.vmadot v4, v0, v2"),
        ("e8, m1", with_registers(VMADOT, 5, 0, 2)),  # an odd vd
        ("e8, m1", with_registers(VMADOT, 4, 5, 2)),  # overlaps
        ("e8, m1", with_registers(VMADOT, 4, 0, 4)),
        ("e8, m1", with_registers(VMADOT & ~(1 << 29), 4, 0, 2)),  # int4, which is not emulated
        ("e8, m1", sliding("", 4, 0, 2, slide=4)),
        ("e32, m1", with_registers(VMAQA_VV, 4, 0, 2)),  # the other vendor's
    ],
    "c908-dot": [
        ("e8, m1", "th.vmaqa.vv v4, v1, v2"),
        ("e32, m2", "th.vmaqa.vv v4, v1, v2"),  # a misaligned group
        ("e64, mf8", "th.vmaqa.vv v4, v1, v2"),  # vill
        ("e32, m1", with_registers(VMAQA_VV & ~(1 << 25), 0, 1, 2)),  # masked, into v0
        ("e32, m1", with_registers(VMAQA_VV | 3 << 27, 4, 1, 2)),  # th.vmaqaus.vv
    ],
}


@pytest.mark.parametrize("target", ILLEGAL)
def test_what_the_specifications_forbid_is_an_illegal_instruction(tmp_path, target):
    with CDevice(target=target) as device:
        before = random_registers(device.target.vlen)
        for vtype, instruction in ILLEGAL[target]:
            with pytest.raises(KernelFault, match="illegal instruction"):
                run(device, tmp_path, [f"vsetvli t0, zero, {vtype}, ta, ma; {instruction}"], before)


@pytest.mark.parametrize(
    ("target", "runner", "vtype", "instruction"),
    [
        ("x60-ime", "qemu", "e8, m1", "smt.vmadotsu v4, v0, v2"),
        ("a100-ime", "spike", "e8, m1", "smt.vmadot v4, v0, v2"),
        ("c908-dot", "qemu", "e32, m2", "th.vmaqa.vx v4, t0, v2"),
        ("rva23-dot", None, "e32, m2", "vqdotus.vx v4, v2, t0"),
    ],
)
def test_each_instruction_counts_as_one(tmp_path, target, runner, vtype, instruction):
    """The loop's block inherits its vtype, and the hart's counter must agree with the profile's."""
    loop = f"vsetvli t0, zero, {vtype}, ta, ma; li s3, 100; 1: {instruction}; addi s3, s3, -1; bnez s3, 1b"
    outcomes = []
    for caches in (False, True):
        with CDevice(target=target, runner=runner, caches=caches) as device:
            outcomes.append(run(device, tmp_path, [loop], random_registers(device.target.vlen)))
    (plain_registers, plain), (probed_registers, probed) = outcomes
    assert probed.mix[instruction.split()[0], vtype.replace(", ", "")] == 100
    assert plain.instructions == probed.instructions == sum(probed.mix.values())
    assert probed.estimated_cycles > 100
    np.testing.assert_array_equal(probed_registers, plain_registers)
