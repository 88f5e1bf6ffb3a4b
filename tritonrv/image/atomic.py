"""Writing files so that a reader sees the old one or the new one, and a failure leaves nothing."""

import contextlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from tritonrv.errors import Error


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write all the files. None is replaced until every one is safely written."""
    path = Path()
    try:
        with contextlib.ExitStack() as cleanup:
            drafts = {}
            for path, data in contents.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                drafts[path] = _Draft(path, data, cleanup)
            for path in contents:
                drafts[path].publish()
    except OSError as error:
        raise Error(f"can't write {path}: {error.strerror}") from None


class _Draft:
    """A file that is being written. If the file system allows, it has no name yet, so a kill leaves no trace."""

    def __init__(self, path: Path, data: bytes, cleanup: contextlib.ExitStack) -> None:
        self.path, self.temporary = path, path.with_name(f".tritonrv-{secrets.token_hex(8)}")
        mode = 0o777 if path.suffix == ".elf" else 0o666  # as a linker leaves a program
        cleanup.callback(self.temporary.unlink, missing_ok=True)
        try:
            self.descriptor, self.named = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode), False
        except (OSError, AttributeError):  # a Python that was built against an old C library lacks the flag
            self.descriptor, self.named = os.open(self.temporary, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode), True
        cleanup.callback(os.close, self.descriptor)
        with open(self.descriptor, "wb", closefd=False) as file:
            file.write(data)

    def publish(self) -> None:
        if not self.named:
            # Any directory descriptor makes Python call linkat, which can follow the link in /proc.
            os.link(f"/proc/self/fd/{self.descriptor}", self.temporary, src_dir_fd=self.descriptor)
        os.replace(self.temporary, self.path)
