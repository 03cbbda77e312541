"""The array libraries. Each is imported only when one of its arrays is passed."""

import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from ..backends import Queue
from ..layout import Layout

#: The top-level module that defines an array type, and the module here that handles it.
_HANDLERS = {"numpy": "numpy", "dpnp": "dpnp", "torch": "torch", "cupy": "cupy"}

#: Makes a new array, and returns it with its address.
Allocator = Callable[[], tuple[Any, int]]


class Library(Protocol):
    def inspect(self, array: Any) -> tuple[int, Hashable]:
        """Its address, and a key for all else that a plan depends on. Every call runs this."""

    def layout(self, array: Any, name: str) -> Layout:
        """Describes the array, or refuses it."""

    def queue(self, arrays: Sequence[Any]) -> Queue:
        """Where these arrays are, which must be one place."""

    def allocator(self, arrays: Sequence[Any], layout: Layout) -> Allocator:
        """For arrays that are where these are, with a C or Fortran layout."""

    def finish(self, result: Any, given: bool) -> Any:
        """What the call returns, once `result` is written. `given` says that it was `out`."""


#: Array types that have been seen.
LIBRARIES: dict[type, Library] = {}


def library_of(array: Any) -> Library | None:
    kind = type(array)
    if kind not in LIBRARIES:
        roots = (base.__module__.partition(".")[0] for base in kind.__mro__)
        name = next((_HANDLERS[root] for root in roots if root in _HANDLERS), None)
        if name is None:
            return None
        module = importlib.import_module(f"{__name__}.{name}")
        if not isinstance(array, module.ARRAY_TYPES):
            return None
        LIBRARIES[kind] = module
    return LIBRARIES[kind]


def adopt(a: Any, b: Any, out: Any) -> tuple[Library, Any, Any]:
    """The arrays' one library, and the operands: lists and numbers become NumPy arrays."""
    a, b = (
        np.asarray(x) if isinstance(x, list | tuple | int | float | complex | np.generic) else x
        for x in (a, b)
    )
    named = {"a": a, "b": b} if out is None else {"a": a, "b": b, "the output": out}
    kinds = {name: f"{type(x).__module__}.{type(x).__name__}" for name, x in named.items()}
    found = []
    for name, array in named.items():
        library = library_of(array)
        if library is None:
            raise TypeError(f"{name} is a {kinds[name]}, not a dpnp, NumPy, PyTorch or CuPy array")
        found.append(library)
    if any(library is not found[0] for library in found):
        listed = ", ".join(f"{name} is a {kind}" for name, kind in kinds.items())
        raise TypeError(f"the arrays must come from one library, but {listed}")
    return found[0], a, b


def one_place(places: Sequence[Any], what: str) -> Any:
    if any(place != places[0] for place in places):
        raise ValueError(f"the arrays are on different {what}: {', '.join(map(str, places))}")
    return places[0]


def element_strides(array: Any, name: str) -> tuple[int, ...]:
    """For NumPy and CuPy, whose strides count bytes."""
    axes = list(zip(array.shape, array.strides, strict=True))
    if array.size and any(extent > 1 and stride % array.itemsize for extent, stride in axes):
        raise ValueError(f"{name} is unaligned: its strides are not whole elements; pass a copy")
    return tuple(stride // array.itemsize for _, stride in axes)
