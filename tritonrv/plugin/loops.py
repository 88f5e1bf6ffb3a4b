"""Lets a `range` have a step that is negative at run time.

Triton's own passes take every step to be positive, so they would delete `for i in range(20, 2, step)` as empty. Where
the step is not a constexpr, it and the start pass through a function that those passes can't see into. Our front end
reads that function as the identity.
"""

import ast
import copy
from typing import Any

import triton.language as tl


class Evaluated(ast.expr):
    """A node that stands for a value which the code generator has computed already."""

    value: Any


def with_hidden_bounds(generator: Any, loop: ast.For) -> ast.For:
    """The loop, or a copy in which the arguments of `range` are evaluated, and hidden if need be."""
    call = loop.iter
    if not isinstance(call, ast.Call) or any(isinstance(argument, ast.Starred) for argument in call.args):
        return loop
    given = call.args[2:3] or [keyword.value for keyword in call.keywords if keyword.arg == "step"]
    if not given:
        return loop
    values = {node: generator.visit(node) for node in dict.fromkeys([*call.args, *given])}
    if isinstance(values[given[0]], tl.tensor):
        for node in (*call.args[:1], given[0]):
            values[node] = _hidden(generator.semantic, values[node])

    def replaced(node: ast.expr) -> ast.expr:
        if node not in values:
            return node
        evaluated = ast.copy_location(Evaluated(), node)
        evaluated.value = values[node]
        return evaluated

    keywords = [ast.keyword(keyword.arg, replaced(keyword.value)) for keyword in call.keywords]
    result = copy.copy(loop)
    result.iter = ast.copy_location(ast.Call(call.func, [replaced(node) for node in call.args], keywords), call)
    return result


def _hidden(semantic: Any, bound: Any) -> Any:
    bound = semantic.to_tensor(bound)
    if not bound.dtype.is_int():
        return bound  # Triton will refuse it
    builder = semantic.builder
    handle = builder.create_extern_elementwise("", "", "identity", [bound.handle], bound.type.to_ir(builder), True)
    return tl.tensor(handle, bound.type)
