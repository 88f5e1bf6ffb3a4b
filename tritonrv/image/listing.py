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
_STORE_OR_BRANCH = re.compile(r"s[bhwd]|b(eq|ne|lt|ge|gt|le)[uz]?")  # these only read their first operand
# The instructions with which a prologue computes how far to move `sp`.
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "li": int, "mv": int, "lui": lambda a: a << 12, "mul": operator.mul, "slli": operator.lshift,
    "srli": operator.rshift, "sub": operator.sub, "add": operator.add, "addi": operator.add, "addiw": operator.add,
    "sh1add": lambda a, b: 2 * a + b, "sh2add": lambda a, b: 4 * a + b, "sh3add": lambda a, b: 8 * a + b,
    "bseti": lambda a, bit: a | 1 << bit,
    "andi": lambda a, mask: a + mask + 1 if mask < 0 else a & mask,  # when it aligns `sp`, assume the worst
}  # fmt: skip


@dataclass(frozen=True)
class Instruction:
    index: int  # the number of its line in the assembly, from 0
    mnemonic: str
    operands: tuple[str, ...]
    loc: Location | None
    labels: tuple[tuple[str, int], ...]  # the labels just before it, each with the index of its line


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
            file_number, line_number, column = position[1], int(position[2]), int(position[3])
            is_known = file_number in files and line_number > 0
            loc = Location(files[file_number], line_number, max(column, 1)) if is_known else None
        elif line[:1].isalpha():
            mnemonic, *operands = re.split(r"[\s,]+", line.partition("#")[0].strip())
            instructions.append(Instruction(index, mnemonic, tuple(operands), loc, tuple(labels)))
            labels = []
    return instructions


def _unescape(text: str) -> str:
    def unescape_one(escape: re.Match[bytes]) -> bytes:
        octal, character = escape.groups()
        return bytes([int(octal, 8) & 0xFF]) if octal else _ESCAPES.get(character, character)

    return os.fsdecode(re.sub(rb"\\(?:([0-7]{1,3})|(.))", unescape_one, os.fsencode(text)))


def insert_before(assembly: str, additions: Mapping[int, str]) -> str:
    """Return the assembly with text put before some of its lines, given by index."""
    return "\n".join(additions.get(index, "") + line for index, line in enumerate(assembly.split("\n")))


def stack_bytes(instructions: list[Instruction], vlen: int) -> int:
    """Return how far the code moves `sp` down.

    With vector spills the distance depends on `vlenb`, so this evaluates the prologue's arithmetic. It goes through the
    instructions in order, and tracks the registers whose values are known.
    """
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
        elif destination not in ("zero", "sp") and not _STORE_OR_BRANCH.fullmatch(instruction.mnemonic):
            known.pop(destination, None)
    return -lowest
