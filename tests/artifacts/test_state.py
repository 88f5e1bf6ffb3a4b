"""`export --whole` of models that keep state between calls."""

import re
import subprocess

import pytest
from adapters.commands import command, write
from runtime.samples import edited

from tritonrv.image.tools import find_tools

pytestmark = pytest.mark.usefixtures("small_heap")

MODEL = """
import torch

class Layer(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("kv", torch.full((4, 8), start))
        self.register_buffer("scale", torch.arange(8.0))

    def forward(self, x, place):
        self.kv.index_copy_(0, place, x * self.scale)
        return self.kv.sum(0, keepdim=True)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([Layer(0.0), Layer(3.0)])
        self.register_buffer("place", torch.tensor([1]))
        self.register_buffer("calls", torch.tensor(5.0))
        self.h = torch.arange(8.0)[None]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x, self.place)
        self.place.add_(1).remainder_(4)
        self.calls += 1
        self.h = self.h * 2 + x
        return self.h + self.calls
"""
CALL = """
with torch.no_grad():
    torch.compile(Net(), backend="tritonrv", fullgraph=True)(torch.ones(1, 8))
"""
STATE = ["layers.0.kv", "layers.1.kv", "place", "calls", "h"]
FIRMWARE = """
static _Alignas(16) float x[8], result[8], kv0[32], kv1[32], calls[1], h[8];
static _Alignas(16) int64_t place[1];
static _Alignas(64) volatile char workspace[SCRIPT_WORKSPACE_BYTES];
static const float expected[5][8] = { EXPECTED };

static int works(void)
{
    script_init_state(kv0, kv1, place, calls, h);
    for (int call = 0; call < 5; call++) {
        for (unsigned long at = 0; at < sizeof workspace; at++)
            workspace[at] = 0x7f;
        for (int at = 0; at < 8; at++)
            x[at] = call - at;
        if (script_run(x, kv0, kv1, place, calls, h, result, (void *)workspace))
            return 0;
        for (int at = 0; at < 8; at++)
            if (result[at] != expected[call][at])
                return 0;
    }
    return 1;
}

static _Alignas(16) char stack[SCRIPT_STACK_BYTES + 256] __attribute__((used));
void finish(void) { *(volatile unsigned *)0x100000 = works() && works() ? 0x5555 : 0x13333; }

__attribute__((naked, section(".text.start"))) void _start(void)
{
    __asm__("li t0, 0x2200; csrs mstatus, t0; lla sp, stack + %0; call finish; 1: j 1b" : : "i"(sizeof stack));
}
"""
BY_HAND = """
import torch, triton, triton.language as tl

@triton.jit
def add(a, b, c):
    at = tl.arange(0, 8)
    tl.store(c + at, tl.load(a + at) + tl.load(b + at))

class Sum(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        out = torch.empty(8)
        add[(1,)](self.total, x, out)
        {}
        return out

x = torch.arange(8.0)
"""
IN_PLACE = BY_HAND.format("add[(1,)](out, x, self.total)")


@pytest.fixture
def export(tmp_path, capsys):
    """Gives the error or else the warnings, and the names of the function's arrays."""

    def export(text, *flags):
        flags = "--target", "rv64gcv", "--vlen", 128, "-o", tmp_path, *flags
        if error := command("export", "--whole", write(tmp_path, text), *flags):
            return error, None
        return capsys.readouterr().err, re.findall(r"\*(\w+), /\*", (tmp_path / "script.h").read_text())

    return export


def as_inputs(names):
    return [word for name in names for word in ("--input", name)]


def test_each_changing_tensor_is_named_and_the_prototype_stays(export):
    warnings, arrays = export(MODEL + CALL)
    assert sorted(re.findall(r"add --input (\S+)", warnings)) == sorted(STATE)
    assert [name for name in arrays if not name.startswith("out_")] == ["in_x"]


