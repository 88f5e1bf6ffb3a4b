"""Triton's code generator, with block pointers, libdevice, tiles of any size and errors that name the user's line."""

import ast
from collections.abc import Callable
from types import FunctionType
from typing import Any

import ml_dtypes
import triton.language as tl
from triton.compiler.code_generator import CodeGenerator, ast_to_ttir
from triton.compiler.errors import CompilationError
from triton.language.semantic import TritonSemantic

from tritonrv.compiler.frontend.locations import position
from tritonrv.errors import Location
from tritonrv.plugin.compiler import Unverified
from tritonrv.plugin.language import block_pointers, libdevice, loops, sizes
from tritonrv.plugin.language.errors import locate
from tritonrv.plugin.patching import missing, require

require(TritonSemantic, "scalar_constant")
require(CodeGenerator, "visit_Module", "visit_For", "call_Function", "call_JitFunction")


class _Semantic(sizes.Semantic):
    def scalar_constant(self, value: Any, dtype: Any) -> Any:
        if dtype is not None and dtype.is_bf16():  # Triton's builder keeps only six decimals, so 1e-7 would be 0
            return self.cast(super().scalar_constant(float(ml_dtypes.bfloat16(value)), tl.float32), dtype)
        return super().scalar_constant(value, dtype)


class Generator(CodeGenerator):  # type: ignore[misc]
    """Triton makes one code generator for the kernel, and one for each function that the kernel calls."""

    module: Any

    def __init__(self, *args: Any, function_name: str, **kwargs: Any) -> None:
        # Triton refuses a kernel's name unless it is ASCII, for the sake of a GPU's assembler.
        super().__init__(*args, function_name="kernel", **kwargs)
        self.function_name = function_name.rpartition(".")[2] if self.is_kernel else function_name
        self.semantic = _Semantic(self.builder)

    def location(self, node: ast.AST | None) -> Location:
        line, column = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
        return position(self.file_name, self.begin_line + line, self.begin_col + column)

    def visit_Module(self, node: ast.Module) -> None:
        try:
            if self.is_kernel:
                self.visit_kernel(node)
            else:
                super().visit_Module(node)
        except CompilationError as error:
            locate(error, self.location(error.node))
            raise

    def visit_kernel(self, node: ast.Module) -> None:
        with sizes.watch() as irregular_shapes:
            super().visit_Module(node)
        if not irregular_shapes:
            return
        # One of Triton's passes turns descriptors into pointers, and no pass can run on an unverified module.
        if "!tt.tensordesc" in str(self.module):
            what = f"a kernel with tensor descriptors can't have a tile of shape {irregular_shapes[0]}"
            raise CompilationError(self.jit_fn.src, node.body[0], what + ": use powers of two, or block pointers")
        self.module = Unverified(self.module)

    def visit_For(self, node: ast.For) -> None:
        super().visit_For(loops.with_python_meaning(self, node))

    def visit_Evaluated(self, node: loops.Evaluated) -> Any:
        return node.value

    def call_Function(self, node: ast.AST, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        function = block_pointers.replacement(function) or libdevice.replacement(function) or function
        return super().call_Function(node, function, args, keywords)


def _using_generator(function: Any) -> Callable[..., Any]:
    """Return a copy of one of Triton's functions in which the name `CodeGenerator` means ours."""
    if "CodeGenerator" not in function.__code__.co_names:
        raise missing(f"{function.__module__}.{function.__qualname__}'s CodeGenerator")
    scope = {**function.__globals__, "CodeGenerator": Generator}
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


Generator.call_JitFunction = _using_generator(CodeGenerator.call_JitFunction)
generate = _using_generator(ast_to_ttir)
