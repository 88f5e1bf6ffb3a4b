"""Translates parsed TTIR into tile IR.

This file handles functions, calls and the ops that have regions. `_RULES`, at its end, gathers the rules for all ops.
In this package an `Operation` is a parsed op of TTIR, which is known by its name and not by a class.

Nothing is optimised here, because the interpreter runs this output to check the passes.
"""

from collections.abc import Callable, Sequence

from tritonrv.compiler.frontend import elementwise, memory, scaled_dot, tiles
from tritonrv.compiler.frontend.branches import read_branches
from tritonrv.compiler.frontend.locations import called_from
from tritonrv.compiler.frontend.parser import parse
from tritonrv.compiler.frontend.rules import Rule
from tritonrv.compiler.frontend.syntax import BasicBlock, Operation, Region, read_type
from tritonrv.compiler.ir import ops
from tritonrv.compiler.ir.builder import Builder
from tritonrv.compiler.ir.nodes import Block, Kernel, Value
from tritonrv.compiler.ir.types import Type
from tritonrv.compiler.ir.verifier import verify
from tritonrv.errors import CompileError, Location

# Inlining can double a kernel's length with each level of calls, so it needs a limit.
MAX_OPERATIONS = 500_000

_UNKNOWN = Location("<ttir>", 0)
_TERMINATORS = frozenset({
    "tt.return", "tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return",
    "scf.yield", "scf.condition", "cf.br", "cf.cond_br",
})  # fmt: skip
# These order the threads of one program, or consecutive launches. Here both are in order already.
_WITHOUT_EFFECT = (
    "ttg.barrier", "gpu.barrier", "llvm.intr.assume", "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents",
)  # fmt: skip
# A rule raises one of these when an op lacks an operand or an attribute, or has one of the wrong form.
_MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError, StopIteration)


def read_ttir(text: str) -> Kernel:
    """Reads the kernel of a TTIR module, which must be in MLIR's generic form. Calls are inlined."""
    try:
        kernel = _read_module(parse(text))
        verify(kernel)
    except RecursionError:
        raise CompileError("the kernel's branches, loops and calls are nested too deeply") from None
    except _MALFORMED as error:
        raise CompileError(f"the TTIR is not a module that holds one kernel: {error!r}") from None
    return kernel


def _read_module(module: Operation) -> Kernel:
    ((body,),) = module.regions
    functions = {function.text("sym_name"): function for function in body.operations}
    (name,) = (name for name, op in functions.items() if op.attributes.get("sym_visibility") != '"private"')
    (region,) = functions[name].regions
    loc = functions[name].loc or _UNKNOWN
    params = [Value(read_type(argument.type), name=argument.name) for argument in region[0].arguments]
    # A parameter's name may be missing, and the items of a flattened tuple share one. Make each name unique.
    for index, param in enumerate(params):
        if not param.name or any(param.name == earlier.name for earlier in params[:index]):
            param.name = f"{param.name or 'argument'}.{index}"
    reader = _Reader(Block(params), loc, functions, name)
    reader.read_region(region, params)
    return Kernel(name, reader.block, loc)