def test_state_lasts_from_call_to_call_of_the_c_function(export, tmp_path):
    scope = {}
    exec(MODEL, scope)
    net, torch = scope["Net"](), scope["torch"]
    expected = [net(call - torch.arange(8.0)[None])[0].tolist() for call in range(5)]
    call = CALL.replace("    torch.compile", "    y = torch.compile")
    warnings, arrays = export(MODEL + call, *as_inputs(STATE), "--result", "y")
    assert "--input" not in warnings
    assert arrays == ["in_x", *(f"inout_{name.replace('.', '_')}" for name in STATE), "out_y"]

    tools, source = find_tools(), FIRMWARE.replace("EXPECTED", str(expected)[1:-1].translate(str.maketrans("[]", "{}")))
    main = tools.compile_c(source, "rv64gc", ["-include", str(tmp_path / "script.h")])
    script = "ENTRY(_start) SECTIONS { . = 0x80000000; .text : { *(.text.start) *(.text*) } .rodata : { *(.rodata*) } }"
    (tmp_path / "firmware.elf").write_bytes(tools.link(script, [main, (tmp_path / "libscript.a").read_bytes()]))
    qemu = ["qemu-system-riscv64", "-M", "virt", "-cpu", "rv64,v=true,vlen=128", "-bios", "none", "-nographic"]
    line = [*qemu, "-kernel", tmp_path / "firmware.elf"]
    assert subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).returncode == 0


def test_modules_that_launch_kernels_themselves_are_told_apart(export):
    script = IN_PLACE + "first, second = Sum(), Sum()\ny = second(first(x))"
    assert re.findall(r"add --input (\S+)", export(script)[0]) == ["first.total", "second.total"]
    assert "`total` could be any of first.total, second.total" in export(script, "--input", "total")[0]
    assert "Did you mean `first.total`?" in export(script, "--input", "frist.total")[0]
    warnings, arrays = export(script, "--input", "second_total")
    assert "first.total" in warnings and "second" not in warnings and arrays[:2] == ["in_x", "inout_second_total"]


def test_the_end_of_a_path_is_enough(export):
    script = IN_PLACE + "y = torch.nn.Sequential(torch.nn.Identity(), Sum())(x)"
    assert "add --input 1.total" in export(script)[0]
    assert export(script, "--input", "total") == ("", ["in_x", "inout_total"])


def test_state_that_cannot_be_kept_is_explained(export):
    assert "the host changed `total`" in export(BY_HAND.format("self.total += out") + "Sum()(x)")[0]
    for update, problem in [("out + 1", "the host made"), ("out[:4]", "shape (4,) for shape (8,)")]:
        assert problem in export(BY_HAND.format(f"self.total = {update}") + "Sum()(x)", "--input", "total")[0]


def test_an_argument_that_a_compiled_function_updates_is_named(export):
    script = """
    import torch
    total, x = torch.zeros(8), torch.arange(8.0)
    torch.compile(lambda total, x: total.add_(x) * 2, backend="tritonrv", fullgraph=True)(total, x)
    """
    assert "the model changes `total`" in export(script)[0]
    assert "the model changes" not in export(script, *as_inputs(["x", "total"]))[0]


def test_a_library_too_large_for_the_board(export, tmp_path, capsys):
    board = edited(tmp_path, "board", "xiaohui", "size = 0x1000_0000", "size = 0x20_0000")
    script = IN_PLACE + "add[(1,)](x, torch.ones({}), torch.empty(8))"
    assert export(script.format(8), "--board", board)[0] == ""
    warning = export(script.format(600_000), "--board", board)[0]
    assert re.search(r"libscript.a needs 2,40\d,\d+ bytes, but the board .* has 2,097,152 of RAM", warning)

    reversing = """
    import triton, triton.language as tl

    @triton.jit
    def reverse(x, BLOCK: tl.constexpr):
        tl.store(x + BLOCK - 1 - tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)))
    """
    flags = "--signature", "*fp32, 1048576", "--board", board, "-o", tmp_path
    assert command("export", write(tmp_path, reversing), *flags) is None
    assert re.search(r"has 2,097,152 of RAM.* 4,194,\d+ of scratch", capsys.readouterr().err)
