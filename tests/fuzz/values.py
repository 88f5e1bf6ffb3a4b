"""Expressions. Each `make_` method writes a value of the type and shape asked for, or declines with None."""

import math

from fuzz.addresses import Addresses
from fuzz.writer import FLOATS, INTEGERS, STORAGE_ONLY, Variable

WEIGHTS = {
    "arithmetic": 10, "unary": 2, "where": 3, "cast": 3, "costly": 2, "broadcast": 4, "reshape": 2, "permute": 3,
    "join": 1, "split": 1, "cat": 1, "reorder": 1, "gather": 1, "histogram": 1, "map": 1,
    "reduction": 6, "normalised": 3, "scan": 2, "dot": 5, "atomic": 1, "loop": 5, "branch": 2, "chain": 1,
}  # fmt: skip
POINTWISE = ["arithmetic", "unary", "where", "cast", "costly", "map", "loop", "branch", "chain"]
DOT_OPERANDS = {
    "float32": ["float32", "float32", "float32", "float16", "float16", "bfloat16", "float8e5"],
    "float16": ["float16"],
    "float64": ["float64"],
    "int32": ["int8"],
}


def replaced(shape, axis, *lengths):
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def masked(mask):
    return f", mask={mask}" if mask else ""


class Values(Addresses):
    def __init__(self, seed):
        super().__init__(seed)
        self.fuel = self.pick(3, 6, 10, 16)
        self.weights = {name: weight for name, weight in WEIGHTS.items() if name == "arithmetic" or self.chance(0.45)}
        if self.pointwise:
            self.weights = {name: WEIGHTS[name] for name in POINTWISE}
        self.favourite = self.pick(*POINTWISE if self.pointwise else [*WEIGHTS, *["dot", "loop", "reduction"] * 4])
        self.weights[self.favourite] = 20
        if self.favourite == "dot":
            self.weights["loop"] = 20
            self.dtypes = [self.pick("float32", "float32", "float32", *DOT_OPERANDS)]

    def shape(self):
        shape = super().shape()
        while self.favourite == "dot" and len(shape) < 2:
            shape = (self.length(shape), *shape)
        return shape

    def value(self, dtype, shape, depth):
        if self.chance(0.3 if depth < 4 else 0.05) and (earlier := self.recall(Variable, lambda v: v.shape == shape)):
            alike = self.recall(Variable, lambda v: (v.dtype, v.shape) == (dtype, shape))
            return alike or self.define(self.converted(earlier, dtype), dtype, shape)
        text = None
        if depth > 0 and self.fuel > 0:
            self.fuel -= 1
            for kind in self.random.choices(list(self.weights), list(self.weights.values()), k=4):
                kind = "cast" if dtype in STORAGE_ONLY else "logic" if dtype == "int1" and self.chance(0.8) else kind
                if text := getattr(self, f"make_{kind}")(dtype, shape, depth - 1):
                    break
        return self.define(text or self.leaf(dtype, shape), dtype, shape)

    def literal(self, dtype):
        if dtype == "int1":
            return self.pick("True", "False")
        number = self.between(0 if dtype[0] == "u" else -3, 4)
        return f"({number})" if dtype in INTEGERS else f"({number}.0)"

    def converted(self, value, dtype):
        if value.dtype in STORAGE_ONLY or dtype in STORAGE_ONLY:
            return f"{value}.to(tl.float32).to(tl.{dtype})"
        if value.dtype in INTEGERS and dtype in FLOATS and self.chance(0.8):
            return f"({value} % 5).to(tl.{dtype})"
        return f"{value}.to(tl.{dtype})"

    def leaf(self, dtype, shape):
        if len(shape) == 1 and dtype in INTEGERS and self.chance(self.extremity / 2):
            loop = self.scopes[-1].loop
            start = loop.counter if loop and loop.step == shape[0] else f"tl.program_id(0) * {shape[0]}"
            return f"{self.ramp(start, shape[0])}.to(tl.{dtype})"
        if dtype in STORAGE_ONLY or self.chance(0.8):
            return self.load(dtype, shape)
        if dtype == "int1":
            return (
                f"tl.broadcast_to({self.mask(shape, self.coordinates(shape))}, {shape})" if shape else self.condition()
            )
        if self.chance(0.3):
            return f"tl.full({shape}, {self.literal(dtype)}, tl.{dtype})"
        offsets = self.layout(shape, distinct=False).offsets
        return f"({offsets}{' % 7' if dtype in FLOATS else ''}).to(tl.{dtype})"

    def load(self, dtype, shape):
        if shape and dtype != "int1" and self.chance(0.015):
            return self.load_block(dtype, shape)
        pointer, mask = self.access(dtype, shape, distinct=False)
        other = ""
        if mask and self.chance(0.6):
            other = f", other={self.value(dtype, shape, 1) if self.odd() else self.literal(dtype)}"
        return f"tl.load({pointer}{masked(mask)}{other})"

    def load_block(self, dtype, shape):
        sizes = [length + self.between(-length // 2, 5) for length in shape]
        strides = [self.number(math.prod(sizes[axis + 1 :])) for axis in range(len(shape))]
        starts = [self.pick("0", f"{self.uniform()} - 1") for _ in shape]
        lists = ", ".join(f"[{', '.join(items)}]" for items in (map(self.number, sizes), strides, starts))
        axes = list(range(len(shape)))
        block = f"tl.make_block_ptr({self.buffer(dtype)}, {lists}, {list(shape)}, {axes[::-1]})"
        return f"tl.load({block}, boundary_check={axes}, padding_option='zero').to(tl.{dtype})"

    def operand(self, dtype, shape, depth):
        """A second operand, which may leave it to Triton to broadcast it."""
        if self.chance(0.2):
            return self.literal(dtype)
        if self.chance(0.25):
            shape = () if self.pointwise or self.chance(0.5) else tuple(self.pick(1, length) for length in shape)
        return self.value(dtype, shape, depth)

    def make_arithmetic(self, dtype, shape, depth):
        if dtype == "int1":
            return None
        a, b = self.value(dtype, shape, depth), self.operand(dtype, shape, depth)
        forms = ["{} + {}", "{} + {}", "{} - {}", "{1} - {0}", "{} * {}", "{0} * {1} + {0}"]
        forms += [f"tl.{name}({{}}, {{}}).to(tl.{dtype})" for name in ("maximum", "minimum")]
        if dtype in INTEGERS:
            forms += [
                "{} & {}",
                "{} | {}",
                "{} ^ {}",
                "{} // ({} | 1)",
                "{} % ({} | 1)",
                "{} << ({} & 7)",
                "{} >> ({} & 7)",
            ]
        return f"({self.pick(*forms).format(a, b)}).to(tl.{dtype})"

    def make_logic(self, dtype, shape, depth):
        if self.chance(0.3):
            return (
                f"{self.value(dtype, shape, depth)} {self.pick('&', '|', '^', '& ~')} {self.value(dtype, shape, depth)}"
            )
        compared = self.pick(*self.dtypes)
        relation = self.pick("<", "<=", ">", ">=", "==", "!=")
        return f"{self.value(compared, shape, depth)} {relation} {self.operand(compared, shape, depth)}"

    def make_unary(self, dtype, shape, depth):
        forms = ["~{}"] if dtype == "int1" else ["-{}", "tl.abs({})", "~{}" if dtype in INTEGERS else "{} * 2"]
        return self.pick(*forms).format(self.value(dtype, shape, depth))

    def make_where(self, dtype, shape, depth):
        condition = self.mask(shape, self.coordinates(shape)) if self.chance(0.5) else self.value("int1", shape, depth)
        sides = [self.value(dtype, shape, depth), self.operand(dtype, shape, depth)]
        self.random.shuffle(sides)
        return f"tl.where({condition}, {sides[0]}, {sides[1]})"

    def make_cast(self, dtype, shape, depth):
        source = self.pick(*INTEGERS, *FLOATS, *FLOATS, *STORAGE_ONLY, "int1")
        return self.converted(self.value(source, shape, depth), dtype)

    def make_costly(self, dtype, shape, depth):
        """Functions that are worth keeping rather than recomputing, rounded so that their last bits don't matter."""
        form = self.pick("tl.exp(tl.clamp({}, -3.0, 2.0)) + 0.25", "tl.sqrt_rn(tl.abs({}))", "{} / 3.0 + 0.125")
        return f"tl.floor({form.format(self.value('float32', shape, depth))}).to(tl.{dtype})"

    def make_broadcast(self, dtype, shape, depth):
        if not shape:
            return None
        axis = self.between(0, len(shape) - 1)
        source = self.value(dtype, replaced(shape, axis), depth)
        return f"tl.broadcast_to(tl.expand_dims({source}, {axis}), {shape})"

    def make_reshape(self, dtype, shape, depth):
        if not shape:
            return None
        left, source = math.prod(shape), ()
        for _ in range(self.between(0, 2)):
            source += (self.pick(*(n for n in range(1, left + 1) if left % n == 0)),)
            left //= source[-1]
        return f"tl.reshape({self.value(dtype, (*source, left), depth)}, {shape})"

    def make_permute(self, dtype, shape, depth):
        if len(shape) < 2:
            return None
        order = (1, 0) if len(shape) == 2 else tuple(self.random.sample(range(len(shape)), len(shape)))
        source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
        return f"tl.permute({self.value(dtype, source, depth)}, {order})"

    def make_join(self, dtype, shape, depth):
        if not shape or shape[-1] % 2:
            return None
        half = shape[:-1] if shape[-1] == 2 else (*shape[:-1], shape[-1] // 2)
        return f"tl.reshape(tl.join({self.value(dtype, half, depth)}, {self.value(dtype, half, depth)}), {shape})"

    def make_split(self, dtype, shape, depth):
        if len(shape) > 2:
            return None
        if shape and self.chance(0.5):
            pairs = f"tl.reshape({self.value(dtype, (*shape[:-1], shape[-1] * 2), depth)}, {(*shape, 2)})"
        else:
            pairs = self.value(dtype, (*shape, 2), depth)
        return self.pick(*(self.define(f"tl.split({pairs})[{side}]", dtype, shape) for side in (0, 1))).name

    def make_cat(self, dtype, shape, depth):
        if not shape or shape[axis := self.between(0, len(shape) - 1)] % 2:
            return None
        half = replaced(shape, axis, shape[axis] // 2)
        return f"tl.cat({self.value(dtype, half, depth)}, {self.value(dtype, half, depth)}, dim={axis})"

    def make_reorder(self, dtype, shape, depth):
        if not shape or not self.powers_of_two or dtype == "int1":
            return None
        if 2 <= shape[-1] <= 8 and math.prod(shape) <= 64 and self.chance(0.4):
            return f"tl.sort({self.value(dtype, shape, depth)}, descending={self.chance(0.5)})"
        axis = self.between(0, len(shape) - 1)
        return f"tl.flip({self.value(dtype, shape, depth)}, {axis})" if 2 <= shape[axis] <= 64 else None

    def make_gather(self, dtype, shape, depth):
        if not shape:
            return None
        axis = self.between(0, len(shape) - 1)
        length = self.length(replaced(shape, axis))
        source, index = self.value(dtype, replaced(shape, axis, length), depth), self.value("int32", shape, depth)
        return f"tl.gather({source}, tl.abs({index} % {length}), {axis})"

    def make_histogram(self, dtype, shape, depth):
        if len(shape) != 1 or shape[0] > 64:
            return None
        source = (self.length(),)
        values, mask = self.value("int32", source, depth), self.chance(0.5) and self.value("int1", source, 0)
        return f"tl.histogram(tl.abs({values} % {shape[0]}), {shape[0]}{masked(mask)}).to(tl.{dtype})"

    def make_map(self, dtype, shape, depth):
        if dtype not in INTEGERS or not shape:
            return None
        a, b = self.value(dtype, shape, depth), self.value(dtype, shape, depth)
        return f"tl.map_elementwise({self.pick('zigzag', 'shifted')}, {a}, {b})"

    def reduced(self, source, axis, keep, depth):
        """`source` without an axis, or with a length of 1 there."""
        dtype, options = source.dtype, f"{axis}, keep_dims={keep}"
        wide = ".to(tl.float32)" if dtype in ("float16", "bfloat16") and self.chance(0.8) else ""
        forms = [f"tl.sum({source}{wide}, {options})"] * 4 + [
            f"tl.{name}({source}, {options})" for name in ("max", "min")
        ]
        if dtype == "int1" or not self.chance(0.15 + self.oddness):
            return self.pick(*forms)
        if self.chance(0.25):
            pair = f"({source}{wide}, {self.value(self.pick('int32', 'float32'), source.shape, depth)})"
            return f"tl.reduce({pair}, {axis}, sum_and_max, keep_dims={keep})[{self.between(0, 1)}]"
        combiners = ["lesser", "multiply", "both"] if dtype in INTEGERS else ["lesser"]
        forms = [f"tl.reduce({source}, {axis}, {name}, keep_dims={keep})" for name in combiners]
        if axis is not None:
            forms += [f"tl.arg{name}({source}, {options})" for name in ("max", "min")]
        if dtype in FLOATS:
            mask = self.mask(source.shape, self.coordinates(source.shape))
            forms += [f"tl.maximum(tl.max(tl.where({mask}, {source}, -float('inf')), {options}), -9.0)"]
        return self.pick(*forms, *[f"tl.xor_sum({source}, {options})"] * (dtype in INTEGERS))

    def make_reduction(self, dtype, shape, depth):
        if len(shape) > 2:
            return None
        axis = self.between(0, len(shape))
        source = (*shape[:axis], self.length(shape), *shape[axis:])
        if not shape and self.chance(0.3):
            axis, source = None, (*source, self.length(source))
        return f"{self.reduced(self.value(dtype, source, depth), axis, False, depth)}.to(tl.{dtype})"

    def make_normalised(self, dtype, shape, depth):
        """A tile combined with its own reduction, as in a softmax."""
        if not shape or dtype == "int1":
            return None
        source, axis = self.value(dtype, shape, depth), self.between(0, len(shape) - 1)
        summary = self.define(
            f"{self.reduced(source, axis, True, depth)}.to(tl.{dtype})", dtype, replaced(shape, axis, 1)
        )
        return f"{source} {self.pick('-', '+')} {summary}"

    def make_scan(self, dtype, shape, depth):
        if not shape or dtype == "int1":
            return None
        source = self.value(dtype, shape, depth)
        axis, reverse = self.between(0, len(shape) - 1), f"reverse={self.chance(0.3)}"
        kind = self.pick("sum", "sum", "latest", "lesser", "segmented", "compose" if dtype in INTEGERS else "sum")
        if kind == "sum":
            return f"tl.cumsum({source}, {axis}, {reverse}).to(tl.{dtype})"
        if kind in ("latest", "lesser"):
            return f"tl.associative_scan({source}, {axis}, {kind}, {reverse})"
        second = self.value("int1" if kind == "segmented" else dtype, shape, depth)
        return f"tl.associative_scan(({source}, {second}), {axis}, {kind}, {reverse})[{int(kind == 'compose')}]"

    def make_dot(self, dtype, shape, depth, accumulator=None):
        if len(shape) < 2 or dtype not in DOT_OPERANDS:
            return None
        *batch, rows, columns = shape
        loop, narrow = self.scopes[-1].loop, self.pick(*DOT_OPERANDS[dtype])
        inner = self.length((*batch, max(rows, columns)))
        if loop and 1 < loop.step <= 64 and (loop.step in self.lengths or not self.powers_of_two):
            inner = loop.step
        a, b = (self.dot_operand(narrow, (*batch, *sides), depth) for sides in ((rows, inner), (inner, columns)))
        if accumulator is None and self.chance(0.3):
            accumulator = self.value(dtype, shape, depth)
        return f"tl.dot({a}, {b}, {accumulator}, out_dtype=tl.{dtype})"

    def dot_operand(self, dtype, shape, depth):
        kind = self.pick("loaded", "loaded", "loaded", "transposed", "computed")
        text = (
            self.load(dtype, shape) if kind == "loaded" else kind == "transposed" and self.make_permute(dtype, shape, 0)
        )
        return self.define(text, dtype, shape) if text else self.value(dtype, shape, depth + 1)

    def make_atomic(self, dtype, shape, depth, collide=False):
        if dtype not in ("int32", "int64", "uint32", "uint64", "float32", "float64"):
            return None
        value = self.value(dtype, shape, depth)
        pointer, mask = self.access(dtype, shape, distinct=not collide)
        names = ["add", "add", "add", *(["max", "min", "and", "or", "xor"] if dtype in INTEGERS else [])]
        if not collide and dtype in INTEGERS and self.chance(0.15):
            return f"tl.atomic_cas({pointer}, {self.value(dtype, shape, 0)}, {value})"
        return f"tl.atomic_{self.pick(*names, *['xchg'] * (not collide))}({pointer}, {value}{masked(mask)})"
