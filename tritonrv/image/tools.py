"""A toolchain as it is installed here: finding it, and calling it."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tritonrv.errors import Error, ToolError
from tritonrv.image import cache, process
from tritonrv.image.atomic import write_files
from tritonrv.image.spelling import STEMS, Spelling
from tritonrv.machine.extensions import ZVQDOTQ
from tritonrv.machine.files import NameOrPath
from tritonrv.machine.target import Target
from tritonrv.machine.toolchain import Toolchain, load_toolchain

OLDEST_LLVM = 18  # clang 16 silently miscompiles `llvm.riscv.vfadd`
_OLDEST_LLVM_FOR_BF16 = 20
_BF16 = frozenset({"zfbfmin", "zvfbfmin", "zvfbfwma"})
_AUTOMATIC = ("clang", "bundled")
_PLATFORM = ("--target=riscv64-unknown-elf", "-mabi=lp64d", "-mno-relax")
_CODE = ("-O2", "-mcmodel=medany", "-ffreestanding", "-fno-builtin", "-fno-vectorize", "-fno-slp-vectorize")
_KERNEL = (*_CODE, "-fno-unroll-loops", "-fno-addrsig", "-Wno-override-module")
_SUFFIXES = {"ir": ".ll", "c": ".c", "assembler": ".s"}


@dataclass(frozen=True)
class Tools:
    toolchain: Toolchain
    compiler: tuple[str, ...]
    linker: tuple[str, ...]
    compiler_version: str
    linker_version: str
    llvm: int  # the major version
    extensions: frozenset[str]  # the extensions that the compiler knows
    spelling: Spelling

    def lacks(self, target: Target) -> frozenset[str]:
        """Return the target's extensions that this compiler can't generate code for."""
        too_new = _BF16 if self.llvm < _OLDEST_LLVM_FOR_BF16 else frozenset()
        return target.extensions - (self.extensions - too_new)

    def kernel_object(self, llvm_ir: str, target: Target) -> bytes:
        return self._compile("ir", llvm_ir, [*self._kernel_flags(target), "-c"])

    def kernel_assembly(self, llvm_ir: str, target: Target) -> str:
        return self._compile("ir", llvm_ir, [*self._kernel_flags(target), "-S"]).decode(errors="replace")

    def assemble(self, assembly: str, isa: str) -> bytes:
        return self._compile("assembler", assembly, [*self.spelling.march(isa), "-c"])

    def compile_c(self, source: str, isa: str, flags: Sequence[str] = ()) -> bytes:
        return self._compile("c", source, [*self.spelling.march(isa), *_CODE, *flags, "-c"])

    def link(self, script: str, objects: Sequence[bytes], data: bytes = b"") -> bytes:
        """Link the objects, and return the ELF. If there is `data`, it becomes a `.data` section."""
        inputs: process.Command = [*objects, "--format=binary", data] if data else objects
        command: process.Command = [*self.linker, *self.toolchain.link_flags, "-o", "-", "-T", script.encode(), *inputs]
        result = process.run(command)
        if result.status or not result.output.startswith(b"\x7fELF"):
            raise ToolError(f"the linker {self.linker[0]} {process.describe_exit(result.status)}:\n{result.errors}")
        return result.output

    @property
    def key(self) -> tuple[object, ...]:
        """Everything about the tools that can change their output, for use in a key of the cache."""
        commands = [(command, process.fingerprint(command[0])) for command in (self.compiler, self.linker)]
        return *commands, self.compiler_version, self.toolchain.flags, self.toolchain.link_flags

    def _kernel_flags(self, target: Target) -> list[str]:
        llvm_flags = [word for flag in self.toolchain.llvm_flags for word in ("-mllvm", flag)]
        return [*self.spelling.march(target.isa), *_KERNEL, *llvm_flags]

    def _compile(self, language: str, source: str, flags: Sequence[str]) -> bytes:
        # Without -fno-crash-diagnostics, a crash leaves copies of the input in /tmp.
        command = [*self.compiler, *_PLATFORM, *flags, *self.toolchain.flags, "-fno-crash-diagnostics", "-x", language]
        data = self.spelling.to_compiler(source.encode(errors="surrogateescape"))

        def call() -> bytes:
            result = process.run([*command, "-", "-o", "-"], data)
            if result.status or not result.output:
                raise _failure(command, data, _SUFFIXES[language], result)
            return self.spelling.from_compiler(result.output) if "-S" in flags else result.output

        return cache.cached(("compile", self.key, command, data), call)


def _failure(command: list[str], source: bytes, suffix: str, result: process.Finished) -> ToolError:
    """Keep the input, and say how to run the compiler on it again."""
    how = process.describe_exit(result.status) if result.status else "wrote nothing"
    lines = [f"the compiler {command[0]} {how}", *(f"    {line[:300]}" for line in result.errors.splitlines()[:12])]
    kept = (cache.folder() / "failed" / (cache.digest_of(source)[:16] + suffix)).absolute()
    try:
        write_files({kept: source})
        lines += [f"Its input is kept in {kept}. To repeat the failure:"]
        lines += ["    " + shlex.join([*command, str(kept), "-o", os.devnull])]
    except Error as error:
        lines += [f"Its input could not be kept: {error}"]
    return ToolError("\n".join(lines))


def find_tools(name: NameOrPath | None = None) -> Tools:
    """Find the named toolchain, or else the best that is installed."""
    if name is not None:
        return _find(load_toolchain(name))
    reasons = []
    for automatic in _AUTOMATIC:
        try:
            return _find(load_toolchain(automatic))
        except ToolError as error:
            reasons.append(f"    {error}")
    raise ToolError("\n".join(["no toolchain was found", *reasons]))


def _find(toolchain: Toolchain) -> Tools:
    problem = _not_found(toolchain.compilers)
    for compiler in _installed(toolchain, toolchain.compilers):
        try:
            version, major, extensions, spelling = _probe_compiler(compiler)
        except ToolError as error:
            problem = str(error)
            continue
        if (llvm := toolchain.llvm or major) < OLDEST_LLVM:
            problem = f"{compiler[0]} is LLVM {llvm}, but {OLDEST_LLVM} or later is needed"
        elif linker := next(_installed(toolchain, toolchain.linkers), None):
            return Tools(toolchain, compiler, linker, version, _probe_linker(linker), llvm, extensions, spelling)
        else:
            problem = _not_found(toolchain.linkers)
            break
    raise ToolError(f"the toolchain {toolchain.name} can't be used: {problem}. {toolchain.install}".rstrip())


def _not_found(commands: Sequence[str]) -> str:
    return f"{commands[0]} was not found" if len(commands) == 1 else f"none of {', '.join(commands)} was found"


def _installed(toolchain: Toolchain, commands: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Yield those of the commands that exist, each as its program's absolute path and its arguments.

    A command is read first as one path, which may hold spaces, and then as words in a shell. `{name}` stands for the
    folder of the Python package of that name.
    """
    for command in commands:
        readings = [[command]]
        with contextlib.suppress(ValueError):
            readings.append(shlex.split(command))
        for program, *arguments in readings:
            program = re.sub(r"\{(\w+)\}", lambda package: process.package_folder(package[1]) or package[0], program)
            if os.sep in program:
                program = str(toolchain.folder / os.path.expanduser(program))
            if "\0" not in program and (found := shutil.which(program)):
                yield os.path.abspath(found), *arguments
                break


