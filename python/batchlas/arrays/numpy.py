"""NumPy arrays, which the SYCL CPU device reads where they lie."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .. import dtypes
from .._arrays import RecycledNumpy, address_of, survey_numpy
from ..backends import Queue
from ..backends.sycl import host_queue
from ..layout import Layout
from . import Allocator, Survey, element_strides, recycling

ARRAY_TYPES = np.ndarray
FIXED_IN_PLACE = True
#: `malloc` reuses smaller blocks itself.
RECYCLED_SIZES = range(128 << 10, recycling.LARGEST + 1)
_recycled = RecycledNumpy(recycling.KEPT_BYTES, recycling.KEPT_BLOCKS)


def inspect(array: Any) -> tuple[int, Hashable]:
    address, dtype = address_of(array), array.dtype
    # Equal types may still differ in their scalars, as long and long long do.
    key: Any = type(array), array.shape, array.strides, dtype, dtype.num, array.flags.writeable
    return address, (key, address & 15)


def layout(array: Any, name: str) -> Layout:
    if hasattr(array, "mask") or type(array).__array_ufunc__ is not np.ndarray.__array_ufunc__:
        raise TypeError(
            f"{name} is a {type(array).__name__}, which means more than its numbers (a mask, "
            "units); pass a plain array"
        )
    dtype = dtypes.supported(array.dtype, name)
    if not array.flags.aligned:
        raise ValueError(f"{name} is unaligned in memory; pass a copy")
    strides = element_strides(array, name)
    return Layout(array.shape, strides, dtype, address_of(array), array.flags.writeable)


def queue(arrays: Sequence[Any]) -> Queue:
    return host_queue()


def allocator(arrays: Sequence[Any], layout: Layout) -> Allocator:
    empty = functools.partial(np.empty, layout.shape, layout.dtype, layout.order)
    recycled = layout.span[1] in RECYCLED_SIZES

    def allocate() -> tuple[Any, int]:
        array = _recycled.call(empty) if recycled else empty()
        return array, address_of(array)

    return allocate


def finish(result: Any, given: bool) -> Any:
    return result if given or result.ndim else result[()]


def survey(arrays: list[Any]) -> Survey:
    return survey_numpy(arrays, arrays[0].itemsize)


def cut(flat: Any, count: int, shape: tuple[int, int]) -> Sequence[Any]:
    return list(flat.reshape(count, *shape))


def written(arrays: Sequence[Any]) -> None:
    pass


def owners(arrays: list[Any]) -> list[Any]:
    return []


def wait(like: Any) -> None:
    pass


def to_numpy(array: Any) -> np.ndarray:
    return np.asarray(array)


def from_numpy(values: np.ndarray, like: Any) -> Any:
    return values


def picklable(array: Any) -> Any:
    return array
