"""Checks that a kernel is well-formed tile IR, as `ops.py` describes it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tritonrv.errors import CompileError
from tritonrv.ir import ops
from tritonrv.ir.functions import FUNCTIONS
from tritonrv.ir.interpreter import round_to
from tritonrv.ir.nodes import Block, Kernel, Op, Value
from tritonrv.ir.types import BF16, F16, F32, F64, I1, I32, I64, PTR, DType, Type


class InvalidIR(CompileError):
    """A pass has broken the IR. The fault is tritonrv's, not the kernel's."""


class _Broken(Exception):
    """What is wrong, until the op that it concerns is known."""


def verify(kernel: Kernel) -> None:
    """Raise `InvalidIR` at the first op that breaks a rule."""
    if kernel.body.yields or any(param.shape for param in kernel.params):
        raise InvalidIR(kernel.loc.explain("invalid IR: a kernel takes scalars and yields nothing"))
    _verify_block(kernel.body, set(), set())


def _verify_block(block: Block, visible: set[Value], defined: set[Value]) -> None:
    def define(values: list[Value], owner: Op | None) -> None:
        for value in values:
            _require(value not in defined, "a value is defined twice")
            _require(value.op is owner, "a value names the wrong op as its source")
            _require(value.type.lanes is None and all(n > 0 for n in value.shape), f"{value.type} is no tile type")
            defined.add(value)
            visible.add(value)

    define(block.args, None)
    for op in block.ops:
        try:
            _require(op.name in _RULES, "there is no such op")
            _require(visible.issuperset(op.operands), "an operand is not defined before it")
            _require(len(op.regions) == _REGIONS.get(op.name, 0), "it has the wrong number of regions")
            for region in op.regions:
                _verify_block(region, visible, defined)
            _RULES[op.name](op)
            define(op.results, op)
        except (_Broken, ValueError, IndexError) as problem:  # the last two come from unpacking too few operands
            raise InvalidIR(op.loc.explain(f"invalid IR: `{_signature(op)}`: {problem}")) from None
    _require(visible.issuperset(block.yields), "a region yields a value that it can't see")
    visible.difference_update(block.args, *(op.results for op in block.ops))


def _signature(op: Op) -> str:
    operands, results = (", ".join(str(value.type) for value in values) for values in (op.operands, op.results))
    return f"{op.name}({operands}) -> {results or '()'}"


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise _Broken(problem)


def _attr(op: Op, name: str, allowed: type | Sequence[Any]) -> Any:
    value = op.attrs.get(name)
    fine = isinstance(value, allowed) if isinstance(allowed, type) else value in allowed
    _require(fine, f"its `{name}` can't be {value!r}")
    return value


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _scalars(values: Sequence[Value]) -> list[Type]:
    return [Type(value.dtype) for value in values]


def _gives(op: Op, *types: Type) -> None:
    _require(_types(op.results) == list(types), f"it should give {list(types)}")


def _takes(op: Op, *dtypes: DType) -> None:
    _require(tuple(value.dtype for value in op.operands) == dtypes, f"it should take elements of {list(dtypes)}")


def _region(block: Block, args: list[Type], yields: list[Type]) -> None:
    _require(_types(block.args) == args, f"a region takes {_types(block.args)}, not {args}")
    _require(_types(block.yields) == yields, f"a region yields {_types(block.yields)}, not {yields}")


def _spread(op: Op, like: Value) -> None:
    _require(all(v.shape in ((), like.shape) for v in op.operands), "an operand is no scalar and has another shape")


def _holds(dtype: DType, number: object) -> bool:
    if dtype.is_float:
        return isinstance(number, float) and (
            not math.isfinite(number) or float(round_to(np.array(number), dtype)) == number
        )
    return isinstance(number, int) and dtype.wrap(number) == number


def _arithmetic(op: Op) -> None:
    dtype = op.result.dtype
    _require(dtype.kind == ("int" if op.name in ops.INTEGER_BINARY else "float"), f"it can't work on {dtype}")
    _takes(op, *[dtype] * _ARITY.get(op.name, 2))
    _require(op.result.shape or op.name not in ("frec7", "frsqrt7"), "it works on tiles only")


def _comparison(op: Op) -> None:
    dtype, floats = op.operands[0].dtype, op.name == "fcmp"
    _attr(op, "predicate", ops.FLOAT_PREDICATES if floats else ops.INTEGER_PREDICATES)
    _require(dtype.is_float == floats, f"it can't compare {dtype}")
    _takes(op, dtype, dtype)
    _gives(op, Type(I1, op.result.shape))


def _cast(op: Op) -> None:
    (operand,) = op.operands
    old, new = operand.dtype, op.result.dtype
    kinds = old.kind, new.kind
    allowed = {
        "sext": kinds == ("int", "int") and old.bits < new.bits,
        "zext": kinds == ("int", "int") and old.bits < new.bits,
        "trunc": kinds == ("int", "int") and old.bits > new.bits,
        "sitofp": kinds == ("int", "float"),
        "uitofp": kinds == ("int", "float"),
        "fext": kinds == ("float", "float") and old.bits < new.bits,
        "ftrunc": kinds == ("float", "float") and old.bits >= new.bits and old is not new,
        "fptosi": old.is_float and new in (I32, I64),
        "fptoui": old.is_float and new in (I32, I64),
        "bitcast": old.bits == new.bits and set(kinds) != {"ptr", "float"},
    }
    _require(allowed[op.name], f"it can't turn {old} into {new}")
    if op.name in ("ftrunc", "fptosi", "fptoui"):
        _attr(op, "rounding", ("rne", "rtz", "rod") if op.name == "ftrunc" else ("rtz", "rne", "rdn", "rup"))


def _addptr(op: Op) -> None:
    pointer, offset = op.operands
    _attr(op, "size", int)
    _require(pointer.dtype is op.result.dtype is PTR and offset.dtype.kind == "int", "it adds an integer to a pointer")


def _math(op: Op) -> None:
    function = FUNCTIONS[_attr(op, "function", list(FUNCTIONS))]
    families = {"float": (F16, BF16, F32, F64), "int": (I32, I64), "i1": (I1,), "i32": (I32,), "i64": (I64,)}
    chosen: dict[str, DType] = {}
    for kind, value in zip((*function.operands, function.result), (*op.operands, op.result), strict=True):
        fits = value.dtype in families[kind] and chosen.setdefault(kind, value.dtype) is value.dtype
        _require(fits, f"the function goes from {function.operands} to {function.result}")


def _lookup(op: Op) -> None:
    _takes(op, I32)
    _require(_attr(op, "table", tuple), "its table is empty")


def _map(op: Op) -> None:
    _region(op.regions[0], _scalars(op.operands), _scalars(op.results))
    touches = ops.ATOMICS | {"load", "store"}
    _require(not any(inner.name in touches for inner in op.walk()), "its region touches memory")


def _elementwise(rule: Callable[[Op], None]) -> Callable[[Op], None]:
    def check(op: Op) -> None:
        _require(len({result.shape for result in op.results}) == 1, "its results need one shape")
        _spread(op, op.results[0])
        rule(op)

    return check


def _const(op: Op) -> None:
    _takes(op)
    _require(not op.result.shape, "a constant is a scalar")
    _require(_holds(op.result.dtype, op.attrs.get("value")), f"the type doesn't hold {op.attrs.get('value')!r}")


def _grid(op: Op) -> None:
    _takes(op)
    _attr(op, "axis", range(3))
    _gives(op, Type(I32))


def _view(op: Op) -> None:
    _takes(op, op.result.dtype)
    old, new = op.operands[0].shape, op.result.shape
    if op.name == "broadcast":
        fits = not old or (len(old) == len(new) and all(a in (1, b) for a, b in zip(old, new, strict=True)))
    elif op.name == "reshape":
        fits = math.prod(old) == math.prod(new)
    elif op.name == "permute":
        order = _attr(op, "order", tuple)
        fits = sorted(order) == list(range(len(old))) and new == tuple(old[axis] for axis in order)
    else:
        axis = _attr(op, "axis", range(len(old)))
        last = _attr(op, "start", range(old[axis])) + _attr(op, "step", int) * (new[axis] - 1)
        fits = 0 <= last < old[axis] and _resized(op.operands[0], axis, new[axis]) == op.result.type
    _require(fits, "the shapes don't fit")


def _resized(value: Value, axis: int, *length: int) -> Type:
    """The value's type with another length on `axis`, or without that axis."""
    return Type(value.dtype, (*value.shape[:axis], *length, *value.shape[axis + 1 :]))


