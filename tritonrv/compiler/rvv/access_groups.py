"""Finds the strided loads, or the strided stores, of one block that may run together at one place.

Data is *interleaved* if each lane has a *record* of a few neighbouring elements, its *fields*. Here the stride is 8
bytes and the elements have 4, so the two loads take the two fields of the same records:

    %re = vload %x, i64 8, i1 1, %undefined, %vl
    %im = vload (add %x, i64 4), i64 8, i1 1, %undefined, %vl

The accesses of a group have the same type, stride, mask and `vl`, and their addresses differ by constants. Its loads
would all run where the first one stands, and its stores where the last one does. So an access joins a group only if it
can get there without passing any other that it conflicts with: one that may touch the same byte, where either writes.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.nodes import Block, Op, Value
from tritonrv.compiler.ir.types import DType, Type
from tritonrv.machine.registers import MAX_LMUL

MAX_RECORD_LENGTH = MAX_LMUL  # The records of one strip must fit in one register group.
MAX_ACCESSES_PASSED = 64  # An access moves past no more than this many others, so that compile time stays linear.
MAX_OFFSET = 1 << 32  # A larger constant is not looked into, so that the distance between two addresses can't wrap.

Access = TypeVar("Access", ops.VLoad, ops.VStore)


@dataclass(frozen=True)
class Member(Generic[Access]):
    op: Access
    position: int  # of its field in the record, in elements


def field_type(access: ops.MemoryOp) -> Type:
    """The type of what the access reads or writes."""
    if isinstance(access, (ops.VStore, ops.StoreZipped)):
        return access.fields[0].type
    return access.value.type if isinstance(access, ops.ScalarStore) else access.results[0].type


def record_length(access: ops.VectorAccess) -> int | None:
    """The stride in elements, if it is small enough for the data to count as interleaved."""
    if access.stride.is_vector or access.stride.constant is None:
        return None
    length, rest = divmod(int(access.stride.constant), field_type(access).dtype.size)
    return length if 2 <= length <= MAX_RECORD_LENGTH and not rest else None


def is_interleaved(op: Op) -> bool:
    return isinstance(op, ops.VectorAccess) and record_length(op) is not None


def find_groups(block: Block, kind: type[Access]) -> list[list[Member[Access]]]:
    """Each group starts with the member that stays in its place, and the others follow by their distance from it."""
    candidates = [op for op in block.ops if isinstance(op, kind) and _may_be_a_member(op)]
    if not candidates:
        return []
    motion = _Motion(block)
    groups = []
    for record in _records(candidates if kind is ops.VLoad else candidates[::-1]):
        groups.append(record[:1])
        for member in record[1:]:
            if motion.may_move(member.op, to=groups[-1][0].op):
                groups[-1].append(member)
            else:
                groups.append([member])
    return groups


def _may_be_a_member(access: ops.VLoad | ops.VStore) -> bool:
    is_one_field = isinstance(access, ops.VLoad) or len(access.fields) == 1
    has_plain_mask = access.mask.is_vector or access.mask.constant == 1
    return is_one_field and has_plain_mask and bool(record_length(access)) and not access.vl.defined_by(ops.VlMax)


def _records(accesses: Sequence[Access]) -> Iterator[list[Member[Access]]]:
    """The accesses to each record, in the order given. A record starts at the lowest address that is in no other."""
    alike: dict[Hashable, list[tuple[Access, int]]] = defaultdict(list)
    for access in accesses:
        address, field = _Address.of(access.address), field_type(access)
        element, misalignment = divmod(address.constant, field.dtype.size)
        mask = access.mask if access.mask.is_vector else None
        alike[address.terms, misalignment, field, access.stride.constant, mask, access.vl].append((access, element))

    for family in alike.values():
        length = record_length(family[0][0])
        assert length
        elements = sorted({element for _, element in family})
        start, start_of = elements[0], {}
        for element in elements:
            start = start_of[element] = start if element < start + length else element
        records: dict[int, list[Member[Access]]] = defaultdict(list)
        for access, element in family:
            records[start_of[element]].append(Member(access, element - start_of[element]))
        yield from records.values()


@dataclass(frozen=True)
class _Address:
    """An address as a sum: some values, each with its sign, and a constant."""

    terms: tuple[tuple[int, Value], ...]
    constant: int

    @staticmethod
    def of(address: Value) -> "_Address":
        """Code generation adds an address's terms one at a time, in a fixed order, so only left operands are sums."""
        terms, constant = [], 0
        while total := address.defined_by(ops.Add, ops.Sub):
            assert isinstance(total, ops.Binary)
            sign = 1 if isinstance(total, ops.Add) else -1
            if total.right.constant is None or abs(total.right.constant) > MAX_OFFSET:
                terms.append((sign, total.right))
            else:
                constant += sign * total.right.constant
            address = total.left
        return _Address((*terms, (1, address)), constant)


