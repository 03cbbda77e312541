"""Options as people type them."""

import argparse
import math
import re
from pathlib import Path

from .. import dtypes
from ..bench import libraries

_TYPE_NAMES = {
    **{short: dtype for dtype, short in dtypes.KERNEL_NAMES.items()},
    **{dtype.name: dtype for dtype in dtypes.KERNEL_NAMES},
    "half": dtypes.float16,
    "single": dtypes.float32,
    "double": dtypes.float64,
}


def words(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,;]+", text.lower()) if word]


def choice(text: str) -> str:
    return text.strip().lower().replace("_", "-")


def shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[\s,;x*\u00d7]\s*", text.lower().strip("()[] "))
    if len(sizes) not in (1, 3) or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK in positive whole numbers")
    return tuple(map(int, sizes)) * (3 // len(sizes))


def dtype(text: str) -> dtypes.DType:
    name = text.strip().lower().rpartition(".")[2].replace("fp", "f")
    if name not in _TYPE_NAMES:
        choices = ", ".join(x.name for x in dtypes.KERNEL_NAMES)
        raise argparse.ArgumentTypeError(f"{text!r} is not among {choices}")
    return _TYPE_NAMES[name]


def dtype_list(text: str) -> list[dtypes.DType]:
    return [dtype(word) for word in words(text) or [text]]


def count(text: str) -> int:
    """Also 1e6, 1_000_000 and 1,000,000."""
    digits = text.strip().lower()
    if re.fullmatch(r"\d{1,3}([,_ ]\d{3})+", digits):
        digits = re.sub(r"\D", "", digits)
    if not (match := re.fullmatch(r"(0*[1-9]\d*)(?:e\+?(\d\d?))?", digits)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(int(match[1]) * 10 ** int(match[2] or 0))


def seconds(text: str) -> float:
    number = re.fullmatch(r"(\d+\.?\d*|\.\d+) *s?", text.strip().lower())
    if not number or not 0 < float(number[1]) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return float(number[1])


def new_file(text: str) -> Path:
    """Refuses now what could not be written after the work."""
    path = Path(text).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file name in an existing folder")
    return path


def add_device(parser: argparse.ArgumentParser, default: str | None = "cpu") -> None:
    parser.add_argument(
        "--device",
        type=lambda text: {"hip": "cuda", "rocm": "cuda"}.get(choice(text), choice(text)),
        choices=libraries.DEVICES,
        default=default,
        help="gpu is SYCL's, and cuda is PyTorch's or CuPy's NVIDIA or AMD GPU",
    )
