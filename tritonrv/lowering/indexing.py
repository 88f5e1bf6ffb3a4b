"""Integer and pointer tiles as forms in the loop variables, and masks as conditions on them.

    addptr(x, pid * 1024 + iota)  at (j,)    ->    x + 4096 pid + 4 j
    pid * 1024 + iota < n         at (j,)    ->    n - 1024 pid - j - 1 >= 0

A form does not wrap. That is sound because forms serve only addresses and signed comparisons, where the
language lets us assume it of an add or a multiply. The analysis never fails: anything else is an `Element`.
"""

from dataclasses import dataclass, field

from tritonrv.ir.nodes import Kernel, Op, Value
from tritonrv.ir.ops import VIEWS
from tritonrv.ir.types import I1, Type
from tritonrv.lowering.forms import Clamped, Element, Form, Index, variables_of
from tritonrv.lowering.views import Use, Views

MOST_TERMS = 24  # products of sums grow fast, and no address has this many
HASH_FACTOR = 1 << 28  # a 32-bit product or sum with a constant this large is meant to wrap


@dataclass(frozen=True)
class Condition:
    """`form >= 0`. `source` is the i1 element that says the same; a mere loop bound has none."""

    form: Form
    source: Use = field(compare=False, default=(Value(Type(I1)), ()))


class Indexer(Views):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._counters = {op.regions[0].args[0]: op for op in kernel.body.walk() if op.name == "for"}
        self.stores = [op for op in kernel.body.walk() if op.name == "store"]
        self._forms: dict[Use, Form] = {}
        self._elements: dict[Use, Element] = {}
        self._shifts: dict[Use, bool] = {}
        self._clamped: dict[Element, Clamped] = {}
        self._conditions: dict[Use, tuple[Condition, ...]] = {}

    def form(self, value: Value, index: Index) -> Form:
        if (value, index) not in self._forms:
            form = self._expand(value.op, index) if value.op else None
            if form is None or len(form.terms) > MOST_TERMS:
                form = self.element(value, index).form
            self._forms[value, index] = form
        return self._forms[value, index]

    def element(self, value: Value, index: Index) -> Element:
        if (value, index) not in self._elements:
            variables = variables_of(index) | self.within.get(value, frozenset())
            self._elements[value, index] = Element(value, index, *self._bounds(value, index), variables)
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

    def address(self, access: Op, index: Index) -> Form:
        return self.form(access.operands[0], index)

    def guards(self, access: Op, index: Index) -> tuple[Condition, ...]:
        """The conditions of a load's, a store's or an atomic's mask, or of a select."""
        position = {"load": 1, "store": 2, "atomic_rmw": 2, "select": 0}.get(access.name)
        return () if position is None else self.conditions(*self.inputs(access, index)[position])

    def _comparison(self, mask: Value, index: Index) -> Form | None:
        op = mask.made_by("icmp")
        if not op or not mask.shape or op.operands[0].dtype.bits < 32 or op.attrs["predicate"] in ("eq", "ne"):
            return None
        sign, relation = op.attrs["predicate"][0], op.attrs["predicate"][1:]
        left, right = (self._clamp(self.form(*use)) for use in self.inputs(op, index))
        if any(self._may_shift_out(*use) for use in self.inputs(op, index)):
            return None
        if sign == "u" and not (_fits(left, 0, 31) and _fits(right, 0, 31)):
            return None
        form = (right - left if relation[0] == "l" else left - right) - int(relation[1] == "t")
        huge = any(abs(factor) >> 62 for factor in form.terms.values())  # it would overflow a register
        data = all(isinstance(atom, Element) for atom in form.atoms()) and form.variables
        return None if huge or data else form

    def _may_shift_out(self, value: Value, index: Index) -> bool:
        """Unlike a product, a shift may be meant to lose bits, even in a signed comparison."""
        op, bits = value.made_by(*_EXPANDED, *VIEWS), value.dtype.bits - 1
        if not op or not value.shape:
            return False
        if (value, index) not in self._shifts:
            loses = op.name == "shl" and not _fits(self.form(value, index), -(1 << bits), bits)
            self._shifts[value, index] = loses or any(self._may_shift_out(*use) for use in self.inputs(op, index))
        return self._shifts[value, index]

    def _clamp(self, side: Form) -> Form:
        """One side of a comparison. No index on the other side comes near 2^62, so the answer stays the same."""
        atom = next(side.atoms(), None)
        if not isinstance(atom, Element) or side != atom.form or atom.high < 1 << 62:
            return side
        clamped = Clamped(atom.value, atom.index, max(atom.low, -(1 << 62)), 1 << 62, atom.variables)
        return self._clamped.setdefault(atom, clamped).form

    def _expand(self, op: Op, index: Index) -> Form | None:
        dtype = op.results[0].dtype
        if op.name == "const":
            return Form.of(op.attrs["value"])
        if op.name == "iota":
            return index[0]
        if op.name in VIEWS:
            return self.form(*self.inputs(op, index)[0]) if self.is_lazy(op) else None
        if dtype.bits < 32 or op.name not in _EXPANDED or op.operands[0].dtype.is_float:
            return None
        if not self.is_lazy(op) and op.name == "select":
            return None
        first, *others = (self.form(*use) for use in self.inputs(op, index))
        match op.name:
            case "sext":
                return first if op.operands[0].dtype.bits > 1 else first * -1
            case "zext":
                return first if _fits(first, 0, max(op.operands[0].dtype.bits - 1, 1)) else None
            case "trunc":
                return first if op.attrs.get("exact") or _fits(first, -(1 << 31), 31) else None
            case "bitcast":
                return first
            case "addptr":
                return first + others[0] * int(op.attrs["size"])
            case "select":
                return None if op.operands[0].shape else others[1] + first * (others[0] - others[1])
            case "shl":
                amount = others[0].constant
                form = None if amount is None else first * (1 << amount % dtype.bits)
            case _:
                form = first * others[0] if op.name == "mul" else first + others[0] * (1 if op.name == "add" else -1)
        if form and not _fits(form, -(1 << dtype.bits - 1), dtype.bits - 1):
            hashing = any(abs(factor) >= HASH_FACTOR << dtype.bits - 32 for factor in form.terms.values())
            return None if hashing or (op.name == "shl" and not op.result.shape) else form
        return form

    def _bounds(self, value: Value, index: Index) -> tuple[int, int]:
        if value.dtype.bits == 1:
            return 0, 1
        limit = 1 << value.dtype.bits - 1
        loop = self._counters.get(value)
        if (maker := loop or value.op) and maker.attrs.get("natural"):
            return 0, (1 << 31) - 1
        if loop:
            start = loop.operands[0].constant
            return -limit if start is None else start, min(self.form(loop.operands[1], ()).bounds[1], limit - 1)
        if op := value.made_by("zext"):
            return 0, (1 << op.operands[0].dtype.bits) - 1
        if (op := value.made_by("and", "urem")) and (op.operands[1].constant or 0) > 0:
            return 0, op.operands[1].constant - (op.name == "urem")
        return -limit, limit - 1


_EXPANDED = frozenset({"add", "sub", "mul", "shl", "addptr", "sext", "zext", "trunc", "bitcast", "select"})


def _fits(form: Form, low: int, bits: int) -> bool:
    return form.bounds[0] >= low and form.bounds[1] < 1 << bits