@dataclass(frozen=True)
class _Footprint:
    """What is known of the bytes that one access touches."""

    writes: bool
    origin: str
    scratch: range | None  # the bytes of the scratch buffer that it goes to
    address: _Address
    stride: int | None  # This is set only for interleaved data,
    bytes_of_record: frozenset[int]  # and so are these: the addresses that it touches, less the terms, modulo `stride`.

    def conflicts_with(self, other: "_Footprint") -> bool:
        if not (self.writes or other.writes):
            return False
        if (self.origin or self.scratch) and (other.origin or other.scratch):
            if self.origin != other.origin:  # No parameter points into scratch.
                return False
            if self.scratch and other.scratch and _are_apart(self.scratch, other.scratch):
                return False
        are_same_records = self.stride and (self.stride, self.address.terms) == (other.stride, other.address.terms)
        return not (are_same_records and self.bytes_of_record.isdisjoint(other.bytes_of_record))


def _are_apart(first: range, second: range) -> bool:
    return first.stop <= second.start or second.stop <= first.start


def _footprint(access: ops.MemoryOp) -> _Footprint:
    address, dtype = _Address.of(access.address), field_type(access).dtype
    scratch = None
    for _, term in address.terms:
        if (buffer := term.defined_by(ops.Buffer)) and buffer.offset is not None:
            scratch = range(buffer.offset, buffer.offset + buffer.size)
    stride, bytes_of_record = None, frozenset[int]()
    if isinstance(access, ops.VectorAccess) and (length := record_length(access)):
        stride = length * dtype.size
        bytes_of_record = frozenset((address.constant + byte) % stride for byte in _bytes_of_a_lane(access, dtype))
    writes = not isinstance(access, (ops.VLoad, ops.LoadFields, ops.ScalarLoad))
    return _Footprint(writes, access.origin, scratch, address, stride, bytes_of_record)


def _bytes_of_a_lane(access: ops.VectorAccess, dtype: DType) -> list[int]:
    """What a load reads between its fields is left out, since nothing uses it."""
    positions: Sequence[int] = [0]
    if isinstance(access, ops.LoadFields):
        positions = access.positions
    elif isinstance(access, (ops.VStore, ops.StoreZipped)):
        positions = range(len(access.fields))
    return [position * dtype.size + byte for position in positions for byte in range(dtype.size)]


class _Motion:
    """Says how far an access may move within its block."""

    def __init__(self, block: Block) -> None:
        # The block's accesses, with those in its loops and branches. None stands for an op that nothing may pass.
        self._footprints: list[_Footprint | None] = []
        self._place: dict[Op, int] = {}
        for op in block.walk():
            if isinstance(op, ops.ScalarAccess) and op.has_own_effect:  # a store, an atomic or a volatile load
                self._footprints.append(None)
            elif isinstance(op, ops.MemoryOp):
                if not op.address.defined_by(ops.Table):  # Nothing writes a table of constants.
                    self._place[op] = len(self._footprints)
                    self._footprints.append(_footprint(op))
            elif op.has_own_effect:
                self._footprints.append(None)

    def may_move(self, access: Op, to: Op) -> bool:
        """Whether the access conflicts neither with `to` nor with anything on the way there."""
        start, end = self._place[access], self._place[to]
        if abs(end - start) > MAX_ACCESSES_PASSED:
            return False
        moving = self._footprints[start]
        passed = self._footprints[start + 1 : end + 1] if start < end else self._footprints[end:start]
        return all(moving and other and not moving.conflicts_with(other) for other in passed)
