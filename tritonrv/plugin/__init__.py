"""The back end and driver that Triton sees. Only this package touches Triton's internals.

Every `import triton` loads `compiler.py` and `driver.py`, so those two import the rest lazily.
`replacements.py` lists everything that is changed in Triton while a device is open.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec

from tritonrv.errors import Error
from tritonrv.versions import problem_with


def _problem_with_triton() -> str | None:
    import triton

    return problem_with("triton", triton.__version__)


class _VersionGuard:
    """Refuses to import this package's modules under a Triton that we don't support, and says what to do.

    The exceptions are `compiler.py` and `driver.py`, which Triton itself imports. It gets `unsupported.py` in their
    place. A module in a sub-package is refused too, because Python imports the sub-package first.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.rpartition(".")
        if package != __name__ or not (problem := _problem_with_triton()):
            return None
        if module not in ("compiler", "driver"):
            raise Error(problem)
        return importlib.util.spec_from_file_location(name, os.path.join(__path__[0], "unsupported.py"))


# Triton imports this package while it loads. If we are imported first, asking for its version loads it now, which keeps
# the import from being circular. The guard must be in place by then.
sys.meta_path.insert(0, _VersionGuard)
if not _problem_with_triton():
    sys.meta_path.remove(_VersionGuard)
