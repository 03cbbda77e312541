"""show the size of the kernel cache, or clear it"""

import argparse
from pathlib import Path

from .. import cache, storage, tuning
from . import options as typed

EXAMPLES = """\
  batchlas cache
  batchlas cache clear             compiled kernels, which are built again when needed
  batchlas cache clear --tuning    saved tuning as well
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", type=typed.choice, nargs="?", choices=("size", "clear"))
    parser.add_argument("--tuning", action="store_true", help="clear saved tuning too")


def _size(folder: Path, what: str) -> str:
    sizes = [status.st_size for _, status in storage.files(folder)]
    return f"{len(sizes)} {what}, {sum(sizes) / 1e6:.1f} MB, in {folder}"


def summary() -> str:
    return f"{_size(cache.directory(), 'kernels')}\n{_size(tuning.directory(), 'tuning records')}"


def run(options: argparse.Namespace) -> None:
    if options.action == "clear":
        for folder in [cache.directory(), *[tuning.directory()] * options.tuning]:
            for path, _ in storage.files(folder):
                path.unlink(missing_ok=True)
    print(summary())
