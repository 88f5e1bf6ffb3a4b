"""Replaces the strided accesses to interleaved data, which move one element at a time, with cheaper ones.

    %re = vload %x, i64 8, ...                ->    %re, %im = load_unzipped %x, i64 8, ... [positions=(0, 1)]
    %im = vload (add %x, i64 4), i64 8, ...

`access_groups.py` finds the accesses that may run at one place. The cost model then cuts each group into parts, and
gives each part the cheapest of three forms:

    strided     The access stays as it is.
    segments    One segment load or store takes several fields.
    zipped      One contiguous access takes whole records, which are unzipped or zipped in registers.

A store writes exactly the bytes that it did, because its part never has a gap. A load may also read the gaps between
its own elements, but nothing before its first or after its last, and no gap at all if it has a mask. A gap is shorter
than a page and lies between two elements that are read anyway, so it can't fault, and its value is dropped. Only a
device's registers could tell the difference. Those are read by volatile loads, which stand between fences by now, so no
gap is read in a kernel that has a fence.

The loads of all groups are moved up first, and only then are the stores' groups found. Otherwise a load and a store
could pass each other on the way, although neither passes the place where the other stood.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.dead_code import remove_dead_code
from tritonrv.compiler.ir.nodes import Block, Kernel, Op, Value
from tritonrv.compiler.ir.records import Remark
from tritonrv.compiler.ir.types import I64, Lanes
from tritonrv.compiler.rvv.access_groups import Access, Member, field_type, find_groups, is_interleaved, record_length
from tritonrv.compiler.rvv.field_loops import unroll_field_loops
from tritonrv.errors import Location
from tritonrv.machine.cost_model import TYPICAL_COUNT, AccessPattern, CostModel
from tritonrv.machine.registers import MAX_LMUL, count_at_lmul, next_power_of_two


class _Form(Enum):
    STRIDED = auto()
    SEGMENTS = auto()
    ZIPPED = auto()


@dataclass(frozen=True)
class _Records:
    """All that a group's forms and their prices depend on, apart from the positions of its fields."""

    length: int
    bits: int
    writes: bool
    masked: bool
    may_read_gaps: bool
    usual_count: int  # the length of the strips, if no form limits it
    may_shorten_strips: bool


class _Part(NamedTuple):
    """Some fields of a group that one access takes."""

    positions: tuple[int, ...]
    form: _Form
    max_count: int  # the longest strip whose records fit in the registers that one instruction can name
    cycles: float  # for a usual strip


def combine_interleaved(kernel: Kernel, costs: CostModel, remarks: list[Remark]) -> Kernel:
    """Changes a loop IR kernel in place, and takes out of `remarks` those that no longer hold."""
    if not any(map(is_interleaved, kernel.body.walk())):
        return kernel
    unroll_field_loops(kernel)
    blocks = [block for block in kernel.body.blocks() if any(map(is_interleaved, block.ops))]
    combiner = _Combiner(costs, may_read_gaps=not kernel.body.find(ops.Fence))
    for block in blocks:
        combiner.combine_loads(block)
        combiner.combine_stores(block)
    kernel.body.replace_uses(combiner.loaded)
    _withdraw_remarks(kernel, combiner.sources, remarks)
    for block in blocks:
        _copy_records_as_they_are(block)
    return remove_dead_code(kernel)


