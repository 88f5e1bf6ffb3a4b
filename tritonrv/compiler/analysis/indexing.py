"""Finds the index expression of an integer or a pointer, and the conditions that a mask stands for.

    addptr(x, pid * 1024 + iota)    at (j,)    is    x + 4096 * pid + 4 * j
    pid * 1024 + iota < n           at (j,)    is    n - 1024 * pid - j - 1 >= 0

An expression never wraps, but the kernel's integers do. So a value has two expressions:

- `expr` is its signed value exactly. It looks into an op only if the op can't wrap, by the rule that
  `transforms/overflow/` explains. Comparisons and widening casts need this one.
- `residue` equals the value modulo 2**bits. It looks into every sum and product, since those commute with wrapping.
  That will do for an address, which the machine wraps at 64 bits too.

The analysis never fails. What it can't look into becomes an `Opaque` atom, which is computed as the kernel wrote it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tritonrv.compiler.analysis.expressions import Clamped, Expr, Index, Opaque, variables_of
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX, limit_of
from tritonrv.compiler.analysis.tile_graph import Element, TileGraph, element_of
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.types import I1, I32, PTR, DType
from tritonrv.compiler.recursion import Recursive, solve

# Products of sums grow fast, so a larger expression becomes opaque. No real address comes near these limits.
MAX_TERMS = 24
MAX_DEGREE = 8
MIN_INDEX_BITS = 32  # Narrower integers are data, and are never looked into.


@dataclass(frozen=True)
class Condition:
    """`expr >= 0`. `source` is the element of a mask that says the same. A condition that no mask gave has none."""

    expr: Expr
    source: Element | None = field(compare=False, default=None)


class Indexer(TileGraph):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._loops_by_counter = {loop.counter: loop for loop in kernel.body.find(ops.For)}
        self._exprs: dict[Element, Expr] = {}
        self._residues: dict[Element, Expr] = {}
        self._opaque: dict[Element, Opaque] = {}
        self._clamped: dict[Element, Clamped] = {}
        self._conditions: dict[Element, tuple[Condition, ...]] = {}

    def refresh(self, changed: Op) -> None:
        super().refresh(changed)
        self._loops_by_counter.update((op.counter, op) for op in changed.walk() if isinstance(op, ops.For))
        for cache in (self._exprs, self._residues, self._opaque, self._clamped, self._conditions):
            cache.clear()

    def expr(self, element: Element) -> Expr:
        """The element's value, read as a signed integer."""
        return solve(element, self._find_expr, self._exprs)

    def residue(self, element: Element) -> Expr:
        """An expression that has the element's bits as its low bits."""
        return solve(element, self._find_residue, self._residues)

    def address(self, access: ops.Access, index: Index) -> Expr:
        return self.residue(Element(access.pointer, index))

    def opaque(self, element: Element) -> Opaque:
        """The atom that stands for the element when it is not looked into."""
        if element not in self._opaque:
            value, index = element
            variables = variables_of(index) | self.iterations_around(value)
            self._opaque[element] = Opaque(value, index, *self._bounds(value), variables)
        return self._opaque[element]

    def conditions(self, mask: Element) -> tuple[Condition, ...]:
        """Conditions that all hold exactly where the mask is true. One that always holds is left out."""
        return solve(mask, self._find_conditions, self._conditions)

    def guards(self, op: Op, index: Index) -> tuple[Condition, ...]:
        """The conditions of an access's mask, or of a select. Other ops have none."""
        if isinstance(op, ops.MaskedAccess):
            return self.conditions(element_of(op.mask, index))
        return self.conditions(element_of(op.condition, index)) if isinstance(op, ops.Select) else ()

    def guards_under(self, elements: Iterable[Element], roots: Iterable[tuple[Op, Index]] = ()) -> list[Condition]:
        """The conditions that it would pay to know: those of the masks, and the bounds that selects test."""
        found: dict[Condition, None] = {}
        for op, index in [*roots, *self.lazy_ops(elements, ops.Load, ops.Select)]:
            for condition in self.guards(op, index):
                expr = condition.expr
                if not isinstance(op, ops.Select) or any(expr.coefficient(var) for var in expr.variables):
                    found[condition] = None
        return list(found)

    def looks_into(self, op: Op) -> bool:
        """Whether `expr` or `conditions` reads an op on tiles as arithmetic on mathematical integers."""
        index = self.identity(op.results[0].shape)
        if isinstance(op, ops.ICmp):
            return self._comparison(op, index) is not None and all(map(self._is_small, self.inputs(op, index)))
        if not isinstance(op, (ops.MayWrap, ops.View, ops.SExt, ops.ZExt)) or not self._may_be_exact(op):
            return False
        if op.operands[0].dtype.bits < MIN_INDEX_BITS:
            return False
        return _exactly(op, index, [self.expr(operand) for operand in self.inputs(op, index)]) is not None

    def _find_expr(self, element: Element) -> Recursive[Element, Expr]:
        op, expr = element.value.op, None
        if op and element.value.dtype is not PTR and self._may_be_exact(op):
            operands = yield self.inputs(op, element.at)
            expr = _exactly(op, element.at, operands)
        return expr if expr and _is_manageable(expr) else self.opaque(element).expr

    def _find_residue(self, element: Element) -> Recursive[Element, Expr]:
        op, index, expr = element.value.op, element.at, None
        if isinstance(op, ops.View) and self.is_lazy(op):
            (expr,) = yield [self.source(op, index)]
        elif isinstance(op, ops.AddPtr):
            offset_element = element_of(op.offset, index)
            if op.offset.dtype.bits == PTR.bits:
                (offset,) = yield [offset_element]
            else:  # it will be sign-extended, so its exact value matters
                offset = _sign_extended(self.expr(offset_element), op.offset.dtype)
            (base,) = yield [element_of(op.pointer, index)]
            expr = base + offset * op.size
        elif op and self._is_polynomial(op) and not isinstance(op, (ops.SExt, ops.ZExt)):
            expr = _polynomial(op, (yield self.inputs(op, index)))
        return _wrapped(expr, element.value.dtype) if expr and _is_manageable(expr) else self.expr(element)

    def _find_conditions(self, mask: Element) -> Recursive[Element, tuple[Condition, ...]]:
        op = mask.value.op
        if isinstance(op, (ops.View, ops.And)) and self.is_lazy(op):
            of_operands = yield self.inputs(op, mask.at)
            return tuple(dict.fromkeys(condition for conditions in of_operands for condition in conditions))
        comparison = self._comparison(op, mask.at) if isinstance(op, ops.ICmp) else None
        expr = comparison or self.expr(mask) - 1
        return (Condition(expr, mask),) if expr.bounds[0] < 0 else ()

    def _may_be_exact(self, op: Op) -> bool:
        if isinstance(op, ops.View):
            return self.is_lazy(op)
        return isinstance(op, (ops.Const, ops.Iota)) or (self._is_polynomial(op) and not isinstance(op, ops.Bitcast))

    def _is_polynomial(self, op: Op) -> bool:
        if isinstance(op, ops.Select):
            if op.condition.shape or not self.is_lazy(op):
                return False
        elif not isinstance(op, (ops.MayWrap, ops.SExt, ops.ZExt, ops.Bitcast)):
            return False
        return op.result.dtype.bits >= MIN_INDEX_BITS and not op.operands[0].dtype.is_float

    def _comparison(self, op: ops.ICmp, index: Index) -> Expr | None:
        """An expression that is at least zero just where a comparison of tiles holds, if that is worth having."""
        dtype, sides = op.left.dtype, self.inputs(op, index)
        if not op.result.shape or not op.is_ordering or dtype.bits < MIN_INDEX_BITS or dtype is PTR:
            return None
        if not any(map(self._is_small, sides)):
            return None
        left, right = (self.expr(side) if self._is_small(side) else self._clamp(side) for side in sides)
        is_unsigned, relation = op.predicate.startswith("u"), op.predicate[1:]
        if is_unsigned and min(left.bounds[0], right.bounds[0]) < 0:
            return None
        margin = right - left if relation in ("lt", "le") else left - right
        if relation in ("lt", "gt"):
            margin -= 1
        compares_data = margin.variables and all(isinstance(atom, Opaque) for atom in margin.atoms())
        return None if compares_data else margin

    def _is_small(self, element: Element) -> bool:
        """Whether the difference between this and another small integer is sure to fit a register."""
        magnitude, value = self.expr(element).magnitude, element.value
        while view := value.defined_by(ops.View):
            value = view.source
        is_marked = isinstance(value.op, ops.MayWrap) and value.op.no_wrap
        return value.dtype.bits < 64 or is_marked or magnitude <= LARGEST_I64_INDEX

    def _clamp(self, element: Element) -> Expr:
        """An i64 such as `sys.maxsize`, brought within 2**61. It still compares the same with any small integer."""
        limit = 2 * LARGEST_I64_INDEX
        if (number := self.expr(element).constant) is not None:
            return Expr.of(max(-limit, min(number, limit)))
        if element not in self._clamped:
            atom = self.opaque(element)
            low = max(min(atom.low, 0), -limit)
            self._clamped[element] = Clamped(*element, low, limit, atom.variables)
        return self._clamped[element].expr

    def _bounds(self, value: Value) -> tuple[int, int]:
        """The least and the greatest that an opaque value can be."""
        if value.dtype is I1:
            return 0, 1
        least, greatest = -(1 << (value.dtype.bits - 1)), (1 << (value.dtype.bits - 1)) - 1
        op = value.op
        loop = None if op else self._loops_by_counter.get(value)
        if isinstance(op, ops.GridSize) or (isinstance(op, ops.Division) and op.non_negative):
            return 0, limit_of(I32)
        if loop and loop.non_negative:
            return 0, limit_of(I32)
        if loop:
            low = least if loop.start.constant is None else loop.start.constant
            high = min(self.expr(Element(loop.stop)).bounds[1], greatest)
            return low, max(low, high)
        if isinstance(op, ops.ZExt):
            return 0, (1 << op.source.dtype.bits) - 1
        if isinstance(op, (ops.And, ops.URem)) and (op.right.constant or 0) > 0:
            return 0, op.right.constant - 1 if isinstance(op, ops.URem) else op.right.constant
        return least, greatest


