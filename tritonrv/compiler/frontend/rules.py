"""A rule translates one TTIR op. This file holds the type of a rule, and the helpers that several rules use."""

from collections.abc import Callable, Sequence

from tritonrv.compiler.frontend.syntax import Operation
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Value
from tritonrv.compiler.ir.types import Type

# A rule is called as `rule(builder, operation, *operands)`, and returns the op's results.
Rule = Callable[..., Value | Sequence[Value]]


def filled(b: Builder, number: float, type_: Type) -> Value:
    """A scalar or a tile that holds `number` in every element."""
    return b.broadcast(b.const(number, type_.dtype), type_.shape)


def optional_operands(op: Operation, operands: Sequence[Value]) -> list[Value | None]:
    """One entry for each operand that the op could have, with None for those left out."""
    rest = iter(operands)
    sizes = op.integers("operandSegmentSizes")
    if sum(sizes) != len(operands) or not set(sizes) <= {0, 1}:
        raise ValueError("operandSegmentSizes does not count the operands")
    return [next(rest) if size else None for size in sizes]
