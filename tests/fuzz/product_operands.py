"""The matrices of a random product, and the ways to load a tile of one in the K loop."""

from contextlib import nullcontext
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from fuzz.case import NUMPY_TYPES, Memory
from fuzz.product_grids import Axis, ProductGrids

DESCRIPTOR_ALIGNMENT = 16  # in bytes, of a row's pitch and of a block's width


def spread(text, have, want):
    """Return a tile over the axes `have`, with a unit axis for each other one of `want`. Scalar axes don't count."""
    have, want = tile_axes(have), tile_axes(want)
    if not have or len(have) == len(want):
        return text
    return f"{text}[{', '.join(':' if axis in have else 'None' for axis in want)}]"


def tile_axes(axes):
    return [axis for axis in axes if not axis.scalar]


def masked_by(conditions):
    return ", mask=" + " & ".join(f"({condition})" for condition in conditions) if conditions else ""


def element_bytes(dtype):
    name = NUMPY_TYPES.get(dtype, "np." + dtype).split(".")[1]
    return np.dtype(getattr(ml_dtypes, name, name)).itemsize


@dataclass(frozen=True)
class Matrix:
    pointer: str  # the parameter
    base: str  # the address of element (0, 0) in this program's item of the batch
    dtype: str
    strides: dict  # axis: its stride
    pitch: int  # the larger stride

    def addresses(self, axes, indices=None):
        """Return a tile of pointers over these axes. `indices` replaces the present indices of some of them."""
        indices = {axis: axis.index for axis in axes} | (indices or {})
        offsets = [f"{spread(indices[axis], [axis], axes)} * {self.strides[axis]}" for axis in axes]
        return " + ".join([self.base, *(offset.removesuffix(" * 1") for offset in offsets)])

    def window(self, axes, origins):
        """Return a block pointer to the tile at these origins."""
        fields = [(axis.limit, self.strides[axis], origins[axis], axis.block) for axis in axes]
        shape, strides, offsets, block = (f"({first}, {second})" for first, second in zip(*fields, strict=True))
        return f"tl.make_block_ptr({self.base}, {shape}, {strides}, {offsets}, {block}, (1, 0))"


@dataclass
class Operand:
    matrix: Matrix
    outer: Axis  # M or N
    outer_index: str  # which may be wrapped, clamped or gathered
    masked: list  # the axes whose edges are masked
    dtype: str  # of a tile that is ready to be multiplied
    other: int = 0
    packed: dict = field(default_factory=dict)  # axis: how many nibbles along it share an element
    scales: Matrix | None = None


