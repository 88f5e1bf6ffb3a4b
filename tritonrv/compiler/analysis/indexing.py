"""Integer and pointer tiles as forms in the loop variables, and masks as conditions on them.

    addptr(x, pid * 1024 + iota)  at (j,)    ->    x + 4096 pid + 4 j
    pid * 1024 + iota < n         at (j,)    ->    n - 1024 pid - j - 1 >= 0

A form never wraps, but the kernel's integers do. So a value has two forms. `form` is its signed value exactly, and
looks into an op only if that can't wrap, by the rule in `overflow/`. `residue` equals the value modulo 2**bits, and
looks into every sum and product, since those commute with wrapping. Comparisons and widening casts need the first.
The second will do for an address, which the machine wraps at 64 bits too.

The analysis never fails: what it can't look into is an `Opaque`, which the code computes as the kernel wrote it.
"""

from dataclasses import dataclass, field

from tritonrv.compiler.analysis.expressions import Clamped, Expr, Index, Opaque, variables_of
from tritonrv.compiler.analysis.ranges.bounds import LARGEST_I64_INDEX, limit_of
from tritonrv.compiler.analysis.ranges.magnitudes import MAY_WRAP
from tritonrv.compiler.analysis.tile_graph import TileGraph, Use
from tritonrv.compiler.ir.nodes import Kernel, Op, Value
from tritonrv.compiler.ir.ops import VIEWS
from tritonrv.compiler.ir.types import I1, PTR, DType, Type

MOST_TERMS, HIGHEST_DEGREE = 24, 8  # products of sums grow fast, and no address comes near these


@dataclass(frozen=True)
class Condition:
    """`form >= 0`. `source` is the i1 element that says the same; a mere loop bound has none."""

    expr: Expr
    source: Use = field(compare=False, default=(Value(Type(I1)), ()))


