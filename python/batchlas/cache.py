"""Compiled kernels on disk. The cache is disposable: a kernel that is not there is built again."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32


def directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "batchlas")
    return Path(os.environ.get("BATCHLAS_CACHE_DIR") or default).expanduser() / "kernels"


def header_directory() -> Path:
    return Path(__file__).parent / "kernels"


@functools.cache
def headers() -> list[tuple[str, str]]:
    """The name and text of every kernel header."""
    root = header_directory()
    return [(str(path.relative_to(root)), path.read_text()) for path in sorted(root.rglob("*.hpp"))]


@functools.cache
def _headers_digest() -> str:
    return hashlib.sha256(repr(headers()).encode()).hexdigest()


def key(*identity: object) -> str:
    """Names the entry for a source, options, compiler, driver and device, under today's headers."""
    return hashlib.sha256(repr((_headers_digest(), identity)).encode()).hexdigest()


def _checksum(name: str, binary: bytes) -> bytes:
    return hashlib.sha256(name.encode() + binary).digest()


def read(name: str) -> bytes | None:
    """The entry's binary, or None if it is missing or damaged."""
    try:
        content = (directory() / name).read_bytes()
    except OSError:
        return None
    binary = content[_DIGEST_BYTES:]
    return binary if content[:_DIGEST_BYTES] == _checksum(name, binary) else None


def fetch(name: str, build: Callable[[], bytes]) -> bytes:
    if not (binary := read(name)):
        write(name, binary := build())
    return binary


def write(name: str, binary: bytes) -> None:
    """Readers see the whole entry or none. A full or read-only folder only costs compile time."""
    folder = directory()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as private:
            draft = Path(private, name)
            draft.write_bytes(_checksum(name, binary) + binary)
            draft.replace(folder / name)