def fits(expr: Expr, dtype: DType) -> bool:
    """Whether the bounds of its atoms alone show that the expression does not overflow this type."""
    return expr.magnitude <= limit_of(dtype)


def _exactly(op: Op, index: Index, operands: list[Expr]) -> Expr | None:
    """The op's signed result, or None if it may have wrapped."""
    match op:
        case ops.Const():
            return Expr.of(op.constant)
        case ops.Iota():
            return index[0]
        case ops.View():
            return operands[0]
        case ops.SExt():
            return _sign_extended(operands[0], op.source.dtype)
        case ops.ZExt():
            return operands[0] if operands[0].bounds[0] >= 0 else None
    expr = _polynomial(op, operands)
    if expr is None or not isinstance(op, ops.MayWrap):
        return expr
    is_promised = op.no_wrap or (isinstance(op, ops.Trunc) and op.lossless)
    return expr if is_promised or (_is_manageable(expr) and fits(expr, op.result.dtype)) else None


def _polynomial(op: Op, operands: list[Expr]) -> Expr | None:
    """What the op computes on mathematical integers."""
    match op:
        case ops.Add():
            return operands[0] + operands[1]
        case ops.Sub():
            return operands[0] - operands[1]
        case ops.Mul():
            return operands[0] * operands[1]
        case ops.Shl():
            amount = op.right.constant
            return None if amount is None else operands[0] * (1 << (amount % op.result.dtype.bits))
        case ops.Select():
            condition, if_true, if_false = operands
            return if_false + condition * (if_true - if_false)
    return operands[0]  # a trunc or a bitcast


def _sign_extended(expr: Expr, dtype: DType) -> Expr:
    """The expression of an i1 is 0 or 1, but sign extension makes true into -1."""
    return -expr if dtype is I1 else expr


def _wrapped(expr: Expr, dtype: DType) -> Expr:
    """The expression with each coefficient wrapped to the type."""
    if all(dtype.wrap(coefficient) == coefficient for coefficient in expr.terms.values()):
        return expr
    return Expr({monomial: dtype.wrap(coefficient) for monomial, coefficient in expr.terms.items()})


def _is_manageable(expr: Expr) -> bool:
    return len(expr.terms) <= MAX_TERMS and all(len(monomial) <= MAX_DEGREE for monomial in expr.terms)
