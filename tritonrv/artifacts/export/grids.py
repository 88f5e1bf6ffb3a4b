"""Translating a grid that is written in terms of a kernel's parameters, such as `cdiv(n, BLOCK), 1, 1`, to C."""

import ast
from collections.abc import Mapping

from tritonrv.errors import Error
from tritonrv.machine.files import suggest

# templates/export/wrapper.c.j2 has these functions, which notice an overflow or a division by zero.
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
}
_FUNCTIONS = ("cdiv", "min", "max")
_LONGEST_TEXT = 1000


def grid_in_c(text: str, known: Mapping[str, str]) -> list[str]:
    """Return a C expression for each of the three axes. `known` has the C for each name that the grid may use."""

    def refusal(what: str) -> Error:
        return Error(f"the grid `{text[:_LONGEST_TEXT]}` {what}")

    def translate(node: ast.expr) -> str:
        match node:
            case ast.Constant(int(number)) if number < 2**63:
                return str(int(number))
            case ast.Name(name) if name in known:
                return known[name]
            case ast.Name(name):
                raise refusal(f"uses `{name}`, which is not an integer parameter. {suggest(name, known)}")
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return f"GRID({_OPERATORS[type(operator)]}, {translate(left)}, {translate(right)})"
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [left, right], []) if name in _FUNCTIONS:
                return f"GRID({name}, {translate(left)}, {translate(right)})"
        raise refusal(f"has `{ast.unparse(node)}`, but may only have integers, + - * / // %, {', '.join(_FUNCTIONS)}")

    axes = _parse_axes(text)
    if not 1 <= len(axes) <= 3:
        raise refusal("must be one to three expressions, such as `cdiv(n, 1024), 1, 1`")
    return [*map(translate, axes), "1", "1"][:3]


def _parse_axes(text: str) -> list[ast.expr]:
    """Return the expressions between the commas, or none if the text is too long or is not Python."""
    if len(text) > _LONGEST_TEXT:
        return []
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError):
        return []
    return tree.elts if isinstance(tree, ast.Tuple) else [tree]
