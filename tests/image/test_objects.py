"""Reading what the compiler writes: objects and assembly."""

import io

import pytest
from elftools.elf.elffile import ELFFile

import tritonrv
from tritonrv.errors import Location
from tritonrv.image.harness import c_string
from tritonrv.image.listing import read_listing, stack_bytes
from tritonrv.image.loader import load_object
from tritonrv.image.tools import find_tools

EVERY_RELOCATION = """
    .globl back, ahead
back:
    lla a0, table + 2044
    ld a1, table + 8
    sd a1, table + 3000, a2
    call ahead
    .reloc ., R_RISCV_BRANCH, back
    .4byte 0x00b50063
    .reloc ., R_RISCV_JAL, ahead
    .4byte 0x6f
    .reloc ., R_RISCV_RVC_BRANCH, back
    .2byte 0xc101
    .reloc ., R_RISCV_RVC_JUMP, ahead
    .2byte 0xa001
    .zero 1362
ahead:
    ret
    .section .rodata
    .p2align 3
table:
    .quad ahead
    .word back, ahead - table, ahead - .
"""


def test_loading_gives_what_the_linker_does():
    tools, address = find_tools(), 0x7000_0000
    object_file = tools.assemble(EVERY_RELOCATION, "rv64gc")
    code = load_object(object_file)
    start = code.symbols["back"]
    linked = tools.link(f"SECTIONS {{ .text {address + start} : {{ *(.text) *(.rodata) }} =0 }}", [object_file])
    expected = ELFFile(io.BytesIO(linked)).get_section_by_name(".text").data()
    assert {kind for kind, _, _ in code.relocations} >= {1, 2, 16, 17, 19, 23, 24, 25, 35, 39, 44, 45}
    assert code.at(address)[start : start + len(expected)] == expected


def test_a_library_call_is_named():
    with pytest.raises(tritonrv.ToolError, match="call `memcpy`"):
        load_object(find_tools().assemble("call memcpy", "rv64gc"))


def test_instructions_get_their_source_lines():
    text = 'f: # @f\n\t.file 1 "/my dir" "\\346\\240\\270.py"\n\t.loc 1 7 5\n\tvle8.v v8, (a0) # x\n\t.loc 1 0 0\n\tret'
    load, ret = read_listing(text)
    assert (load.index, load.mnemonic, load.operands) == (3, "vle8.v", ("v8", "(a0)"))
    assert (load.loc, ret.loc) == (Location("/my dir/核.py", 7, 5), None)


def test_stack_bytes_count_vector_spills():
    prologue = "addi sp, sp, -48\nsd s0, 40(sp)\ncsrr a0, vlenb\nsh1add a0, a0, a0\nslli a0, a0, 3\nsub sp, sp, a0\n"
    epilogue = "csrr a0, vlenb\nli a1, 24\nmul a0, a0, a1\nadd sp, sp, a0\naddi sp, sp, 48\nret"
    assert stack_bytes(read_listing(prologue + epilogue), 1024) == 48 + 24 * 128


def test_any_text_survives_as_a_c_string():
    text = '核 "\\ %s ??/ */\n\x01' + "1"
    code = load_object(find_tools().compile_c(f"const char text[] = {c_string(text)};", "rv64gc"))
    assert code.data[code.symbols["text"] :].startswith(text.encode() + b"\0")