class Indexer(TileGraph):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._counters = {op.regions[0].args[0]: op for op in kernel.body.walk() if op.name == "for"}
        self.stores = [op for op in kernel.body.walk() if op.name == "store"]
        self._forms: dict[Use, Expr] = {}
        self._residues: dict[Use, Expr] = {}
        self._elements: dict[Use, Opaque] = {}
        self._clamped: dict[Use, Clamped] = {}
        self._conditions: dict[Use, tuple[Condition, ...]] = {}

    def refresh(self, changed: Op) -> None:
        super().refresh(changed)
        self._counters.update((op.regions[0].args[0], op) for op in changed.walk() if op.name == "for")
        for cache in (self._forms, self._residues, self._elements, self._clamped, self._conditions):
            cache.clear()

    def form(self, value: Value, index: Index) -> Expr:
        """The value itself, read as a signed integer."""
        if (value, index) not in self._forms:
            form = self._expand_exactly(value.op, index) if value.op and value.dtype is not PTR else None
            self._forms[value, index] = form if form and _is_manageable(form) else self.element(value, index).expr
        return self._forms[value, index]

    def residue(self, value: Value, index: Index) -> Expr:
        """A form that has the value's bits as its low bits."""
        if (value, index) not in self._residues:
            form = self._expand_modulo(value.op, index) if value.op else None
            is_usable = form and _is_manageable(form)
            self._residues[value, index] = (
                _reduced(form, value.dtype) if form and is_usable else self.form(value, index)
            )
        return self._residues[value, index]

    def is_exact(self, op: Op) -> bool:
        """Whether the analysis reads an op on tiles as one on unbounded integers, of 32 bits or more."""
        index = self.identity(op.results[0].shape)
        if op.name == "icmp":
            return self._comparison(op.result, index) is not None and all(map(self._is_small, self.inputs(op, index)))
        if op.name not in {*MAY_WRAP, *VIEWS, "sext", "zext"} or op.operands[0].dtype.bits < 32:
            return False
        return self._expand_exactly(op, index) is not None

    def element(self, value: Value, index: Index) -> Opaque:
        if (value, index) not in self._elements:
            variables = variables_of(index) | self.within.get(value, frozenset())
            self._elements[value, index] = Opaque(value, index, *self._bounds(value, index), variables)
        return self._elements[value, index]

    def conditions(self, mask: Value, index: Index) -> tuple[Condition, ...]:
        """Conditions that all hold exactly where the mask is true."""
        if (mask, index) not in self._conditions:
            if mask.op and (mask.op.name in VIEWS or mask.op.name == "and") and self.is_lazy(mask.op):
                found = [each for use in self.inputs(mask.op, index) for each in self.conditions(*use)]
            else:
                form = self._comparison(mask, index) or self.form(mask, index) - 1
                found = [Condition(form, (mask, index))] if form.bounds[0] < 0 else []
            self._conditions[mask, index] = tuple(dict.fromkeys(found))
        return self._conditions[mask, index]

    def address(self, access: Op, index: Index) -> Expr:
        return self.residue(access.operands[0], index)

    def guards(self, access: Op, index: Index) -> tuple[Condition, ...]:
        """The conditions of a load's, a store's or an atomic's mask, or of a select."""
        position = {"load": 1, "store": 2, "atomic_rmw": 2, "select": 0}.get(access.name)
        return () if position is None else self.conditions(*self.inputs(access, index)[position])

    def _comparison(self, mask: Value, index: Index) -> Expr | None:
        op = mask.made_by("icmp")
        if not op or not mask.shape or op.operands[0].dtype.bits < 32 or op.attrs["predicate"] in ("eq", "ne"):
            return None
        sign, relation, sides = op.attrs["predicate"][0], op.attrs["predicate"][1:], self.inputs(op, index)
        if op.operands[0].dtype is PTR or not any(map(self._is_small, sides)):
            return None
        left, right = (self.form(*use) if self._is_small(use) else self._clamp(use) for use in sides)
        if sign == "u" and min(left.bounds[0], right.bounds[0]) < 0:
            return None
        form = (right - left if relation[0] == "l" else left - right) - int(relation[1] == "t")
        is_data = all(isinstance(atom, Opaque) for atom in form.atoms()) and form.variables
        return None if is_data else form

    def _is_small(self, use: Use) -> bool:
        """Whether the difference between this and another small integer is sure to fit a register."""
        value, (low, high) = use[0], self.form(*use).bounds
        while view := value.made_by(*VIEWS):
            value = view.operands[0]
        is_marked = bool((op := value.made_by(*MAY_WRAP)) and op.attrs.get("no_wrap"))
        return value.dtype.bits < 64 or is_marked or max(-low, high) <= LARGEST_I64_INDEX

    def _clamp(self, use: Use) -> Expr:
        """An i64 such as `sys.maxsize`, brought within 2**62. It still compares the same with any small integer."""
        limit = 2 * LARGEST_I64_INDEX
        if (number := self.form(*use).constant) is not None:
            return Expr.of(max(-limit, min(number, limit)))
        if use not in self._clamped:
            element = self.element(*use)
            self._clamped[use] = Clamped(*use, max(min(element.low, 0), -limit), limit, element.variables)
        return self._clamped[use].expr

    def _expand_exactly(self, op: Op, index: Index) -> Expr | None:
        if op.name == "const":
            return Expr.of(op.attrs["value"])
        if op.name == "iota":
            return index[0]
        if op.name in VIEWS:
            return self.form(*self.inputs(op, index)[0]) if self.is_lazy(op) else None
        if not self._has_polynomial(op) or op.name in ("addptr", "bitcast"):
            return None
        operands = [self.form(*use) for use in self.inputs(op, index)]
        if op.name == "sext":
            return operands[0] if op.operands[0].dtype is not I1 else operands[0] * -1
        if op.name == "zext":
            return operands[0] if operands[0].bounds[0] >= 0 else None
        form = _polynomial(op, operands)
        if form is None or op.name == "select" or op.attrs.get("no_wrap") or op.attrs.get("lossless"):
            return form
        return form if _is_manageable(form) and fits(form, op.result.dtype) else None

    def _expand_modulo(self, op: Op, index: Index) -> Expr | None:
        if op.name in VIEWS:
            return self.residue(*self.inputs(op, index)[0]) if self.is_lazy(op) else None
        if not self._has_polynomial(op) or op.name in ("sext", "zext"):
            return None
        inputs = self.inputs(op, index)
        if op.name == "addptr":  # a narrower offset is sign-extended
            offset = self.residue(*inputs[1]) if op.operands[1].dtype.bits == 64 else self.form(*inputs[1])
            return self.residue(*inputs[0]) + offset * (-1 if op.operands[1].dtype is I1 else 1) * int(op.attrs["size"])
        return _polynomial(op, [self.residue(*use) for use in inputs])

    def _has_polynomial(self, op: Op) -> bool:
        if op.name not in {*MAY_WRAP, "addptr", "sext", "zext", "bitcast", "select"}:
            return False
        if op.name == "select" and (op.operands[0].shape or not self.is_lazy(op)):
            return False
        return op.result.dtype.bits >= 32 and not op.operands[0].dtype.is_float

    def _bounds(self, value: Value, index: Index) -> tuple[int, int]:
        if value.dtype.bits == 1:
            return 0, 1
        limit = 1 << value.dtype.bits - 1
        loop = None if value.op else self._counters.get(value)
        if (maker := loop or value.op) and (maker.name == "grid_size" or maker.attrs.get("non_negative")):
            return 0, (1 << 31) - 1
        if loop:
            start = loop.operands[0].constant
            low = -limit if start is None else start
            return low, max(low, min(self.form(loop.operands[1], ()).bounds[1], limit - 1))
        if op := value.made_by("zext"):
            return 0, (1 << op.operands[0].dtype.bits) - 1
        if (op := value.made_by("and", "urem")) and (op.operands[1].constant or 0) > 0:
            return 0, op.operands[1].constant - (op.name == "urem")
        return -limit, limit - 1


def _polynomial(op: Op, operands: list[Expr]) -> Expr | None:
    """What the op computes on unbounded integers."""
    first, last = operands[0], operands[-1]
    match op.name:
        case "add":
            return first + last
        case "sub":
            return first - last
        case "mul":
            return first * last
        case "shl":
            amount = op.operands[1].constant
            return None if amount is None else first * (1 << amount % op.result.dtype.bits)
        case "select":
            return last + first * (operands[1] - last)
    return first  # a trunc or a bitcast


def _reduced(form: Expr, dtype: DType) -> Expr:
    """The form with each coefficient wrapped to the type."""
    if all(dtype.wrap(factor) == factor for factor in form.terms.values()):
        return form
    return Expr({monomial: dtype.wrap(factor) for monomial, factor in form.terms.items()})


def _is_manageable(form: Expr) -> bool:
    return len(form.terms) <= MOST_TERMS and all(len(monomial) <= HIGHEST_DEGREE for monomial in form.terms)


def fits(form: Expr, dtype: DType) -> bool:
    """Whether the bounds of its atoms alone show that the form is exact in this type."""
    low, high = form.bounds
    return max(-low, high) <= limit_of(dtype)
