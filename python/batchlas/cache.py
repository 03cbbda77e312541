"""Compiled kernels on disk. The cache is disposable: a kernel that is not there is built again."""

import contextlib
import functools
import hashlib
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from . import storage

#: Past this size, the kernels that were used least recently make room.
MAX_BYTES = 256 << 20
#: A draft this old was left by a process that died.
_ABANDONED_SECONDS = 3600
_DIGEST_BYTES = 32


def directory() -> Path:
    return storage.root() / "kernels"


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
    """The entry's binary, or None if it is missing, damaged, or someone else could have made it."""
    path = directory() / name
    try:
        with path.open("rb") as file:
            status, content = os.fstat(file.fileno()), file.read()
    except OSError:
        return None
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    binary = content[_DIGEST_BYTES:]
    return binary if content[:_DIGEST_BYTES] == _checksum(name, binary) else None


def fetch(name: str, build: Callable[[], bytes]) -> bytes:
    if not (binary := read(name)):
        write(name, binary := build())
    return binary


def write(name: str, binary: bytes) -> None:
    """A full or read-only folder only costs compile time."""
    with contextlib.suppress(OSError):
        storage.write(directory() / name, _checksum(name, binary) + binary)
        _trim()


def _trim() -> None:
    total = 0
    for path, status in sorted(storage.files(directory()), key=lambda x: -x[1].st_mtime):
        total += status.st_size
        abandoned = storage.is_draft(path) and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if total > MAX_BYTES or abandoned:
            path.unlink(missing_ok=True)
