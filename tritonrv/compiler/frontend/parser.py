"""A parser for MLIR's generic form, in which every op has the same grammar:

%r:2 = "name"(%a, %b)[^successors] <{properties}> ({regions}) {attributes} : (types) -> (types) loc(...)

The parser works by recursive descent. The first methods of `_Parser` handle tokens, and each of the others reads one
part of the grammar. Start at `operation`, which follows the line above from left to right.
"""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

from tritonrv.compiler.frontend.locations import called_from, position
from tritonrv.compiler.frontend.syntax import Argument, BasicBlock, Operation, Region, unquote
from tritonrv.errors import CompileError, Location

T = TypeVar("T")

_TOKEN = re.compile(
    r"""
    //[^\n]*                    # a comment, which leaves the group empty
    | ( "(?:[^"\\\n]|\\.)*"     # a string
      | ->
      | [%^#@!]?[\w.$#+-]+      # a word or a number; a sigil marks a value, label, alias, symbol or dialect type
      | \S                      # any other character
    )""",
    re.VERBOSE,
)
_CLOSERS = {"(": ")", "<": ">", "[": "]", "{": "}"}
_END = ""  # the token after the last one
_MAX_DIGITS = 9  # in a count of results, a line or a column


class _NamedLocation(NamedTuple):
    """What a `loc(...)` says. Either part may be missing."""

    name: str = ""  # of a variable in the Python source
    position: Location | None = None


