"""Reads the text that `printer.py` writes. Each line holds one op, a `yield`, or the end of a region."""

import ast
import math
import re
from typing import Any

from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import OPS_BY_NAME, Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import Remark, ReportSite
from tritonrv.compiler.ir.schedule import Reduction, RegisterTile, Schedule
from tritonrv.compiler.ir.types import DTYPES, Lanes, Symbol, Type
from tritonrv.errors import CompileError, Location

_RECORDS = {kind.__name__: kind for kind in (Lanes, Location, Remark, ReportSite, Schedule, RegisterTile, Reduction)}

_OPENS_REGION = r"(?P<opens> (?:\((?P<arguments>[^()]*)\) )?\{)?"
_LANES = re.compile(r"(?P<name>lanes\d+) = (?P<record>.+)")
_HEADER = re.compile(r"kernel (?P<name>[\w.]+)\((?P<parameters>.*)\) \{")
_OP = re.compile(
    r"(?:(?P<results>%[^=]+) = )?(?P<name>\w+)(?: (?P<operands>[^\[({]+?))?(?: \[(?P<attributes>.*)\])?" + _OPENS_REGION
)
_END_OF_REGION = re.compile(r"\}" + _OPENS_REGION)
_DECLARATION = re.compile(r"(?P<name>%[\w.]+): (?P<type>\w+(?:\[[^\]]*\])?)(?:<(?P<lanes>\w+)>)?(?:, |$)")


class _Malformed(Exception):
    """What is wrong with the current line."""


def parse_kernel(text: str, file: str = "<ir>") -> Kernel:
    """Raises `CompileError` at the first line that can't be read. Whether the IR is valid is left to the verifier."""
    parser = _Parser(Location(file, 1))
    for number, line in enumerate(text.split("\n"), start=1):
        parser.loc = Location(file, number)
        if line.strip() and not line.lstrip().startswith(";"):
            try:
                parser.read(line.strip())
            except _Malformed as problem:
                raise CompileError(parser.loc.explain(str(problem))) from None
    if not parser.kernel or parser.open_regions:
        raise CompileError(parser.loc.explain("the text ends before the kernel does"))
    return parser.kernel


class _Parser:
    def __init__(self, loc: Location) -> None:
        self.loc = loc
        self.kernel: Kernel | None = None
        self.open_regions: list[tuple[Op | None, Block]] = []  # each with its owner; the kernel's body has none
        self._values: dict[str, Value] = {}  # by name, and each constant by its text
        self._names: dict[str, Any] = {**DTYPES, "inf": math.inf, "nan": math.nan}

    def read(self, line: str) -> None:
        if not self.kernel:
            self._read_before_body(line)
        elif not self.open_regions:
            raise _Malformed("there is more text after the kernel's end")
        elif end := _END_OF_REGION.fullmatch(line):
            owner, _ = self.open_regions.pop()
            self._continue(owner, end)
        elif line.startswith("yield "):
            self._block.yields = self._use(line.removeprefix("yield "))
        elif match := _OP.fullmatch(line):
            self._read_op(match)
        else:
            raise _Malformed("this is no op, `yield` or end of a region")

    @property
    def _block(self) -> Block:
        return self.open_regions[-1][1]

    def _read_before_body(self, line: str) -> None:
        if lanes := _LANES.fullmatch(line):
            self._names[lanes["name"]] = self._literal(lanes["record"])
        elif header := _HEADER.fullmatch(line):
            parameters = self._declare(header["parameters"])
            for name, parameter in self._values.items():
                parameter.name = name.removeprefix("%")
            self.kernel = Kernel(header["name"], Block(parameters), self.loc)
            self.open_regions.append((None, self.kernel.body))
        else:
            raise _Malformed("a kernel starts with `kernel NAME(PARAMETERS) {`")

    def _read_op(self, match: re.Match[str]) -> None:
        if match["name"] not in OPS_BY_NAME:
            raise _Malformed(f"there is no op `{match['name']}`")
        operands = self._use(match["operands"] or "")
        attributes = self._literal(f"dict({match['attributes'] or ''})")
        op = OPS_BY_NAME[match["name"]](operands, self.loc, **attributes)
        op.results = self._declare(match["results"] or "")
        for result in op.results:
            result.op = op
        self._block.ops.append(op)
        self._continue(op, match)

    def _continue(self, op: Op | None, match: re.Match[str]) -> None:
        """Opens the op's next region if the line ends in one. Otherwise the regions that it still lacks are empty."""
        if op and match["opens"]:
            op.regions.append(Block(self._declare(match["arguments"] or "")))
            self.open_regions.append((op, op.regions[-1]))
        elif op:
            op.regions += [Block() for _ in range(len(op.regions), op.region_count)]

    def _declare(self, text: str) -> list[Value]:
        values, position = [], 0
        while position < len(text):
            declaration = _DECLARATION.match(text, position)
            if not declaration:
                raise _Malformed(f"expected a declaration such as `%x: f32[4]`, not `{text[position:]}`")
            if declaration["name"] in self._values:
                raise _Malformed(f"{declaration['name']} is defined twice")
            type_ = self._type(declaration["type"])
            if declaration["lanes"]:
                type_ = Type(type_.dtype, lanes=self._literal(declaration["lanes"]))
            values.append(self._values.setdefault(declaration["name"], Value(type_)))
            position = declaration.end()
        return values

    def _type(self, text: str) -> Type:
        type_ = self._literal(text)
        return type_ if isinstance(type_, Type) else Type(type_)

    def _use(self, text: str) -> list[Value]:
        words = text.split(", ") if text else []
        for word in words:
            if word not in self._values:
                self._values[word] = self._constant(word)
        return [self._values[word] for word in words]

    def _constant(self, word: str) -> Value:
        """Constants go to the start of the kernel, where `simplify` would put them."""
        dtype, _, number = word.partition(" ")
        if dtype not in DTYPES:
            raise _Malformed(f"{word} is not defined")
        assert self.kernel
        builder = Builder(Block(), self.loc)
        constant = builder.const(self._literal(number), DTYPES[dtype])
        self.kernel.body.ops[:0] = builder.block.ops
        return constant

    def _literal(self, text: str) -> Any:
        try:
            return self._evaluate(ast.parse(text, mode="eval").body)
        except (SyntaxError, TypeError):
            raise _Malformed(f"can't read `{text}`") from None

    def _evaluate(self, node: ast.expr) -> Any:
        """Only literals, known names, types and records are read, so the text can't run any code."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Name(name) if symbol := re.fullmatch(r"n(\d+)(?:_max(\d+))?", name):
                return Symbol(*(int(number) for number in symbol.groups() if number))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand)
            case ast.Tuple(items):
                return tuple(map(self._evaluate, items))
            case ast.Subscript(dtype, lengths):
                shape = self._evaluate(lengths)
                return Type(self._evaluate(dtype), shape if isinstance(shape, tuple) else (shape,))
            case ast.Call(ast.Name(name), [], keywords) if name == "dict" or name in _RECORDS:
                fields = {str(keyword.arg): self._evaluate(keyword.value) for keyword in keywords}
                return fields if name == "dict" else _RECORDS[name](**fields)
        raise _Malformed(f"can't read `{ast.unparse(node)}`")
