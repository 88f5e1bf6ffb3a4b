"""The words in which the verifier's rules are written."""

from collections.abc import Sequence

from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.types import DType, Type


class Broken(Exception):
    """What is wrong, until the op that it concerns is known."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Broken(problem)


def types_of(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def scalar_types_of(values: Sequence[Value]) -> list[Type]:
    return [Type(value.dtype) for value in values]


def require_results(op: Op, *types: Type) -> None:
    if types_of(op.results) != list(types):
        raise Broken(f"it should give {list(types)}")


def require_elements(operands: Sequence[Value], *dtypes: DType) -> None:
    if tuple(value.dtype for value in operands) != dtypes:
        raise Broken(f"it should take elements of {list(dtypes)}")


def require_signature(region: Block, args: list[Type], yields: list[Type]) -> None:
    if types_of(region.args) != args:
        raise Broken(f"a region takes {types_of(region.args)}, not {args}")
    if types_of(region.yields) != yields:
        raise Broken(f"a region yields {types_of(region.yields)}, not {yields}")
