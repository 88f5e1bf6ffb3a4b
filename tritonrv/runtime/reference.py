"""What the interpreter makes of a job, and how near the device's results must come to it."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tritonrv.compiler.ir import interpreter
from tritonrv.compiler.ir.interpreter import Array, numpy_type
from tritonrv.compiler.ir.nodes import Kernel
from tritonrv.compiler.ir.types import F32, F64, DType
from tritonrv.errors import KernelFault
from tritonrv.runtime.job import Job
from tritonrv.runtime.memory.snapshot import Buffer, Contents

# Relative tolerances, by the type in which results were rounded. They leave room for a sum taken in another order.
_RELATIVE = {"f64": 1e-11, "f32": 1e-4, "f16": 1.5e-2, "bf16": 6e-2}
_RELATIVE_FP8 = 0.25
# These ops pass values on without rounding them.
_KEEPS_VALUES = frozenset({
    "const", "load", "select", "fext", "bitcast", "broadcast", "reshape", "permute", "slice", "concat", "gather",
    "for", "while", "if",
})  # fmt: skip
_PIECE = 1 << 20  # how many elements are compared at a time, so that the temporary arrays stay small


@dataclass(frozen=True)
class Output:
    """A buffer that the kernel stores to. A float is right within `atol + rtol * abs(expected)`."""

    buffer: Buffer
    block: int
    offset: int  # where its first whole element is in the block
    first_index: int  # that element's index, counted from where the argument points
    count: int
    dtype: DType
    rtol: float
    atol: float

    def elements(self, contents: Contents) -> Array:
        data = contents[self.block][self.offset : self.offset + self.count * self.dtype.size]
        is_unsigned = not (self.buffer.argument.signed or self.dtype.is_float)
        return data.view(f"u{self.dtype.size}" if is_unsigned else numpy_type(self.dtype))


@dataclass(frozen=True)
class Reference:
    after: Contents
    outputs: tuple[Output, ...]


def interpret(
    job: Job,
    seconds: float,
    before: Contents | None = None,
    programs: range | None = None,
    make_memory: Callable[[Iterable[interpreter.Buffer]], interpreter.Memory] = interpreter.Memory,
) -> tuple[Contents, list[tuple[int, Buffer, DType]]]:
    """Run the job in the interpreter, on a copy of its memory.

    Return the memory afterwards, and each buffer that was stored to, with its block's index and the type stored.
    """
    after = [data.copy() for data in before or job.snapshot.before]
    views = []
    for index, block in enumerate(job.snapshot.blocks):
        for buffer in block.buffers:
            name = buffer.argument.name if buffer.index is None else job.kernel.params[buffer.index].name
            view = interpreter.Buffer(name, buffer.extent.start, block.part(after[index], buffer.extent))
            views.append((index, buffer, view))
    memory = make_memory(view for _, _, view in views)
    values = [argument.value for argument in job.snapshot.arguments]
    try:
        interpreter.interpret(
            job.kernel, job.grid, values, memory, programs=programs, deadline=time.monotonic() + seconds
        )
    except interpreter.AccessFault as fault:
        # The IR says `pair.0` where the user would write `pair[0]`.
        names = {param.name: given.name for param, given in zip(job.kernel.params, job.snapshot.arguments, strict=True)}
        fault.parameter = fault.parameter and names[fault.parameter]
        raise
    return after, [(index, buffer, view.written) for index, buffer, view in views if view.written]


def reference_for(job: Job, seconds: float, rtol: float | None = None, atol: float | None = None) -> Reference:
    """Interpret the job, and work out how near to each of its outputs the device must come."""
    after, written = interpret(job, seconds)
    outputs = []
    for index, buffer, stored in written:
        # Triton does a float's atomic max and min on its bits, as an integer.
        declared = buffer.argument.dtype
        is_float_as_bits = declared.is_float and not stored.is_float and declared.size == stored.size
        dtype = declared if is_float_as_bits else stored
        output = _exact(job, index, buffer, dtype)
        if dtype.is_float:
            relative = default_rtol(dtype, [job.kernel]) if rtol is None else rtol
            old, new = output.elements(job.snapshot.before), output.elements(after)
            absolute = default_atol(dtype, old, new, relative) if atol is None else atol
            output = replace(output, rtol=relative, atol=absolute)
        outputs.append(output)
    return Reference(after, tuple(outputs))


def _exact(job: Job, index: int, buffer: Buffer, dtype: DType) -> Output:
    """Describe a buffer as an output of this type, with no tolerance."""
    skip = min(-buffer.extent.start % dtype.size, buffer.extent.size)  # the bytes before its first aligned element
    offset = buffer.extent.start - job.snapshot.blocks[index].start + skip
    first_index = (buffer.extent.start + skip - int(buffer.argument.value)) // dtype.size
    count = (buffer.extent.size - skip) // dtype.size
    return Output(buffer, index, offset, first_index, count, dtype, rtol=0.0, atol=0.0)


def default_rtol(dtype: DType, kernels: Iterable[Kernel]) -> float:
    """Return the tolerance of the coarsest float among the output's type and those that the kernels compute in.

    Rounding to fp8 on the way is left out, because its tolerance would let almost anything pass.
    """
    ops = (op for kernel in kernels for op in kernel.body.walk() if op.name not in _KEEPS_VALUES)
    rounded = {result.dtype for op in ops for result in op.results}
    of_output = _RELATIVE.get(dtype.name, _RELATIVE_FP8)
    of_intermediates = [_RELATIVE[other.name] for other in rounded if other.name in _RELATIVE]
    return max([of_output, *of_intermediates])


def default_atol(dtype: DType, before: Array, after: Array, relative: float) -> float:
    """Return an absolute tolerance in proportion to the largest finite value that the kernel wrote.

    Unless the comparison is exact, it is at least the smallest normal float, because the math functions may take fp32
    subnormals for zero.
    """
    scale = 0.0
    for _, old, new in _pieces(before, after):
        with np.errstate(invalid="ignore"):
            sizes = np.abs(new[_bits(old) != _bits(new)].astype(np.float64))
        scale = max(scale, float(sizes[np.isfinite(sizes)].max(initial=0)))
    smallest_normal = float(np.finfo(numpy_type(F64 if dtype is F64 else F32)).tiny)
    return max(relative * scale, smallest_normal if relative > 0 else 0.0)


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _pieces(first: Array, second: Array) -> Iterator[tuple[int, Array, Array]]:
    for at in range(0, len(first), _PIECE):
        yield at, first[at : at + _PIECE], second[at : at + _PIECE]


def check(job: Job, after: Contents, seconds: float) -> None:
    """Raise KernelFault if the device's memory is not as the interpreter leaves it."""
    reference = reference_for(job, seconds)
    for output in reference.outputs:
        _compare(job, output, reference.after, after)
    # The outputs are near enough, so make them equal. Any difference that is left is a store that should not be there.
    for output in reference.outputs:
        output.elements(reference.after)[:] = output.elements(after)
    for index, block in enumerate(job.snapshot.blocks):
        for buffer in block.buffers:
            _compare(job, _exact(job, index, buffer, buffer.argument.dtype), reference.after, after)


def _compare(job: Job, output: Output, expected: Contents, actual: Contents) -> None:
    for at, want, got in _pieces(output.elements(expected), output.elements(actual)):
        wrong = _bits(want) != _bits(got)
        if output.dtype.is_float and wrong.any():
            with np.errstate(all="ignore"):
                wide = got.astype(np.float64), want.astype(np.float64)
                wrong &= ~np.isclose(*wide, rtol=output.rtol, atol=output.atol, equal_nan=True)
        if wrong.any():
            first, argument = int(wrong.argmax()), output.buffer.argument
            index = output.first_index + at + first
            allowed = f" The tolerance is {output.atol:.3g} + {output.rtol:.3g} of the value." if output.rtol else ""
            what = f"{job.kernel.name} does not agree with the interpreter at `{argument.name}`[{index}]"
            advice = f"The device gave {got[first]!s}, and the interpreter {want[first]!s}.{allowed}"
            raise KernelFault(job.kernel.loc.explain(what, advice))
