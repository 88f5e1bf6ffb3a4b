"""Gives a `range` the meaning that it has in Python, where Triton would lose it before our compiler sees the loop.

- Triton's passes take every step to be positive, so they would delete `for i in range(20, 2, step)` as empty. Where the
  step is not a constexpr, we send the step and the start through a function that those passes can't see into. Our
  front end reads that function as the identity.
- Triton's loops compare their bounds as signed. If a bound is unsigned, the loop counts in int64, and its body starts
  by converting the counter back.
"""

import ast
import copy
import functools
from typing import Any

import triton.language as tl

_BOUNDS = ("arg1", "arg2", "step")  # as `tl.range` names them


class Evaluated(ast.expr):
    """A node that stands for a value which the code generator has computed already."""

    value: Any


def with_python_meaning(generator: Any, loop: ast.For) -> ast.For:
    """Return a copy of a `range` loop, with its bounds evaluated and changed if need be. Others stay as they are."""
    call, semantic = loop.iter, generator.semantic
    if not isinstance(call, ast.Call) or any(isinstance(argument, ast.Starred) for argument in call.args):
        return loop
    if generator.visit(call.func) not in (range, tl.range) or not isinstance(loop.target, ast.Name):
        return loop
    nodes = dict(zip(_BOUNDS, call.args, strict=False))
    nodes |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg in _BOUNDS}
    bounds = {name: generator.visit(node) for name, node in nodes.items()}
    result = copy.copy(loop)

    types = [_type_of(semantic, bound) for bound in bounds.values() if tl.core._unwrap_if_constexpr(bound) is not None]
    if all(dtype and dtype.is_int() for dtype in types):  # Triton will refuse any other loop
        if any(dtype.is_int_unsigned() and dtype.int_bitwidth > 1 for dtype in types):
            result.body = [_conversion(loop.target, _counter_type(semantic, types)), *loop.body]
            bounds = {name: _widened(semantic, bound) for name, bound in bounds.items()}
        if isinstance(bounds.get("step"), tl.tensor):
            bounds |= {name: _hidden(semantic, bounds[name]) for name in ("arg1", "step")}

    evaluated = {node: _evaluated(bounds[name], node) for name, node in nodes.items()}
    arguments = [evaluated.get(node, node) for node in call.args]
    keywords = [ast.keyword(keyword.arg, evaluated.get(keyword.value, keyword.value)) for keyword in call.keywords]
    result.iter = ast.copy_location(ast.Call(call.func, arguments, keywords), call)
    return result


def _counter_type(semantic: Any, bound_types: list[Any]) -> Any:
    """Return the type that Triton gives a loop's counter. A bound that is left out counts as an int32."""
    if len(bound_types) < len(_BOUNDS):
        bound_types = [*bound_types, tl.int32]
    return functools.reduce(semantic.integer_promote_impl, bound_types)


def _evaluated(value: Any, original: ast.AST) -> ast.expr:
    node = ast.copy_location(Evaluated(), original)
    node.value = value
    return node


def _type_of(semantic: Any, bound: Any) -> Any:
    is_number = isinstance(tl.core._unwrap_if_constexpr(bound), int | tl.tensor)
    return semantic.to_tensor(bound).dtype if is_number else None


def _widened(semantic: Any, bound: Any) -> Any:
    return semantic.cast(semantic.to_tensor(bound), tl.int64) if _type_of(semantic, bound) else bound


def _conversion(counter: ast.Name, dtype: Any) -> ast.stmt:
    """Build the statement `counter = tl.cast(counter, dtype)`."""
    call = ast.Call(_evaluated(tl.cast, counter), [ast.Name(counter.id, ast.Load()), _evaluated(dtype, counter)], [])
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([counter], call), counter))


def _hidden(semantic: Any, bound: Any) -> Any:
    """Send a bound through an external function, so that Triton's passes know nothing of its value."""
    bound = semantic.to_tensor(bound)
    builder = semantic.builder
    library, path, is_pure = "", "", True
    type_ = bound.type.to_ir(builder)
    handle = builder.create_extern_elementwise(library, path, "identity", [bound.handle], type_, is_pure)
    return tl.tensor(handle, bound.type)