class _Combiner:
    def __init__(self, costs: CostModel, may_read_gaps: bool) -> None:
        self.loaded: dict[Value, Value] = {}  # what stands for the result of each load that is gone
        self.sources: dict[Op, set[Location]] = {}  # for each new access, the positions of those that it stands for
        self._costs, self._may_read_gaps = costs, may_read_gaps
        self._cheapest_parts = functools.cache(self._find_cheapest_parts)

    def combine_loads(self, block: Block) -> None:
        replacements: dict[Op, list[Op]] = {}
        for part, members in self._parts_to_combine(block, ops.VLoad):
            first = members[0].op
            name = "load_unzipped" if part.form is _Form.ZIPPED else "load_segments"
            positions = tuple(position - part.positions[0] for position in part.positions)
            b = _builder_for(first, replacements)
            operands = [_address_of_part(b, part, members[0]), first.stride, first.mask, first.vl]
            load = b.emit(name, operands, [first.result.type] * len(positions), positions=positions, **first.attrs)
            self.sources[load] = {member.op.loc for member in members}
            fields = dict(zip(part.positions, load.results, strict=True))
            for member in members:
                b = _builder_for(member.op, replacements)
                self.loaded[member.op.result] = _with_other(b, member.op, fields[member.position])
        _replace_ops(block, replacements)

    def combine_stores(self, block: Block) -> None:
        replacements: dict[Op, list[Op]] = {}
        for part, members in self._parts_to_combine(block, ops.VStore):
            last = members[0].op
            fields = [member.op.fields[0] for member in sorted(members, key=lambda member: member.position)]
            replacements.update((member.op, []) for member in members)
            b = _builder_for(last, replacements)
            operands = [_address_of_part(b, part, members[0]), last.stride, last.mask, *fields, last.vl]
            store = b.emit("store_zipped" if part.form is _Form.ZIPPED else "vstore", operands, **last.attrs)
            self.sources[store] = {member.op.loc for member in members}
        for store in block.ops:  # The schedule has made segments of some stores already, and those may be zipped too.
            if isinstance(store, ops.VStore) and len(store.fields) == record_length(store):
                part, *_ = self._cheapest_parts(self._records_of(store, block), tuple(range(len(store.fields))))
                if part.form is _Form.ZIPPED:
                    _builder_for(store, replacements).emit("store_zipped", store.operands, **store.attrs)
        _replace_ops(block, replacements)

    def _parts_to_combine(self, block: Block, kind: type[Access]) -> Iterator[tuple[_Part, list[Member[Access]]]]:
        """Each part that is not to stay strided, with its members. The part's nest is limited to strips that fit."""
        for group in find_groups(block, kind):
            positions = tuple(sorted({member.position for member in group}))
            for part in self._cheapest_parts(self._records_of(group[0].op, block), positions):
                if part.form is not _Form.STRIDED:
                    lanes = _lanes_of(group[0].op)
                    lanes.max_count = min(lanes.max_count, part.max_count)
                    yield part, [member for member in group if member.position in part.positions]

    def _records_of(self, access: ops.VectorAccess, block: Block) -> _Records:
        lanes, bits, length = _lanes_of(access), field_type(access).dtype.bits, record_length(access)
        assert length
        whole_row = next_power_of_two(self._costs.count_for(lanes.longest_strip))
        # A register tile has chosen its length for the sake of its loop, which outweighs the accesses round that loop.
        stands_beside_register_tile = bool(lanes.count) and any(isinstance(op, ops.For) for op in block.ops)
        return _Records(
            length,
            bits,
            writes=isinstance(access, ops.VStore),
            masked=access.mask.is_vector,
            may_read_gaps=self._may_read_gaps,
            usual_count=min(lanes.count or min(TYPICAL_COUNT, whole_row), count_at_lmul(bits, MAX_LMUL)),
            may_shorten_strips=not stands_beside_register_tile,
        )

    def _find_cheapest_parts(self, records: _Records, positions: tuple[int, ...]) -> tuple[_Part, ...]:
        """Tries each form on all the fields, and then each way to cut them in two."""
        choices: list[tuple[_Part, ...]] = [(part,) for part in _forms(records, positions, self._costs)]
        for cut in range(1, len(positions)):
            lower, upper = positions[:cut], positions[cut:]
            choices.append(self._cheapest_parts(records, lower) + self._cheapest_parts(records, upper))
        return min(choices, key=lambda parts: sum(part.cycles for part in parts))