def _probe_compiler(compiler: tuple[str, ...]) -> tuple[str, int, frozenset[str], Spelling]:
    """Return the compiler's version string, its major version, its extensions, and how it spells Zvqdotq.

    Zvqdotq is the only experimental extension that counts.
    """

    def ask(*flags: str) -> str:
        result = process.run([*compiler, _PLATFORM[0], *flags], timeout=60)
        if result.status:
            raise ToolError(f"{compiler[0]} {process.describe_exit(result.status)}: {result.errors[:300]}")
        return result.text

    def probe() -> tuple[str, int, frozenset[str], Spelling]:
        predefined = ask("-dM", "-E", "-x", "c", "-")
        macros = dict(re.findall(r'#define (__clang_major__|__VERSION__) "?([^"\n]*)', predefined))
        if not macros.get("__clang_major__", "").isdecimal():
            raise ToolError(f"{compiler[0]} is not based on clang")
        major = int(macros["__clang_major__"])
        version = macros.get("__VERSION__", str(major)).strip()
        try:
            listing = ask("--print-supported-extensions")
        except ToolError:
            if major >= OLDEST_LLVM:
                raise
            listing = ""
        ratified, _, experimental = listing.partition("Experimental extensions")
        extensions = frozenset(_versions(ratified))
        spelling = _probe_spelling(compiler, extensions, _versions(experimental))
        return version, major, extensions | {ZVQDOTQ.name} if spelling else extensions, spelling or Spelling()

    return cache.cached(("probe compiler and spelling", compiler, process.fingerprint(compiler[0])), probe)


def _versions(listing: str) -> dict[str, str]:
    """Read the compiler's list of extensions. Return each one's version, as an ISA string spells it."""
    rows = re.findall(r"^\s+(\w+)\s+(\d+)\.(\d+)", listing, re.MULTILINE)
    return {name: f"{major}p{minor}" for name, major, minor in rows}


def _probe_spelling(compiler: tuple[str, ...], ratified: frozenset[str], drafts: dict[str, str]) -> Spelling | None:
    """Return the spelling of Zvqdotq that the compiler assembles, if there is one."""
    names = [name for name in STEMS if name in ratified or name in drafts]
    for spelling in (Spelling(name, drafts.get(name, ""), stem) for name in names for stem in STEMS[name]):
        flags = [*_PLATFORM, *spelling.march(f"rv64gcv_{ZVQDOTQ.name}"), "-c", "-x", "assembler", "-", "-o", "-"]
        if not process.run([*compiler, *flags], f"{spelling.stem}.vv v1, v2, v3".encode(), timeout=60).status:
            return spelling
    return None


def _probe_linker(linker: tuple[str, ...]) -> str:
    def probe() -> str:
        return process.run([*linker, "--version"], timeout=60).text.partition("(")[0].strip()[:100]

    return cache.cached(("probe linker", linker, process.fingerprint(linker[0])), probe)
