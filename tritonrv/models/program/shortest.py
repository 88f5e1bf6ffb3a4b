"""Checks that a program is right where one of its sizes is 1.

torch takes each size for 2 or more while it exports, so it makes `x[-2:]` two rows long, whatever the range of the Dim.
Such a program would read outside `x`. Running it on fake tensors of that size shows whether any shape comes out wrong.
"""

import inspect
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.value_ranges import ValueRanges

from tritonrv.text import notify

_ASSUMED_LEAST = 2


def ranges_that_hold(program: Any) -> dict[Any, Any]:
    """Return the program's ranges, less each size of 1 at which it is wrong."""
    ranges = dict(program.range_constraints)
    inputs = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    lengths = {
        each.node.expr for value in inputs for each in getattr(value, "shape", ()) if isinstance(each, torch.SymInt)
    }
    usual = {symbol: max(ranges[symbol].lower, _ASSUMED_LEAST) for symbol in ranges if symbol.is_Symbol}
    for symbol in usual:
        own = [length for length in lengths if symbol in length.free_symbols and length in ranges]
        may_be_one = any(length.subs(symbol, 1) in ranges[length] for length in own)
        if may_be_one and (wrong := _first_wrong_node(program.graph_module, usual | {symbol: 1})):
            for length in own:
                ranges[length] = ValueRanges(length.subs(symbol, _ASSUMED_LEAST), ranges[length].upper)
            notify(f"torch has exported {wrong.target} for a size of 2 or more, so that Dim now starts at 2")
    return ranges


def _first_wrong_node(module: Any, sizes: dict[Any, Any]) -> Any:
    def number(value: Any) -> Any:
        return int(value.node.expr.subs(sizes)) if isinstance(value, torch.SymInt) else value

    def shapes(values: Any) -> list[list[int]]:
        return [[number(each) for each in value.shape] for value in tree_leaves(values) if torch.is_tensor(value)]

    interpreter = torch.fx.Interpreter(module)
    with FakeTensorMode():
        for node in module.graph.nodes:
            value = node.meta.get("val")
            # A Python function is one of our own layers. It may hold real weights, and is right for any size.
            if (node.op == "placeholder" or inspect.isfunction(node.target)) and torch.is_tensor(value):
                interpreter.env[node] = torch.empty(*shapes(value), dtype=value.dtype)
            elif node.op == "placeholder":
                interpreter.env[node] = number(value)
            elif node.op == "call_function" and value is not None:
                try:
                    interpreter.env[node] = interpreter.run_node(node)
                except (RuntimeError, IndexError, ValueError):  # torch would refuse this size too
                    return node
                if shapes(interpreter.env[node]) != shapes(value):
                    return node
    return None