def _forms(records: _Records, positions: tuple[int, ...], costs: CostModel) -> Iterator[_Part]:
    """Each way in which one access can take the fields at these positions."""
    length, bits, writes, masked = records.length, records.bits, records.writes, records.masked
    span = positions[-1] - positions[0] + 1
    may_cover_gaps = records.may_read_gaps and not writes

    fields_in_registers: dict[_Form, int] = {}
    if span == 1:
        fields_in_registers[_Form.STRIDED] = 1
    elif not masked and (len(positions) == span or may_cover_gaps):
        fields_in_registers[_Form.SEGMENTS] = next_power_of_two(span)
    if length.bit_count() == 1 and bits < I64.bits and (len(positions) == length or may_cover_gaps):
        fields_in_registers[_Form.ZIPPED] = length

    for form, fields in fields_in_registers.items():
        max_count = count_at_lmul(bits, MAX_LMUL // fields)
        count = min(max_count, records.usual_count)
        if count < records.usual_count and not records.may_shorten_strips:
            continue
        if form is _Form.STRIDED:
            cost = costs.access(AccessPattern.STRIDED, writes, bits, count)
        elif form is _Form.SEGMENTS:
            price = costs.segment_store if writes else costs.segment_load
            cost = price(span, bits, count, contiguous=span == length)
        elif writes:
            cost = costs.zipped_store(length, bits, count, masked)
        else:
            cost = costs.unzipped_load(length, positions, bits, count, masked)
        yield _Part(positions, form, max_count, costs.in_shorter_strips(cost, count, records.usual_count))


def _lanes_of(access: ops.VectorAccess) -> Lanes:
    lanes = field_type(access).lanes
    assert lanes
    return lanes


def _builder_for(old: Op, replacements: dict[Op, list[Op]]) -> Builder:
    """A builder whose ops will stand in place of `old`."""
    return Builder(Block(ops=replacements.setdefault(old, [])), old.loc)


def _replace_ops(block: Block, replacements: dict[Op, list[Op]]) -> None:
    block.ops = [new for old in block.ops for new in replacements.get(old, [old])]


def _address_of_part(b: Builder, part: _Part, member: Member[Access]) -> Value:
    """The address of the part's first field. It is found from a member's, since its own may be computed only later."""
    distance = (part.positions[0] - member.position) * field_type(member.op).dtype.size
    return b.apply("add", member.op.address, b.const(distance, I64)) if distance else member.op.address


def _with_other(b: Builder, load: ops.VLoad, field: Value) -> Value:
    """Fills the lanes that are masked off, and those beyond `vl`, as the old load did."""
    if load.other.defined_by(ops.Undefined):
        return field
    if load.mask.is_vector:
        field = b.emit("select", [load.mask, field, load.other, load.vl], [field.type]).result
    return b.emit("keep_tail", [field, load.other, load.vl], [field.type]).result


def _copy_records_as_they_are(block: Block) -> None:
    """Records that are taken apart only to be put together again are copied as contiguous vectors instead.

    The `vl` records of a strip, with `n` fields each, are the same bytes as `n` vectors of `vl` elements. Each vector
    is loaded where the records were loaded, and stored where they were stored, so no access changes its place.
    """
    replacements: dict[Op, list[Op]] = {}
    in_block = set(block.ops)
    for store in block.ops:
        if not isinstance(store, (ops.VStore, ops.StoreZipped)) or len(store.fields) != record_length(store):
            continue
        load = store.fields[0].defined_by(ops.LoadFields)
        if not load or load not in in_block or load.results != store.fields or load.record_length != len(store.fields):
            continue
        if load.vl is not store.vl or load.mask.is_vector or store.mask.is_vector:
            continue
        replacements.setdefault(load, [load])  # It stays for its other users, if there are any.
        loading, storing = _builder_for(load, replacements), _builder_for(store, replacements)
        vector_type, vl, size = load.results[0].type, load.vl, loading.const(load.dtype.size, I64)
        tail = loading.emit("undefined", (), [vector_type]).result
        bytes_of_vector = loading.apply("mul", vl, size)
        source, destination = load.address, store.address
        for number in range(load.record_length):
            if number:
                source = loading.apply("add", source, bytes_of_vector)
                destination = storing.apply("add", destination, bytes_of_vector)
            part = loading.emit("vload", [source, size, load.mask, tail, vl], [vector_type], origin=load.origin).result
            storing.emit("vstore", [destination, size, store.mask, part, vl], origin=store.origin)
    _replace_ops(block, replacements)


def _withdraw_remarks(kernel: Kernel, sources: Mapping[Op, set[Location]], remarks: list[Remark]) -> None:
    """A source position is not called strided if its records are taken whole, or are so in all but rare code."""
    in_rare_code = {op for branch in kernel.body.find(ops.If) if branch.rare for op in branch.then.walk()}
    taken_whole, still_strided = set[Location](), set[Location]()
    for access in kernel.body.find(ops.VectorAccess):
        positions = sources.get(access, {access.loc})
        if _is_strided(access):
            if access not in in_rare_code:
                still_strided |= positions
        elif is_interleaved(access):
            taken_whole |= positions
    withdrawn = taken_whole - still_strided
    remarks[:] = [remark for remark in remarks if not (remark.kind == "strided" and remark.loc in withdrawn)]


def _is_strided(access: ops.VectorAccess) -> bool:
    """Whether its instruction steps over some memory between one lane and the next."""
    if isinstance(access, (ops.LoadUnzipped, ops.StoreZipped)) or access.stride.is_vector:
        return False
    if isinstance(access, ops.LoadSegments):
        return access.span < access.record_length
    fields = len(access.fields) if isinstance(access, ops.VStore) else 1
    return bool(access.stride.constant != fields * field_type(access).dtype.size)
