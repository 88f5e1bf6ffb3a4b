"""Random matrix products: the sum over K, its epilogue and its store.

`product_grids` and `product_operands` write the rest. Most kernels are spelled as an author might. Some are not
products at all once a mask is missing or tiles overlap, but each still has one meaning, which the interpreter gives.
"""

from contextlib import contextmanager
from dataclasses import replace

from fuzz.product_operands import ProductOperands, masked_by, spread, tile_axes

OPERAND_TYPES = ["float32"] * 6 + ["float16"] * 4 + ["int8"] * 3 + ["bfloat16", "float8e5", "float8e4nv", "float64"]

# Each form of the sum, with the axes that a program takes one index at a time.
FORMS = [("dot", "")] * 12 + [("sum", "")] * 2 + [("sum", axes) for axes in ("m", "m", "n", "mn", "k", "k", "mk")]


def write_product(seed):
    return Products(seed).written()


def write_byte_product(seed):
    return ByteProducts(seed).written()


class Products(ProductOperands):
    forms = FORMS
    odds_of_summing_after_loop = 0.35
    outputs_of_integers = ("int8", "float32")

    def written(self):
        self.product()
        self.case.lines = self.scopes[0].lines
        return self.case

    def choose_types(self):
        self.operand_type = self.pick(*OPERAND_TYPES, *["uint8"] * 2 * (self.form == "sum"))  # `tl.dot` refuses uint8
        self.sum_type = "int32" if "int" in self.operand_type else "float32"
        if self.operand_type == "float64" or (self.operand_type == "float16" and self.chance(0.08)):
            self.sum_type = self.operand_type
        if self.form == "sum" and self.sum_type == "float16":
            self.sum_type = "float32"  # Triton's own pass that makes a dot of such a sum fails in fp16.

    def choose_operand(self, axis):
        may_be_quantised = self.sum_type == "float32" and self.operand_type in ("float16", "float32")
        return self.operand(axis, self.operand_type, may_be_quantised and (axis is self.n or self.chance(0.1)))

    def product(self):
        self.form, scalar_axes = self.pick(*self.forms)
        self.has_k_loop = "k" in scalar_axes or self.chance(0.88)
        self.choose_sizes(scalar_axes, self.has_k_loop)
        self.choose_types()
        self.output_axes = (self.n, self.m) if self.chance(0.12) else (self.m, self.n)
        self.inputs = []  # the pointers that the output may overlap
        with self.each_tile():
            self._finish(self._sums())

    def _sums(self):
        """Write the K loop. Return the sums of each product in it; a second product shares the first's A."""
        left = self.choose_operand(self.m)
        count = 2 if self.splits == 1 and self.chance(0.08) else 1
        rights = [self.choose_operand(self.n) for _ in range(count)]
        self.inputs += [operand.matrix.pointer for operand in (left, *rights)]

        axes = list(self.output_axes)
        axes.insert(1 if self.form == "dot" else self.pick(0, 1, 1, 2, 2), self.k)
        sums_after_loop = self.form == "sum" and not self.k.scalar and self.chance(self.odds_of_summing_after_loop)
        shape = [axis.block for axis in tile_axes(axes if sums_after_loop else self.output_axes)]
        start = self.pick(1, -2) if self.odd() else 0
        totals = [self.assign("sums", f"tl.full({shape}, {start}, tl.{self.sum_type})") for _ in rights]
        if shape and not sums_after_loop and self.chance(0.08):
            self.emit(f"{totals[0]} += {self._vector(self.n)}")

        def load(operand):
            own_axes = [axis for axis in axes if axis in (operand.outer, self.k)]
            tile = self.load(operand, own_axes)
            return tile if self.form == "dot" else spread(f"{tile}.to(tl.{self.sum_type})", own_axes, axes)

        with self._taps([left, *rights]), self._k_loop():
            left_tile = load(left)
            for total, right in zip(totals, rights, strict=True):
                tiles = {self.m: left_tile, self.n: load(right)}
                self._accumulate(total, *(tiles[axis] for axis in self.output_axes), axes, sums_after_loop)
        if sums_after_loop:
            return [self.assign("sums", f"tl.sum({total}, {tile_axes(axes).index(self.k)})") for total in totals]
        return totals

    def _accumulate(self, total, first, second, axes, sums_after_loop):
        if self.form == "dot" and self.chance(0.5):
            self.emit(f"{total} = tl.dot({first}, {second}, {total}, out_dtype=tl.{self.sum_type})")
            return
        if self.form == "dot":
            term = f"tl.dot({first}, {second}, out_dtype=tl.{self.sum_type})"
        elif self.k.scalar or sums_after_loop:
            term = f"{first} * {second}"
        else:
            term = f"tl.sum({first} * {second}, {tile_axes(axes).index(self.k)})"
        if self.delicate():  # Each step has a weight of its own, so the author's block along K matters.
            weight = self.pick(f"({self.k.origin} % 3)", self.program_scalar())
            term = f"{term} * tl.cast({weight}, tl.{self.sum_type})"
        self.emit(f"{total} = {total} - {term}" if self.odd() and self.chance(0.3) else f"{total} += {term}")

    @contextmanager
    def _taps(self, operands):
        """Sometimes put a loop round the K loop that moves the operands, as one over a convolution's taps does."""
        if not self.chance(0.12):
            yield
            return
        tap, taps = self.name("tap"), self.size(self.pick(0, 1, 2, 2, 3))
        with self.block(f"for {tap} in range({taps}):"):
            for operand in operands:
                moved = self.assign("base", f"{operand.matrix.base} + {tap} * {self.pick(0, 16, 32)}")
                operand.matrix = replace(operand.matrix, base=moved)
            yield

    def _k_bounds(self):
        """Return where this program's K loop starts and stops."""
        k = self.k
        first, stop = self.number(k.shift) if k.shift else "0", k.limit
        if self.splits > 1 and self.chance(0.5):
            first = f"{first} + {self.coordinates['split']} * {k.step}"
            k.step *= self.splits
        elif self.splits > 1:
            whole_blocks = f"tl.cdiv({k.limit}, {k.step * self.splits}) * {k.step}"
            chunk = self.assign("chunk", self.pick(f"tl.cdiv({k.limit}, {self.splits})", whole_blocks))
            first = f"{first} + {self.coordinates['split']} * {chunk}"
            stop = f"tl.minimum({first} + {chunk}, {k.limit})"
        elif self.chance(0.06) or self.delicate():  # as for a triangular operand, or causal attention
            outer = self.pick(self.m, self.n)
            origin = f"tl.cast({outer.origin}, tl.int32)"
            causal_stop, varying_stop = f"tl.minimum({origin} + {outer.block}, {stop})", self.program_scalar()
            first, stop = self.pick((origin, stop), (first, causal_stop), (first, f"{stop} - {varying_stop}"))
        first, stop = (text if text.isalnum() else self.assign("bound", text) for text in (first, stop))
        if self.chance(0.7):
            k.limit = stop
        return first, stop

    @contextmanager
    def _k_loop(self):
        k = self.k
        if not self.has_k_loop:
            self._place_k(self.number(k.shift))
            yield
            return
        first, stop = self._k_bounds()
        counter, form = self.name("k"), self.pick(*["indices"] * 5, *["steps"] * 4, "while")
        if form == "steps":
            length = stop if first == "0" else f"{stop} - {first}"
            header, origin = f"for {counter} in range(tl.cdiv({length}, {k.step})):", f"{first} + {counter} * {k.step}"
        elif form == "indices":
            header, origin = f"for {counter} in range({first}, {stop}, {k.step}):", counter
        else:
            self.emit(f"{counter} = {first}")
            header, origin = f"while {counter} < {stop}:", counter
        self.first_k, self.in_k_loop = first, True
        with self.block(header):
            if form == "while":
                self.scopes[-1].last_lines.append(f"{counter} += {k.step}")
            self._place_k(origin)
            yield
        self.in_k_loop = False

    def _place_k(self, origin):
        k = self.k
        k.origin = self.assign("k_origin", origin)
        k.index = self.assign(
            "k_index", k.from_origin(f"tl.cast({k.origin}, tl.int64)" if self.wide_indices else k.origin)
        )

    def _vector(self, axis):
        """Return a bias or a scale along M or N, ready to be combined with the sums."""
        self.inputs.append(pointer := self.data(self.sum_type, axis.size))
        mask = masked_by(self.edge_conditions([axis] if self.chance(0.85) else [], [axis]))
        return spread(self.assign("vector", f"tl.load({pointer} + {axis.index}{mask})"), [axis], self.output_axes)

    def _finish(self, totals):
        """Write the epilogue and the stores."""
        result = totals[0]
        if len(totals) == 2:
            gated = f"tl.where({totals[0]} > 0, {totals[1]}, 0)"
            result = self.assign("result", self.pick(gated, f"{totals[0]} - {totals[1]}"))
        for _ in range(self.pick(0, 0, 0, 1, 1, 2, 3)):
            result = self.assign("result", self._epilogue_step(result))

        is_atomic = self.sum_type != "float16" and self.chance(0.7 if self.splits > 1 else 0.03)
        overlaps = self.delicate() or self.delicate()
        output, masked = self._output(self._overlapping_pointer() if overlaps else None, is_atomic)
        if self.splits > 1 and not is_atomic:
            output = self._partial_output(output)
        if self.collides:  # Programs must store different values, or nothing would show which of them won.
            numbers = [f"tl.program_id({axis})" for axis in range(len(self.case.grid))]
            tag = " + ".join([*numbers, *self.coordinates.values()])
            result = self.assign("result", f"{result} + (({tag}) % 5).to(tl.{self.sum_type})")
        if not is_atomic and self.chance(0.12):
            mask = masked_by(self.edge_conditions(masked, self.output_axes))
            before = self.assign("before", f"tl.load({output.addresses(self.output_axes)}{mask})")
            result = self.assign("result", f"{self.size(2)} * {result} - {before}.to(tl.{self.sum_type})")
        if overlaps:  # Later programs read the result, so it must stay small for their sums to be exact.
            result = self.assign("result", f"({result}.to(tl.int32) % 5).to(tl.{self.sum_type})")

        if is_atomic and output.dtype == self.sum_type:
            mask = masked_by(self.edge_conditions(masked, self.output_axes))
            self.emit(f"tl.atomic_add({output.addresses(self.output_axes)}, {result}{mask})")
            self.case.atomics_commute = not overlaps
        else:
            self._store(output, masked, result)
        if self.chance(0.08):
            second_pointer = self._overlapping_pointer([output.pointer]) if self.delicate() else None
            self.case.atomics_commute &= not second_pointer
            self._store(*self._output(second_pointer, is_atomic=False), totals[-1])
        if len(tile_axes(self.output_axes)) == 2 and self.chance(0.05):
            self._store_row_totals(result)

    def _epilogue_step(self, result):
        match self.pick("bias", "bias", "scale", "ReLU", "residual", "program", "diagonal"):
            case "bias":
                return f"{result} + {self._vector(self.pick(self.n, self.n, self.m))}"
            case "scale":
                return f"{result} * {self._vector(self.pick(self.n, self.m))}"
            case "ReLU":
                return self.pick(f"tl.maximum({result}, 0)", f"tl.where({result} > 0, {result}, 0)")
            case "residual":
                residual, axes = self.matrix(self.sum_type, self.output_axes), self.output_axes
                self.inputs.append(residual.pointer)
                return f"{result} + tl.load({residual.addresses(axes)}{masked_by(self.edge_conditions(axes, axes))})"
            case "program":
                return f"{result} {self.pick('+', '*')} {self.program_scalar()}.to(tl.{self.sum_type})"
        return f"tl.where({self.diagonal_condition(self.output_axes)}, {result}, -1)"

    def _overlapping_pointer(self, pointers=None):
        """Return one of these pointers or of the inputs, or another one into the same memory."""
        pointer = self.pick(*pointers or self.inputs)
        if self.chance(0.3):
            return pointer
        memory, offset = self.case.pointers[pointer]
        distance = self.pick(0, 0, 1, -1, self.n.block, -self.n.size, self.between(0, self.m.size * self.n.size))
        self.case.pointers[name := self.name("p")] = memory, offset + distance
        return name

    def _output(self, pointer, is_atomic):
        """Return a matrix to store to, and the axes to mask. The lanes of one store never collide in it."""
        if pointer:
            dtype = self.case.memories[self.case.pointers[pointer][0]].dtype
        elif is_atomic or self.chance(0.7):
            dtype = self.sum_type
        else:
            dtype = self.pick(*self.outputs_of_integers if self.sum_type == "int32" else ("float16", "bfloat16"))
        masked = [axis for axis in self.output_axes if not (self.chance(0.6) if axis.fits else self.delicate())]
        slow, fast = self.pick(*[(self.m, self.n)] * 4, (self.n, self.m))
        width = fast.size - min(fast.shift, 0) + self.pick(0, 0, 0, 1, 6)
        widest_store = min(fast.block, width) if fast in masked else fast.block
        pitch = max(width, widest_store)
        if pitch > widest_store and self.delicate():  # A row runs on into the next, which another program stores.
            pitch = self.pick(widest_store, pitch - 1, self.between(widest_store, pitch - 1))
            self.collides = True
        return self.matrix(dtype, (slow, fast), pointer, pitch), masked

    def _partial_output(self, output):
        """Give each split of K an output of its own, or else let them all store to the same one."""
        if self.delicate():
            self.collides = True
            return output
        stride = self.size(abs(output.pitch) * max(self.m.size, self.n.size) * self.batch)
        return replace(output, base=self.assign("base", f"{output.base} + {self.coordinates['split']} * {stride}"))

    def _store(self, output, masked, values):
        axes = self.output_axes
        if "float8" in output.dtype:  # Triton converts only floats to these.
            values = f"{values}.to(tl.float32)"
        values = f"{values}.to(tl.{output.dtype})"
        if self.chance(0.12):  # One axis is split, as a convolution's pixels are into images. They may be out of order.
            axis, width = self.pick(*axes), self.pick(2, 3, 8, 20)
            is_outer = output.strides[axis] != "1" and not self.collides
            apart = self.pick(width, width + 1, 4 * width) if is_outer else width
            moved = f"({axis.index} // {self.size(width)} * {apart} + {axis.index} % {self.size(width)})"
            if axis.shift >= 0 and self.chance(0.3):
                moved = f"({axis.index} // {width} * {width} + {width - 1} - {axis.index} % {width})"
            if axis.shift >= 0 and (is_outer or (axis.size % width == 0 == axis.shift and axis in masked)):
                conditions = self.edge_conditions(masked, axes)
                self.emit(f"tl.store({output.addresses(axes, {axis: moved})}, {values}{masked_by(conditions)})")
                return
        if len(tile_axes(axes)) == 2 and not self.wide_indices and self.chance(0.15):
            window = output.window(axes, {axis: axis.origin for axis in axes})
            checked = tuple(position for position, axis in enumerate(axes) if axis in masked)
            self.emit(f"tl.store({window}, {values}, boundary_check={checked})")
            return
        conditions = self.edge_conditions(masked, axes) + ([self.diagonal_condition(axes)] if self.delicate() else [])
        self.emit(f"tl.store({output.addresses(axes)}, {values}{masked_by(conditions)})")

    def _store_row_totals(self, result):
        """Store a reduction of each row of the tile. It depends on where the author's tiles end."""
        rows, columns = self.output_axes
        pointer = self.data(self.sum_type, rows.size)
        addresses = f"{pointer} + {rows.index} * {columns.tiles} + {self.coordinates.get(columns.name, 0)}"
        self.emit(f"tl.store({addresses}, tl.sum({result}, 1){masked_by(self.edge_conditions([rows], [rows]))})")


class ByteProducts(Products):
    """What a dot or a matrix instruction can multiply: bytes of either sign, and nibbles that are unpacked to bytes."""

    forms = [("dot", "")] * 7 + [("sum", "")] * 5 + [("sum", axis) for axis in "mnk"]
    odds_of_summing_after_loop = 0  # Such a sum is not matched as a product.
    outputs_of_integers = ("int8", "float32", "float16", "int64", "float64")

    def __init__(self, seed):
        super().__init__(seed)
        self.delicacy /= 2

    def choose_types(self):
        self.sum_type = "int32"

    def choose_operand(self, axis):
        dtype = self.pick("int8", "uint8") if self.form == "sum" else "int8"
        return self.operand(axis, dtype, may_be_quantised=self.chance(0.4))
