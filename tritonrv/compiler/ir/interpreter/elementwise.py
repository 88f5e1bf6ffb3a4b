"""What each elementwise op computes. `map` has a region, so it is in `evaluator.py`."""

import operator
from collections.abc import Callable

import numpy as np

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.functions import FUNCTIONS
from tritonrv.compiler.ir.interpreter import floats, integers
from tritonrv.compiler.ir.interpreter.arrays import Array, bits, numpy_type, pointers, signed, without_origin, wrap
from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.types import PTR
from tritonrv.errors import Error


def _compare(op: ops.Comparison, a: Array, b: Array) -> Array:
    """Every predicate ends in the name of one of Python's operators, such as `lt` or `ne`."""
    return np.asarray(getattr(operator, op.predicate[-2:])(a, b))


def _compare_integers(op: ops.ICmp, a: Array, b: Array) -> Array:
    read = bits if op.predicate.startswith("u") else signed
    return _compare(op, read(a), read(b))


def _compare_floats(op: ops.FCmp, a: Array, b: Array) -> Array:
    if op.left.dtype not in floats.NATIVE:
        a, b = a.astype(np.float32), b.astype(np.float32)
    return _compare(op, a, b)


def _bitcast(op: ops.Bitcast, x: Array) -> Array:
    dtype = op.result.dtype
    if dtype is op.source.dtype:
        return x
    return pointers(x) if dtype is PTR else without_origin(x).view(numpy_type(dtype))


def _to_integer(op: ops.FloatToInteger, x: Array) -> Array:
    dtype = op.result.dtype
    kind = "i" if isinstance(op, ops.FPToSI) else "u"
    return wrap(floats.to_integers(x, np.dtype(f"{kind}{dtype.size}"), op.rounding), dtype)


def _add_to_pointer(op: ops.AddPtr, pointer: Array, offset: Array) -> Array:
    return pointers(pointer["address"] + signed(offset).astype(np.int64) * op.size, pointer["origin"])


def _look_up(op: ops.Lookup, index: Array) -> Array:
    dtype = op.result.dtype
    if ((index < 0) | (index >= len(op.table))).any():
        raise Error(op.loc.explain(f"a lookup reads outside its table of {len(op.table)} constants"))
    entries = np.array(op.table if dtype.is_float else [dtype.wrap(int(entry)) for entry in op.table])
    return np.asarray(entries.astype(numpy_type(dtype))[index])


def _call_function(op: ops.Math, *operands: Array) -> Array:
    exact, dtype = FUNCTIONS[op.function].reference(*operands), op.result.dtype
    if dtype.is_float:
        return floats.round_to(exact, dtype)
    return floats.to_integers(exact, numpy_type(dtype), "rtz") if exact.dtype.kind == "f" else wrap(exact, dtype)


# A rule is called as `rule(op, *operands)`, and returns the op's one result.
ELEMENTWISE_RULES: dict[type[Op], Callable[..., Array]] = {
    **integers.INTEGER_RULES,
    **floats.FLOAT_RULES,
    ops.ICmp: _compare_integers,
    ops.FCmp: _compare_floats,
    ops.Select: lambda op, condition, a, b: np.asarray(np.where(condition, a, b)),
    ops.SExt: lambda op, x: wrap(signed(x), op.result.dtype),
    ops.ZExt: lambda op, x: wrap(bits(x), op.result.dtype),
    ops.Trunc: lambda op, x: wrap(x, op.result.dtype),
    ops.SIToFP: lambda op, x: floats.from_integers(signed(x), op.result.dtype),
    ops.UIToFP: lambda op, x: floats.from_integers(bits(x), op.result.dtype),
    ops.FExt: lambda op, x: floats.round_to(x, op.result.dtype),
    ops.FTrunc: lambda op, x: floats.round_to(x, op.result.dtype, op.rounding),
    ops.FPToSI: _to_integer,
    ops.FPToUI: _to_integer,
    ops.Bitcast: _bitcast,
    ops.AddPtr: _add_to_pointer,
    ops.Lookup: _look_up,
    ops.Math: _call_function,
}
