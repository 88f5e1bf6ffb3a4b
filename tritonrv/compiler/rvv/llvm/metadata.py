"""A module's metadata: the line table of its one function, and the weights of its rare branches."""

import os

from tritonrv.compiler.rvv.llvm.syntax import comma_separated, quoted
from tritonrv.errors import Location

MODULE_FLAGS = {"Debug Info Version": 3, "Dwarf Version": 4}
WARN_ON_CONFLICT = 2  # what LLVM does when it links two modules whose flags differ
TAKEN_WEIGHT, NOT_TAKEN_WEIGHT = 1, 2000  # of a rare branch


class Metadata:
    """Numbers each distinct node once. A node is referred to by its number, as in `!7`."""

    def __init__(self, kernel_name: str, loc: Location) -> None:
        self._references: dict[str, str] = {}  # by the node's text
        self._locations: dict[tuple[str, int], str] = {}  # by file and line
        file = self._file(loc.file)
        self._compile_unit = self._record(
            "distinct !DICompileUnit",
            language="DW_LANG_Python",
            file=file,
            producer=quoted("tritonrv"),
            isOptimized="true",
            runtimeVersion=0,
            emissionKind="LineTablesOnly",
        )
        self.subprogram = self._record(
            "distinct !DISubprogram",
            name=quoted(kernel_name),
            scope=file,
            file=file,
            line=loc.line,
            scopeLine=loc.line,
            type=self._record("!DISubroutineType", types=self._tuple()),
            spFlags="DISPFlagDefinition | DISPFlagOptimized",
            unit=self._compile_unit,
        )
        self._flags = [
            self._tuple(f"i32 {WARN_ON_CONFLICT}", f"!{quoted(flag)}", f"i32 {value}")
            for flag, value in MODULE_FLAGS.items()
        ]

    def location(self, loc: Location) -> str:
        """A kernel may call functions in other files, so each line has a scope that names its file."""
        loc = loc.in_user_code
        key = loc.file, loc.line
        if key not in self._locations:
            file = self._file(loc.file)
            scope = self._record("!DILexicalBlockFile", scope=self.subprogram, file=file, discriminator=0)
            self._locations[key] = self._record("!DILocation", line=loc.line, scope=scope)
        return self._locations[key]

    def rare_branch_weights(self) -> str:
        return self._tuple('!"branch_weights"', f"i32 {TAKEN_WEIGHT}", f"i32 {NOT_TAKEN_WEIGHT}")

    def lines(self) -> list[str]:
        return [
            f"!llvm.dbg.cu = !{{{self._compile_unit}}}",
            f"!llvm.module.flags = !{{{comma_separated(self._flags)}}}",
            *(f"{reference} = {node}" for node, reference in self._references.items()),
        ]

    def _file(self, path: str) -> str:
        directory, filename = os.path.split(path)
        return self._record("!DIFile", filename=quoted(filename), directory=quoted(directory))

    def _record(self, kind: str, **fields: str | int) -> str:
        return self._reference(f"{kind}({comma_separated(f'{name}: {value}' for name, value in fields.items())})")

    def _tuple(self, *items: str) -> str:
        return self._reference(f"!{{{comma_separated(items)}}}")

    def _reference(self, node: str) -> str:
        return self._references.setdefault(node, f"!{len(self._references)}")
