"""Reading the compiler's assembly: its instructions, their source lines, and the stack that they take."""

import operator
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tritonrv.errors import Location

_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_LABEL = re.compile(r'([\w.$]+|"[^"]*"):')
_ESCAPES = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "li": int, "mv": int, "lui": lambda a: a << 12, "mul": operator.mul, "slli": operator.lshift,
    "srli": operator.rshift, "sub": operator.sub, "add": operator.add, "addi": operator.add, "addiw": operator.add,
    "sh1add": lambda a, b: 2 * a + b, "sh2add": lambda a, b: 4 * a + b, "sh3add": lambda a, b: 8 * a + b,
    "bseti": lambda a, bit: a | 1 << bit,
    "andi": lambda a, mask: a + mask + 1 if mask < 0 else a & mask,  # aligning `sp`, at its worst
}  # fmt: skip


@dataclass(frozen=True)
class Instruction:
    index: int  # of its line in the assembly, from 0
    mnemonic: str
    operands: tuple[str, ...]
    loc: Location | None
    labels: tuple[tuple[str, int], ...]  # that stand just before it, each with the index of its line


def read_listing(assembly: str) -> list[Instruction]:
    instructions: list[Instruction] = []
    files: dict[str, str] = {}
    loc, labels = None, list[tuple[str, int]]()
    for index, line in enumerate(assembly.split("\n")):
        line = line.strip()
        if label := _LABEL.match(line):
            labels.append((label[1], index))
        elif named := re.match(r'\.file\s+(\d+)\s+"', line):
            files[named[1]] = os.path.join("", *map(_unescape, _STRING.findall(line)[:2]))
        elif position := re.match(r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)", line):
            known = position[1] in files and int(position[2])
            loc = Location(files[position[1]], int(position[2]), max(int(position[3]), 1)) if known else None
        elif line[:1].isalpha():
            mnemonic, *operands = re.split(r"[\s,]+", line.partition("#")[0].strip())
            instructions.append(Instruction(index, mnemonic, tuple(operands), loc, tuple(labels)))
            labels = []
    return instructions


def _unescape(text: str) -> str:
    def one(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8) & 0xFF]) if escape[1] else _ESCAPES.get(escape[2], escape[2])

    return os.fsdecode(re.sub(rb"\\(?:([0-7]{1,3})|(.))", one, os.fsencode(text)))


def insert_before(assembly: str, additions: Mapping[int, str]) -> str:
    """The assembly with text put before some of its lines, given by index."""
    return "\n".join(additions.get(index, "") + line for index, line in enumerate(assembly.split("\n")))


def stack_bytes(instructions: list[Instruction], vlen: int) -> int:
    """How far `sp` goes down. Vector spills make that a multiple of `vlenb`, so work out what the prologue does."""
    known, lowest = {"zero": 0, "sp": 0}, 0
    for instruction in instructions:
        if not instruction.operands:
            continue
        destination, *sources = instruction.operands
        values = [int(source) if re.fullmatch(r"-?\d+", source) else known.get(source) for source in sources]
        if instruction.mnemonic == "csrr" and sources == ["vlenb"]:
            known[destination] = vlen // 8
        elif instruction.mnemonic in _ARITHMETIC and None not in values:
            known[destination] = _ARITHMETIC[instruction.mnemonic](*values)
            lowest = min(lowest, known["sp"])
        elif destination not in ("zero", "sp") and not re.fullmatch(
            r"s[bhwd]|b(eq|ne|lt|ge|gt|le)[uz]?", instruction.mnemonic
        ):
            known.pop(destination, None)
    return -lowest
