"""The on-disk cache. An entry is one file, named for all that went into it, and starts with its own checksum.

Entries appear whole or not at all, so processes share the folder without locks. A damaged entry is made again, and a
folder that is full or read-only only costs time.
"""

import contextlib
import functools
import hashlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tritonrv.errors import Error
from tritonrv.image.atomic import write_files

T = TypeVar("T")

_FORMAT = "v1"
_SHARDS = 256
_SIZE_LIMIT = 1 << 30
_CHECKSUM_BYTES = 32


def folder() -> Path:
    if chosen := os.environ.get("TRITONRV_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tritonrv")


@functools.cache
def sources_digest() -> str:
    """Return a hash that changes with any edit to tritonrv's Python code."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        with contextlib.suppress(OSError):
            digest.update(os.fsencode(path.relative_to(package)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def digest_of(*parts: object) -> str:
    """Hash the parts. Each must be bytes, or something whose repr is the same in every process."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


def cached(key: tuple[object, ...], make: Callable[[], T]) -> T:
    """Return the value that is stored for the key, or else call `make`, which must depend on nothing but the key."""
    name = digest_of(*key)
    path = folder() / _FORMAT / name[:2] / name[2:]
    # A module that an old entry names may be gone, so unpickling can raise almost anything.
    with contextlib.suppress(Exception):
        entry = path.read_bytes()
        checksum, pickled = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum == _checksum(name, pickled):
            found: T = pickle.loads(pickled)
            return found
    value = make()
    data = pickle.dumps(value)
    with contextlib.suppress(Error, OSError):
        _trim(path.parent)
    with contextlib.suppress(Error):
        write_files({path: _checksum(name, data) + data})
    return value


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _trim(shard: Path) -> None:
    """Drop the oldest entries of one subfolder, down to its share of the limit."""
    room = _SIZE_LIMIT // _SHARDS
    entries = [(entry.stat(), entry) for entry in shard.iterdir() if not entry.name.startswith(".")]
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        room -= status.st_size
        if room < 0:
            entry.unlink(missing_ok=True)
