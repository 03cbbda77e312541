"""The user's own folder of kernels and saved tuning, which threads and processes may share."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

#: Our files are named by a SHA-256 digest. Any other file is the user's, and is left alone.
_OUR_NAMES = re.compile(r"[0-9a-f]{64}(\.json)?(\.\w+\.draft)?")


def root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "batchlas")
    return Path(os.environ.get("BATCHLAS_CACHE_DIR") or default).expanduser()


def write(path: Path, content: bytes) -> None:
    """Readers see the whole file or none of it. Only its owner can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(".draft", f"{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def is_draft(path: Path) -> bool:
    return path.suffix == ".draft"


def files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in folder.glob("*"):
        # Another process may just have removed it.
        with contextlib.suppress(FileNotFoundError):
            if _OUR_NAMES.fullmatch(path.name):
                yield path, path.stat()