def _concat(op: Op) -> None:
    axis = _attr(op, "axis", range(len(op.result.shape)))
    for part in op.operands:
        _gives(op, _resized(part, axis, sum(other.shape[axis] for other in op.operands)))
    _require(op.operands, "it has no parts")


def _gather(op: Op) -> None:
    source, indices = op.operands
    axis = _attr(op, "axis", range(len(source.shape)))
    _require(indices.dtype.kind == "int" and indices.shape == op.result.shape, "the indices don't fit")
    _gives(op, _resized(source, axis, indices.shape[axis]))


def _access(op: Op) -> None:
    pointer = op.operands[0]
    dtype = op.operands[1].dtype if op.name == "store" else op.result.dtype
    rest = {"load": (I1, dtype), "atomic_cas": (dtype, dtype)}.get(op.name, (dtype, I1))
    _takes(op, PTR, *rest)
    _spread(op, pointer)
    _gives(op, *([] if op.name == "store" else [Type(dtype, pointer.shape)]))
    for region in op.regions:
        _region(region, [Type(dtype)] * 2, [Type(dtype)])


def _combining(op: Op) -> None:
    _require(len({tile.shape for tile in op.operands}) == 1, "its tiles need one shape")
    axis = _attr(op, "axis", range(len(op.operands[0].shape)))
    _region(op.regions[0], _scalars(op.operands) * 2, _scalars(op.operands))
    _gives(op, *(tile.type if op.name == "scan" else _resized(tile, axis) for tile in op.operands))