class ProductOperands(ProductGrids):
    def __init__(self, seed):
        super().__init__(seed)
        self.has_non_finite = self.chance(0.1)
        self.first_k = "0"  # where the K loop starts
        self.in_k_loop = False
        self.reads_patches = self.chance(0.2)  # Each iteration along K is whole, and starts at a tap of its own.

    def data(self, dtype, elements):
        """Return a pointer to about this many small whole numbers, or for bytes perhaps to any."""
        if dtype in ("int8", "uint8") and self.chance(0.7):
            return self.pointer(Memory(dtype, 0, 0))
        non_finite = elements // 2 + 5 if self.has_non_finite and "float" in dtype and self.chance(0.7) else 0
        return self.pointer(Memory(dtype, 0 if dtype[0] == "u" else -3, 7, non_finite))

    def matrix(self, dtype, axes, pointer=None, pitch=None):
        """Return a matrix whose second axis is the contiguous one."""
        slow, fast = axes
        pointer = pointer or self.data(dtype, slow.size * fast.size)
        unit = self.pick(-1, -1, 2) if self.delicate() else 1
        pitch = (pitch or max(fast.size, 1) + self.pick(0, 0, 0, 1, 5, -fast.size % 16)) * abs(unit)
        pitch *= -1 if self.delicate() else 1
        strides = {
            slow: fast.limit if pitch == fast.size and self.chance(0.5) else self.size(pitch),
            fast: self.size(unit) if unit != 1 or self.chance(0.4) else "1",
        }
        base = pointer
        if "batch" in self.coordinates:
            is_shared = self.delicate() or (self.k in axes and self.chance(0.2))
            self.collides |= is_shared and self.k not in axes
            item_stride = 0 if is_shared else abs(pitch) * (slow.size + self.pick(0, 0, slow.block))
            base = self.assign("base", f"{pointer} + {self.coordinates['batch']} * {self.size(item_stride)}")
        return Matrix(pointer, base, dtype, strides, pitch)

    def operand(self, outer, dtype, may_be_quantised):
        """Choose an operand, and write what its loads need ahead of the K loop."""
        k, axes = self.k, self.pick((outer, self.k), (self.k, outer))
        index, is_masked = self._outer_edge(outer)
        masked = [outer] if is_masked else []
        if not (self.reads_patches or self.delicate() or (k.fits and self.chance(0.6))):
            masked.append(k)
        other = self.pick(1, -2) if self.delicate() else 0
        if not (may_be_quantised and self.chance(0.4)):
            return Operand(self.matrix(dtype, axes), outer, index, masked, dtype, other)

        stored, per_element = self.pick(("int8", 1), ("uint8", 1), ("uint8", 2), ("uint8", 2), ("int32", 8))
        matrix = self.matrix(stored, axes, self.pointer(Memory(stored, 0, 0)))
        packed = {self.pick(k, outer): per_element} if per_element > 1 else {}
        scales = self.matrix(dtype, self.pick(axes, (k, outer)), self.pointer(Memory(dtype, 1, 2)))
        return Operand(matrix, outer, index, masked, dtype, other, packed, scales if self.chance(0.8) else None)

    def _outer_edge(self, axis):
        """Return the indices that an operand is read at along M or N, and whether they need a mask."""
        index, limit = axis.index, axis.limit
        if self.chance(0.5):
            return index, not (self.delicate() or (axis.fits and self.chance(0.6)))
        if self.chance(0.7):
            inside = [f"{index} % {limit}"] * 2 + [f"tl.where({index} < {limit}, {index}, 0)"]
            return self.assign("inside", self.pick(*inside, f"tl.minimum({index}, {limit} - 1)")), False
        width, table = self.pick(2, 3, 7), self.pointer(Memory("int32", 0, axis.size))
        gathered, repeated = f"tl.load({table} + {index})", f"{index} // {width}"
        pixels = f"{index} // {width} * {width + 2} + {index} % {width}"  # as in a padded image
        return self.assign("moved", self.pick(gathered, gathered, repeated, pixels)), True

    def load(self, operand, axes):
        """Load the operand's present tile, with its two axes in this order. Return it, ready to be multiplied."""
        if len(tile_axes(axes)) == 2 and self.chance(0.15):
            return self.assign("tile", f"tl.trans({self.load(operand, axes[::-1])})")
        is_plain = operand.outer_index == operand.outer.index and not operand.packed and not self.wide_indices
        is_plain &= not self.reads_patches
        is_interleaved = operand.packed.get(axes[1]) == 2 and axes[1].block % 2 == 0 and self.chance(0.6)
        if is_interleaved:
            tile = self._load_interleaved(operand, axes)
        elif is_plain and self._suits_descriptor(operand.matrix, axes) and self.chance(0.8):
            tile = self._load_by_descriptor(operand.matrix, axes)
        elif is_plain and len(tile_axes(axes)) == 2 and self.chance(0.3):
            tile = self._load_by_block_pointer(operand, axes)
        else:
            tile = self._unpack(self._load_by_pointers(operand, axes), operand, axes)
        if operand.matrix.dtype != operand.dtype:
            tile = self.assign("tile", f"{tile}.to(tl.{operand.dtype}){' - 8' if operand.packed else ''}")
        if operand.scales:
            tile = self.assign("tile", f"{tile} * {self._load_scales(operand, axes)}")
        if "float8" not in operand.dtype and self.delicate():
            changed = f"{tile} {self.pick('+', '*')} {self.program_scalar()}.to(tl.{operand.dtype})"
            tile = self.assign("tile", f"({changed}).to(tl.{operand.dtype})")
        if "float8" not in operand.dtype and self.k in tile_axes(axes) and self.chance(0.15):
            tile = self._fill_past_k(tile, operand.dtype, axes)
        return tile

    def _fill_past_k(self, tile, dtype, axes):
        """Replace what lies beyond K with a select, as attention does to its weights. It may be done in fp32."""
        (inside, *_), fill = self.edge_conditions([self.k], axes), 1 if self.delicate() else 0
        wide = f"{tile}.to(tl.float32)" if "float" in dtype and self.chance(0.5) else tile
        return self.assign("tile", f"tl.where({inside}, {wide}, {fill}).to(tl.{dtype})")

    def edge_conditions(self, masked, axes):
        conditions = []
        for axis in masked:
            index = spread(axis.index, [axis], axes)
            if not axis.scalar and self.chance(0.3):
                conditions.append(f"{spread(axis.from_origin(0), [axis], axes)} < {axis.limit} - {axis.origin}")
            else:
                conditions.append(f"{index} < {axis.limit}")
            if axis.shift < 0 and self.chance(0.4):
                conditions.append(f"{index} >= 0")
        return conditions

    def diagonal_condition(self, axes):
        first, second = (spread(axis.index, [axis], axes) for axis in axes)
        return f"{first} {self.pick('<=', '>=', '<', '!=')} {second} + {self.pick(0, 0, 3)}"

    def _ahead_of_k_loop(self):
        return self.before_block() if self.in_k_loop else nullcontext()

    def _load_by_pointers(self, operand, axes):
        k, matrix = self.k, operand.matrix

        def addresses(k_index):
            indices = {operand.outer: operand.outer_index, k: k_index}
            indices |= {axis: f"({indices[axis]} // {count})" for axis, count in operand.packed.items()}
            return matrix.addresses(axes, indices)

        if self.in_k_loop and self.reads_patches and self.chance(0.85):
            tap = self.assign("tap", f"{k.origin} // {k.step}")
            pointers = addresses(k.from_origin(f"({tap} // 2 * {3 * k.step + 1} + {tap} % 2 * {k.step})"))
        elif self.in_k_loop and self.chance(0.5):
            with self.before_block():
                pointers = self.assign("at", addresses(k.from_origin(self.first_k)))
            bump = max(k.step // operand.packed.get(k, 1), 1)
            self.scopes[-1].last_lines.insert(0, f"{pointers} += {bump} * {matrix.strides[k]}")
        elif self.chance(self.oddness / 2):  # K runs over the taps of a convolution's window.
            pointers = addresses(f"({k.index} // 3 * 5 + {k.index} % 3)")
        else:
            pointers = addresses(k.index)
        conditions = self.edge_conditions(operand.masked, axes)
        if self.delicate():
            conditions.append(self.diagonal_condition(axes))
        number = operand.other if "float8" not in matrix.dtype and self.chance(0.3) else float(operand.other)
        other = f", other={number}" if conditions and (operand.other or self.chance(0.8)) else ""
        return self.assign("tile", f"tl.load({pointers}{masked_by(conditions)}{other})")

    def _load_by_block_pointer(self, operand, axes):
        k, origins = self.k, {axis: axis.origin for axis in axes}
        if self.in_k_loop and self.chance(0.7):
            with self.before_block():
                window = self.assign("at", operand.matrix.window(axes, origins | {k: self.first_k}))
            moves = tuple(k.step if axis is k else 0 for axis in axes)
            self.scopes[-1].last_lines.insert(0, f"{window} = tl.advance({window}, {moves})")
        else:
            window = operand.matrix.window(axes, origins)
        checked = tuple(position for position, axis in enumerate(axes) if axis in operand.masked)
        padding = ", padding_option='zero'" if checked else ""
        return self.assign("tile", f"tl.load({window}, boundary_check={checked}{padding})")

    def _suits_descriptor(self, matrix, axes):
        if not self.powers_of_two or len(tile_axes(axes)) < 2 or matrix.strides[axes[1]] != "1" or matrix.pitch < 1:
            return False
        widths = (matrix.pitch, axes[1].block)
        return all(width * element_bytes(matrix.dtype) % DESCRIPTOR_ALIGNMENT == 0 for width in widths)

    def _load_by_descriptor(self, matrix, axes):
        slow, fast = axes
        layout = f"[{slow.limit}, {fast.limit}], [{matrix.strides[slow]}, 1], [{slow.block}, {fast.block}]"
        with self._ahead_of_k_loop():
            descriptor = self.assign("descriptor", f"tl.make_tensor_descriptor({matrix.base}, {layout})")
        return self.assign("tile", f"{descriptor}.load([{slow.origin}, {fast.origin}])")

    def _load_interleaved(self, operand, axes):
        """Load half as many bytes along the last axis, and make two elements of each."""
        slow, fast = axes
        pairs = self.assign("pairs", f"{fast.origin} // 2 + tl.arange(0, {fast.block // 2})")
        addresses = operand.matrix.addresses(axes, {operand.outer: operand.outer_index} | {fast: pairs})
        conditions = self.edge_conditions([slow] if slow in operand.masked else [], axes)
        conditions += [f"2 * {spread(pairs, [fast], axes)} < {fast.limit}"] if fast in operand.masked else []
        packed = self.assign("tile", f"tl.load({addresses}{masked_by(conditions)})")
        return self.assign("tile", f"tl.interleave({packed} & 15, {packed} >> 4)")

    def _unpack(self, tile, operand, axes):
        for axis, count in operand.packed.items():
            position = f"{spread(axis.index, [axis], axes)} % {count}"
            by_shifts = f"({tile} >> ({position} * 4).to(tl.int32)) & 15"
            by_division = f"tl.where({position} == 0, {tile} % 16, {tile} // 16)"
            tile = self.assign("tile", by_division if count == 2 and self.chance(0.5) else by_shifts)
        return tile

    def _load_scales(self, operand, axes):
        """Return a scale for each column. It may also vary with groups along K, or with the steps of the loop."""
        k, outer, scales, group = self.k, operand.outer, operand.scales, self.pick(4, 16, 32, 24)
        if self.chance(0.4):
            indices = {outer: operand.outer_index, k: f"({k.index} // {group})"}
            conditions = self.edge_conditions(operand.masked, axes)
            return self.assign("scales", f"tl.load({scales.addresses(axes, indices)}{masked_by(conditions)})")
        row = scales.addresses([outer], {outer: operand.outer_index})
        mask = masked_by(self.edge_conditions([outer] if outer in operand.masked else [], [outer]))
        if self.chance(0.5):
            with self._ahead_of_k_loop():
                loaded = self.assign("scales", f"tl.load({row}{mask})")
        else:
            loaded = self.assign("scales", f"tl.load({row} + {k.origin} // {group} * {scales.strides[k]}{mask})")
        return spread(loaded, [outer], axes)
