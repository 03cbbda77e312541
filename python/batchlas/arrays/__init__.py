"""The array libraries. Each is imported only when one of its arrays is passed."""

import importlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from .. import dtypes
from .._arrays import types_in
from ..backends import Queue
from ..layout import Layout
from . import dlpack

#: Makes a new array, and returns it with its address.
type Allocator = Callable[[], tuple[Any, int]]


#: `Matrices` in matrices.hpp, and an array of each kind.
type Survey = tuple[Any, list[Any]]


class Library(Protocol):
    #: Whether an array object keeps its memory and strides for life.
    FIXED_IN_PLACE: bool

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

    def survey(self, arrays: list[Any]) -> Survey:
        """Describes many arrays. Those of a kind differ only in address, sizes and strides."""

    def cut(self, flat: Any, count: int, shape: tuple[int, int]) -> Sequence[Any]:
        """Views of the `count` matrices that fill a vector."""

    def written(self, arrays: Sequence[Any]) -> None:
        """Says that a kernel has changed these arrays."""

    def owners(self, arrays: list[Any]) -> list[Any]:
        """The fewest arrays that `written` needs in place of these."""

    def wait(self, like: Any) -> None:
        """Returns when the work that is queued where `like` is has been done."""

    def to_numpy(self, array: Any) -> np.ndarray:
        """Its values on the host, once they are ready."""

    def from_numpy(self, values: np.ndarray, like: Any) -> Any:
        """An array of these contiguous values, where `like` is."""

    def picklable(self, array: Any) -> Any:
        """What unpickles as this array."""


#: Array types that have been seen.
LIBRARIES: dict[type, Library] = {}


def adopt(inputs: dict[str, Any], out: Any = None) -> tuple[Library, list[Any]]:
    """The arrays' one library, and the inputs as its arrays: lists and numbers become NumPy's."""
    known = {LIBRARIES.get(type(x)) for x in (*inputs.values(), *[out] * (out is not None))}
    if len(known) == 1 and (library := known.pop()):
        return library, list(inputs.values())
    plain = list | tuple | int | float | complex | np.generic
    inputs = {name: np.asarray(x) if isinstance(x, plain) else x for name, x in inputs.items()}
    if dlpack.is_foreign(out):
        raise TypeError("DLPack arrays of other libraries may be inputs, but not the output")
    for name in [name for name, x in inputs.items() if dlpack.is_foreign(x)]:
        present = filter(None, map(dlpack.native_library, (out, *inputs.values())))
        inputs[name] = dlpack.borrowed(inputs[name], name, next(present, None))
    named = inputs if out is None else inputs | {"the output": out}
    handlers = set(map(dlpack.native_library, named.values()))
    if len(handlers) == 1 and None not in handlers:
        module = importlib.import_module(f"{__name__}.{handlers.pop()}")
        if all(isinstance(x, module.ARRAY_TYPES) for x in named.values()):
            LIBRARIES.update({type(x): module for x in named.values()})
            return module, list(inputs.values())
    kinds = ", ".join(
        f"{name} is a {type(x).__module__}.{type(x).__name__}" for name, x in named.items()
    )
    raise TypeError(
        f"arrays must come from one library (dpnp, NumPy, PyTorch or CuPy), but {kinds}"
    )


def is_foreign(array: Any) -> bool:
    return type(array) not in LIBRARIES and dlpack.is_foreign(array)


def library_of(array: Any) -> Library:
    return LIBRARIES.get(type(array)) or adopt({"the array": array})[0]


def adopt_each(first: Any, items: Sequence[Any], name: str, written: bool = False) -> list[Any]:
    """Every item as an array of the same library as `first`."""
    library = library_of(first)
    strangers = {x for x in types_in(items) if LIBRARIES.get(x) is not library}

    def adopted(item: Any) -> Any:
        if written:
            adopt({"a[0]": first}, item)
            return item
        return adopt({"a[0]": first, f"an item of {name}": item})[1][1]

    return [adopted(x) if type(x) in strangers else x for x in items] if strangers else list(items)


def aligned_bytes(library: Library, arrays: Sequence[Any], size: int) -> Any:
    """New bytes beside `arrays` that start on a cache line."""
    array, address = library.allocator(arrays, Layout.fresh((size + 128,), dtypes.uint8))()
    return array[-address % 128 :][:size]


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
