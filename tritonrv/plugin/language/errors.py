"""Triton's compile errors, made into ours as well.

Triton numbers lines from the start of the function, names no file, and leaves the cause of an error in a called
function to the traceback. The same exception object gets our wording, and stays an instance of its own class.
"""

from typing import Any

from triton.compiler import errors

from tritonrv.compiler.frontend.locations import called_from
from tritonrv.errors import CompileError, Location


class CompilationError(errors.CompilationError, CompileError):  # type: ignore[misc]
    location: Location
    reason: str

    def __reduce__(self) -> tuple[Any, ...]:
        return (*super().__reduce__(), vars(self))


class CompileTimeAssertionFailure(CompilationError, errors.CompileTimeAssertionFailure):  # type: ignore[misc]
    """The autotuner passes over a config that raises this."""


class UnsupportedLanguageConstruct(CompilationError, errors.UnsupportedLanguageConstruct):  # type: ignore[misc]
    pass


_OURS = {
    errors.CompileTimeAssertionFailure: CompileTimeAssertionFailure,
    errors.UnsupportedLanguageConstruct: UnsupportedLanguageConstruct,
}


def locate(error: Any, here: Location) -> None:
    """Reword an error as it leaves the function in which it was raised, at `here`."""
    # If it came from a function that this one called, the error of that function has been reworded already.
    inner = error.__cause__
    while inner and not isinstance(inner, CompilationError):
        inner = inner.__cause__
    if inner:
        error.location, error.reason = called_from(inner.location, here), inner.reason
    else:
        error.location, error.reason = here, error.error_message or ""
        if isinstance(error, errors.CompileTimeAssertionFailure):
            error.reason = f"static assertion failed: {error.reason}".removesuffix(": ")
    error.reason = error.reason or repr(error.__cause__)
    error.message = error.location.explain(error.reason)
    error.__class__ = _OURS.get(type(error), CompilationError)