class _Reader(Builder):
    def __init__(self, block: Block, loc: Location, functions: dict[str, Operation], kernel: str) -> None:
        super().__init__(block, loc)
        self.functions = functions
        self.active = [kernel]  # the functions being inlined, outermost first
        self.call_site: Location | None = None
        self.values: dict[str, Value] = {}  # by their names in the function that is being read
        self.operations_read = 0

    def read_region(self, region: Region, arguments: list[Value]) -> list[Value]:
        """Appends a region's ops to the current block, and returns what it yields."""
        loc = self.loc
        results = read_branches(self, region, arguments, self.read_block) if region else []
        self.loc = loc
        return results

    def read_block(self, block: BasicBlock, arguments: list[Value]) -> list[Value]:
        _check_types(arguments, [argument.type for argument in block.arguments])
        self.values.update(zip((argument.id for argument in block.arguments), arguments, strict=True))
        *body, last = block.operations
        for op in body:
            self.read_operation(op)
        if last.name not in _TERMINATORS:
            raise ValueError(f"a block ends with {last.name}")
        return self.begin(last)

    def begin(self, op: Operation) -> list[Value]:
        """Moves to the op's source position, and returns its operands."""
        self.loc = called_from(op.loc, self.call_site) or self.loc
        operands = [self.values[name] for name in op.operands]
        _check_types(operands, op.operand_types)
        return operands

    def read_operation(self, op: Operation) -> None:
        self.operations_read += 1
        try:
            operands = self.begin(op)
            if self.operations_read > MAX_OPERATIONS:
                raise CompileError(self.loc.explain(f"the kernel has over {MAX_OPERATIONS:,} operations once inlined"))
            if op.name not in _RULES:
                raise CompileError(self.loc.explain(f"the operation `{op.name}` is not supported on RISC-V"))
            built = _RULES[op.name](self, op, *operands)
            results = [built] if isinstance(built, Value) else built
            _check_types(results, op.result_types)
        except _MALFORMED as error:
            raise CompileError(self.loc.explain(f"malformed TTIR in `{op.name}`: {error!r}")) from None
        self.values.update(zip(op.results, results, strict=True))

    def nested(self, region: Region) -> Block:
        """Reads a region into a block of its own."""
        arguments = region[0].arguments if region else []
        with self.region(*(read_type(argument.type) for argument in arguments)) as block:
            block.yields = self.read_region(region, block.args)
        return block

    def structured(self, name: str, op: Operation, operands: Sequence[Value], **attrs: int) -> list[Value]:
        """Builds an op that has the same regions as the TTIR op."""
        regions = [self.nested(region) for region in op.regions]
        return self.emit(name, operands, op.types, regions, **attrs).results

    def call(self, op: Operation, *operands: Value) -> list[Value]:
        """Inlines the callee."""
        callee = op.text("callee")
        if callee in self.active:
            raise CompileError(self.loc.explain("recursion is not supported", "Write it as a loop."))
        (region,) = self.functions[callee].regions
        caller = self.values, self.call_site
        self.values, self.call_site = {}, self.loc
        self.active.append(callee)
        results = self.read_region(region, list(operands))
        self.active.pop()
        self.values, self.call_site = caller
        return results

    def loop(self, op: Operation, start: Value, stop: Value, step: Value, *inits: Value) -> list[Value]:
        if not step.constant:  # It is unknown, or zero.
            is_nonzero = self.apply("icmp", step, self.const(0, step.dtype), predicate="ne", checks_step=True)
            self.emit("assert", [is_nonzero], message="the step of a range must not be zero")
        return self.structured("for", op, [start, stop, step, *inits])

    def scan(self, op: Operation, *operands: Value) -> list[Value]:
        axis = op.integer("axis")
        if not op.flag("reverse"):
            return self.structured("scan", op, operands, axis=axis)
        results = self.structured("scan", op, [tiles.reverse(self, x, axis) for x in operands], axis=axis)
        return [tiles.reverse(self, x, axis) for x in results]

    def map(self, op: Operation, *operands: Value) -> list[Value]:
        """With `pack`, the function takes several unrelated elements at once.

        Our `map` takes one, so the function is given copies of that element, and the first of its results is kept.
        """
        (region,) = op.regions
        pack = min(op.integer("pack"), len(region[0].arguments))
        with self.region(*(Type(x.dtype) for x in operands)) as body:
            copies = [arg for arg in body.args for _ in range(pack)]
            body.yields = self.read_region(region, copies)[::pack]
        for inner in body.walk():
            if isinstance(inner, ops.Load) or inner.has_own_effect:
                raise CompileError(inner.loc.explain(f"a function given to `tl.map_elementwise` can't {inner.name}"))
        return self.emit("map", operands, op.types, [body]).results


def _check_types(values: Sequence[Value], spellings: list[str]) -> None:
    found, declared = [value.type for value in values], [read_type(spelling) for spelling in spellings]
    if found != declared:
        raise ValueError(f"found {found} where {declared} is declared")


def _control(name: str) -> Callable[..., list[Value]]:
    return lambda reader, op, *operands: reader.structured(name, op, operands)


_RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **tiles.RULES,
    **scaled_dot.RULES,
    **memory.RULES,
    **dict.fromkeys(_WITHOUT_EFFECT, lambda *_: []),
    "scf.for": _Reader.loop,
    "scf.while": _control("while"),
    "scf.if": _control("if"),
    "tt.call": _Reader.call,
    "tt.reduce": lambda reader, op, *operands: reader.structured("reduce", op, operands, axis=op.integer("axis")),
    "tt.scan": _Reader.scan,
    "tt.map_elementwise": _Reader.map,
}