def parse(text: str) -> Operation:
    """Parses a text that holds one top-level op."""
    return _Parser(text).file()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = [*filter(None, _TOKEN.findall(text)), _END]
        self.at = 0
        # An alias such as `#loc3 = loc(...)` may be defined after its use, so find every definition first.
        self.alias_starts = {
            token: index + 2  # the token after the `=`
            for index, (token, following) in enumerate(itertools.pairwise(self.tokens))
            if following == "=" and token.startswith("#")
        }
        self.aliases: dict[str, _NamedLocation] = {}

    # Tokens

    def fail(self, expected: str) -> NoReturn:
        # Tokens don't record where they stand, so the text is scanned again.
        offsets = (match.start() for match in _TOKEN.finditer(self.text) if match[1])
        offset = next(itertools.islice(offsets, self.at, None), len(self.text))
        line = self.text.count("\n", 0, offset) + 1
        found = repr(self.peek()[:40]) if self.peek() else "the end of the text"
        raise CompileError(f"line {line} of the TTIR is not in MLIR's generic form: expected {expected}, found {found}")

    def peek(self) -> str:
        return self.tokens[self.at]

    def accept(self, token: str) -> bool:
        """Consumes the next token if it is this one, and returns whether it was."""
        found = self.tokens[self.at] == token
        if found:
            self.at += 1
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(repr(token))

    def take(self, what: str, prefix: str = "") -> str:
        """Consumes the next token, which must start with `prefix`. `what` describes it for the error message."""
        token = self.peek()
        if token == _END or not token.startswith(prefix):
            self.fail(what)
        self.at += 1
        return token

    def number(self) -> int:
        if not (self.peek().isdecimal() and len(self.peek()) <= _MAX_DIGITS):
            self.fail("a number")
        return int(self.take("a number"))

    def listed(self, opener: str, item: Callable[[], T]) -> list[T]:
        """Reads a list of items that stand between brackets and are separated by commas."""
        self.expect(opener)
        items: list[T] = []
        while not self.accept(_CLOSERS[opener]):
            if items:
                self.expect(",")
            items.append(item())
        return items

    def balanced(self) -> str:
        """Reads one token, or everything from an opening bracket to its closing one, and returns the text."""
        start, closers = self.at, []
        while True:
            token = self.take("a type or an attribute")
            if token in _CLOSERS:
                closers.append(_CLOSERS[token])
            elif closers and token == closers[-1]:
                closers.pop()
            if not closers:
                return "".join(self.tokens[start : self.at])

    # Grammar

    def file(self) -> Operation:
        self.skip_aliases()
        module = self.operation()
        self.skip_aliases()
        if self.peek() != _END:
            self.fail("the end of the text")
        return module

    def skip_aliases(self) -> None:
        while self.peek().startswith("#"):
            self.take("an alias")
            self.expect("=")
            self.location()

    def operation(self) -> Operation:
        group, count = "", 0
        if self.peek().startswith("%"):
            group = self.take("a value")
            count = self.number() if self.accept(":") else 1
            self.expect("=")
        name = unquote(self.take("an op's name in quotes", '"'))
        operands = self.listed("(", lambda: self.take("a value", "%"))
        successors = self.listed("[", lambda: self.take("a label", "^")) if self.peek() == "[" else []
        attributes: dict[str, str] = {}
        if self.accept("<"):
            attributes.update(self.listed("{", self.attribute))
            self.expect(">")
        regions = self.listed("(", self.region) if self.peek() == "(" else []
        if self.peek() == "{":
            attributes.update(self.listed("{", self.attribute))
        self.expect(":")
        operand_types = self.listed("(", self.type)
        self.expect("->")
        types = self.listed("(", self.type) if self.peek() == "(" else [self.type()]
        if (len(operand_types), len(types)) != (len(operands), count):
            self.fail(f"a type for each operand and result of {name}")
        results = [group] if count == 1 else [f"{group}#{index}" for index in range(count)]
        loc = self.location().position if self.peek() == "loc" else None
        return Operation(name, results, operands, successors, attributes, regions, operand_types, types, loc)

    def attribute(self) -> tuple[str, str]:
        key, parts = self.take("an attribute"), []
        if self.accept("="):
            while self.peek() not in (",", "}"):
                parts.append(self.balanced())
        return key, "".join(parts)

    def type(self) -> str:
        return self.take("a type") + (self.balanced() if self.peek() == "<" else "")

    def region(self) -> Region:
        self.expect("{")
        blocks: Region = []
        while not self.accept("}"):
            if self.peek().startswith("^"):
                label = self.take("a label")
                blocks.append(BasicBlock(label, self.listed("(", self.argument) if self.peek() == "(" else []))
                self.expect(":")
                continue
            if not blocks:
                blocks.append(BasicBlock("^entry"))
            blocks[-1].operations.append(self.operation())
        return blocks

    def argument(self) -> Argument:
        value = self.take("a value", "%")
        self.expect(":")
        spelling = self.type()
        return Argument(value, spelling, self.location().name if self.peek() == "loc" else "")

    def location(self) -> _NamedLocation:
        self.expect("loc")
        self.expect("(")
        location = self.location_body()
        self.expect(")")
        return location

    def location_body(self) -> _NamedLocation:
        """Reads `#alias`, `unknown`, `callsite(A at B)`, `fused[A, B]`, `"file":line:column` or `"name"(A)`."""
        if self.peek() in self.alias_starts:
            return self.alias(self.take("an alias"))
        if self.accept("unknown"):
            return _NamedLocation()
        if self.accept("callsite"):
            self.expect("(")
            callee = self.location_body()
            self.expect("at")
            call = self.location_body()
            self.expect(")")
            return _NamedLocation(callee.name, called_from(callee.position, call.position))
        if self.accept("fused"):
            if self.peek() == "<":
                self.balanced()
            parts = self.listed("[", self.location_body)
            return next((part for part in parts if part.position), _NamedLocation())
        text = unquote(self.take("a location", '"'))
        if self.accept(":"):
            line = self.number()
            column = max(self.number(), 1) if self.accept(":") else 1
            return _NamedLocation(position=position(text, line, column))
        inner = self.listed("(", self.location_body) if self.peek() == "(" else []
        return _NamedLocation(text, inner[0].position if inner else None)

    def alias(self, name: str) -> _NamedLocation:
        """Looks up an alias. On its first use, the parser jumps to its definition, reads that, and comes back."""
        if name not in self.aliases:
            resume, self.at = self.at, self.alias_starts[name]
            self.aliases[name] = self.location()
            self.at = resume
        return self.aliases[name]
