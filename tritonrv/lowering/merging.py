"""Runs many neighbouring programs as one long tile, so that a small BLOCK costs nothing.

    i = pid * 64 + iota[64]; store(out + i, load(x + i))
    ->  i = pid * 64 + iota[2^20]; store(out + i, load(x + i, inside), inside)    # inside: iota < 64 * programs

Sound when element j of the next program is computed exactly as element j + BLOCK of this one would be, and
no program touches what another one writes.
"""

from collections.abc import Callable

from tritonrv.ir.nodes import Kernel, Op, Value
from tritonrv.ir.ops import ELEMENTWISE
from tritonrv.ir.rewrite import Rewriter, rewrite
from tritonrv.ir.types import I32, Type
from tritonrv.lowering.aliasing import Aliasing
from tritonrv.lowering.forms import Element, Form
from tritonrv.lowering.indexing import Indexer
from tritonrv.lowering.records import Options
from tritonrv.lowering.views import Use, at

MERGED_LENGTH = 1 << 20
_MERGEABLE = ELEMENTWISE | {"const", "iota", "broadcast", "program_id", "num_programs", "load", "store", "for", "if"}


def merge_programs(kernel: Kernel, options: Options, needs_scratch: Callable[[Kernel], bool]) -> Kernel:
    ops = list(kernel.body.walk())
    shapes = {value.shape for op in ops for value in op.operands + op.results} - {()}
    if len(shapes) != 1 or any(op.name not in _MERGEABLE or op.attrs.get("volatile") for op in ops):
        return kernel
    (shape,) = shapes
    if len(shape) != 1 or not 1 < shape[0] <= MERGED_LENGTH // 2:
        return kernel
    indexer = Indexer(kernel)
    aliasing, index = Aliasing(kernel, options, indexer), indexer.identity(shape)
    stores = [aliasing.whole(op) for op in ops if op.name == "store"]
    accesses = [aliasing.whole(op) for op in ops if op.name in ("load", "store")]
    for store in stores:
        if store.op not in kernel.body.ops or not store.index:
            return kernel
        if not all(aliasing.in_step(store, a, index) for a in accesses if aliasing.share_memory(store.op, a.op)):
            return kernel
    slides = _Sliding(kernel, indexer, shape[0])
    if not all(slides.holds(use) for store in stores for use in indexer.inputs(store.op, index)):
        return kernel
    merged = _lengthen(kernel, shape[0])
    return kernel if needs_scratch(merged) else merged


class _Sliding:
    """Tells whether a value depends on the program and the element only through `pid * BLOCK + j`."""

    def __init__(self, kernel: Kernel, indexer: Indexer, block: int) -> None:
        self.indexer, self.block = indexer, block
        (self.element,) = indexer.identity((block,))[0].variables
        ids = [op.result for op in kernel.body.walk() if op.name == "program_id" and op.attrs["axis"] == 0]
        self.program = indexer.element(ids[0], ()) if ids else None
        self.answers: dict[Use, bool] = {}

    def holds(self, use: Use) -> bool:
        if use not in self.answers:
            value, index = use
            op = value.op
            if op and op.name == "icmp" and (found := self.indexer.conditions(*use)) and value.shape:
                self.answers[use] = self._form_holds(found[0].form)
            elif op and op.name == "icmp":
                self.answers[use] = self._inputs_hold(use)  # true of one block, but perhaps not of a longer one
            elif value.dtype.is_float:
                self.answers[use] = self._inputs_hold(use)
            else:
                self.answers[use] = self._form_holds(self.indexer.form(value, index))
        return self.answers[use]

    def _form_holds(self, form: Form) -> bool:
        by_element: dict[tuple[object, ...], int] = {}
        by_program: dict[tuple[object, ...], int] = {}
        for monomial, factor in form.terms.items():
            others = tuple(atom for atom in monomial if atom not in (self.element, self.program))
            if len(monomial) - len(others) > 1:
                return False
            if not all(isinstance(atom, Element) and self._inputs_hold((atom.value, atom.index)) for atom in others):
                return False
            if self.element in monomial:
                by_element[others] = factor * self.block
            elif self.program in monomial:
                by_program[others] = factor
        return by_element == by_program

    def _inputs_hold(self, use: Use) -> bool:
        op = use[0].op
        if op is None:
            return True  # a parameter; or a loop's own argument, and the loop's inputs are being checked
        index = self.indexer.identity((self.block,))
        inputs = op.operands + [value for region in op.regions if op.name != "map" for value in region.yields]
        return all(self.holds(at(value, index)) for value in inputs)


def _lengthen(kernel: Kernel, block: int) -> Kernel:
    most = MERGED_LENGTH // block
    length = most * block

    def rule(b: Rewriter, op: Op, operands: list[Value]) -> list[Value] | None:
        if op.name not in ("load", "store") or not operands[0].shape:
            return None
        count = b.emit("merged_programs", (), [Type(I32)], most=most).result
        inside = b.apply("icmp", b.iota(length), b.apply("mul", count, b.const(block, I32)), predicate="slt")
        mask = 1 if op.name == "load" else 2
        operands[mask] = b.apply("and", operands[mask], inside)
        return b.copy(op, operands).results

    return rewrite(kernel, rule, lambda type_: Type(type_.dtype, (length,)) if type_.shape else type_)