def _dot(op: Op) -> None:
    a, b, c = op.operands
    _require(len(c.shape) in (2, 3), "its rank is neither 2 nor 3")
    *batch, rows, columns = c.shape
    depth = a.shape[-1]
    _require((a.shape, b.shape) == ((*batch, rows, depth), (*batch, depth, columns)), "the shapes don't fit")
    _require(a.dtype.kind == b.dtype.kind == c.dtype.kind != "ptr", "it mixes kinds of element")
    _require(max(a.dtype.bits, b.dtype.bits) <= c.dtype.bits, "an operand is wider than the sum")
    _gives(op, c.type)


def _histogram(op: Op) -> None:
    values, mask = op.operands
    _require(values.dtype.kind == "int" and mask.dtype is I1, "it takes integers and a mask")
    _spread(op, values)
    _gives(op, Type(I32, (op.result.shape[0],)))


def _effect(op: Op) -> None:
    _gives(op)
    if op.name == "print":
        _attr(op, "prefix", str)
        _attr(op, "hex", bool)
        _require(len(op.attrs.get("signed", ())) == len(op.operands), "`signed` needs a bool for each value")
    elif op.name == "assert":
        _takes(op, I1)
        _attr(op, "message", str)
    else:
        _takes(op)


def _for(op: Op) -> None:
    start, stop, step, *inits = op.operands
    _require(start.type == stop.type == step.type == Type(start.dtype), "its bounds need one scalar type")
    _require(start.dtype.kind == "int", "it must count in integers")
    _region(op.regions[0], _types([start, *inits]), _types(inits))
    _gives(op, *_types(inits))


def _while(op: Op) -> None:
    before, after = op.regions
    _region(before, _types(op.operands), [Type(I1), *_types(op.results)])
    _region(after, _types(op.results), _types(op.operands))


def _if(op: Op) -> None:
    _require(_types(op.operands) == [Type(I1)], "its condition must be a scalar i1")
    for region in op.regions:
        _region(region, [], _types(op.results))


_ARITY = {"fma": 3, **dict.fromkeys(("fsqrt", "fneg", "fabs", "frec7", "frsqrt7"), 1)}
_REGIONS = {"while": 2, "if": 2, **dict.fromkeys(("map", "atomic_rmw", "reduce", "scan", "for"), 1)}
_RULES: dict[str, Callable[[Op], None]] = {
    **dict.fromkeys(ops.INTEGER_BINARY | ops.FLOAT_ARITHMETIC, _elementwise(_arithmetic)),
    **dict.fromkeys(ops.COMPARISONS, _elementwise(_comparison)),
    **dict.fromkeys(ops.CASTS, _elementwise(_cast)),
    "select": _elementwise(lambda op: _takes(op, I1, op.result.dtype, op.result.dtype)),
    "addptr": _elementwise(_addptr),
    "lookup": _elementwise(_lookup),
    "math": _elementwise(_math),
    "map": _elementwise(_map),
    "const": _const,
    "iota": lambda op: _gives(op, Type(I32, (op.result.shape[0],))),
    "program_id": _grid,
    "num_programs": _grid,
    **dict.fromkeys(ops.VIEWS, _view),
    "concat": _concat,
    "gather": _gather,
    **dict.fromkeys(ops.ATOMICS | {"load", "store"}, _access),
    "reduce": _combining,
    "scan": _combining,
    "dot": _dot,
    "histogram": _histogram,
    **dict.fromkeys(("print", "assert", "fence"), _effect),
    "for": _for,
    "while": _while,
    "if": _if,
}
