"""The elementwise ops that have no region."""

import operator
from collections.abc import Callable

import numpy as np

from tritonrv.compiler.ir.functions import FUNCTIONS
from tritonrv.compiler.ir.interpreter import floats
from tritonrv.compiler.ir.interpreter.arrays import Array, bits, numpy_type, pointers, signed, without_origin, wrap
from tritonrv.compiler.ir.interpreter.integers import integer_binary
from tritonrv.compiler.ir.nodes import Op
from tritonrv.compiler.ir.ops import FLOAT_ARITHMETIC, INTEGER_BINARY
from tritonrv.compiler.ir.types import PTR
from tritonrv.errors import Error


def _compare(op: Op, a: Array, b: Array) -> Array:
    predicate = op.attrs["predicate"]
    if op.name == "icmp":
        read = bits if predicate[0] == "u" else signed
        a, b = read(a), read(b)
    elif op.operands[0].dtype not in floats.NATIVE:
        a, b = a.astype(np.float32), b.astype(np.float32)
    return np.asarray(getattr(operator, predicate[-2:])(a, b))


def _bitcast(op: Op, x: Array) -> Array:
    dtype = op.result.dtype
    if dtype is op.operands[0].dtype:
        return x
    return pointers(x) if dtype is PTR else without_origin(x).view(numpy_type(dtype))


def _to_integer(op: Op, x: Array) -> Array:
    dtype = op.result.dtype
    integer = np.dtype(f"{'i' if op.name == 'fptosi' else 'u'}{dtype.size}")
    return wrap(floats.to_integers(x, integer, op.attrs["rounding"]), dtype)


def _add_to_pointer(op: Op, pointer: Array, offset: Array) -> Array:
    return pointers(pointer["address"] + signed(offset).astype(np.int64) * op.attrs["size"], pointer["origin"])


def _look_up(op: Op, index: Array) -> Array:
    table, dtype = op.attrs["table"], op.result.dtype
    if ((index < 0) | (index >= len(table))).any():
        raise Error(op.loc.explain(f"a lookup reads outside its table of {len(table)} constants"))
    entries = np.array(table if dtype.is_float else [dtype.wrap(entry) for entry in table])
    return np.asarray(entries.astype(numpy_type(dtype))[index])


def _call_function(op: Op, *operands: Array) -> Array:
    arrays = np.broadcast_arrays(*operands)
    exact = np.asarray(FUNCTIONS[op.attrs["function"]].reference(*(array.ravel() for array in arrays)))
    exact, dtype = exact.reshape(arrays[0].shape), op.result.dtype
    if dtype.is_float:
        return floats.round_to(exact, dtype)
    return floats.to_integers(exact, numpy_type(dtype), "rtz") if exact.dtype.kind == "f" else wrap(exact, dtype)


def _integer(op: Op, a: Array, b: Array) -> Array:
    return integer_binary(op.name, a, b, op.result.dtype)


def _float(op: Op, *operands: Array) -> Array:
    return floats.float_arithmetic(op.name, list(operands), op.result.dtype)


ELEMENTWISE_RULES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(INTEGER_BINARY, _integer),
    **dict.fromkeys(FLOAT_ARITHMETIC, _float),
    "icmp": _compare,
    "fcmp": _compare,
    "select": lambda op, condition, a, b: np.asarray(np.where(condition, a, b)),
    "sext": lambda op, x: wrap(signed(x), op.result.dtype),
    "zext": lambda op, x: wrap(bits(x), op.result.dtype),
    "trunc": lambda op, x: wrap(x, op.result.dtype),
    "sitofp": lambda op, x: floats.from_integers(signed(x), op.result.dtype),
    "uitofp": lambda op, x: floats.from_integers(bits(x), op.result.dtype),
    "fext": lambda op, x: floats.round_to(x, op.result.dtype),
    "ftrunc": lambda op, x: floats.round_to(x, op.result.dtype, op.attrs["rounding"]),
    "fptosi": _to_integer,
    "fptoui": _to_integer,
    "bitcast": _bitcast,
    "addptr": _add_to_pointer,
    "lookup": _look_up,
    "math": _call_function,
}
