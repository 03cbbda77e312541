"""dpnp arrays and `usm_ndarray`, on their own SYCL queue."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import dpnp
import numpy as np
from dpctl.memory import MemoryUSMDevice, USMAllocationError
from dpnp.exceptions import ExecutionPlacementError
from dpnp.tensor import get_coerced_usm_type, reshape, usm_ndarray

from .. import dtypes
from .._arrays import UsmArrays
from ..backends import Queue
from ..backends.sycl import DeviceQueue, release_finished
from ..layout import Layout
from . import Allocator, Survey, huge_pages, recycled_usm

ARRAY_TYPES = (dpnp.ndarray, usm_ndarray)
FIXED_IN_PLACE = True
_c_interface = UsmArrays(usm_ndarray, dpnp.ndarray)


class QueueMismatchError(ValueError, ExecutionPlacementError):
    """dpnp raises the first of these for operands and the second for `out`."""


def _usm(array: Any) -> Any:
    return array if isinstance(array, usm_ndarray) else array.get_array()


def inspect(array: Any) -> tuple[int, Hashable]:
    usm = _usm(array)
    address = usm._pointer
    place = usm.sycl_queue, usm.usm_type, usm is array
    return address, (usm.shape, usm.strides, usm.dtype, usm.flags.writable, place, address & 15)


def layout(array: Any, name: str) -> Layout:
    usm = _usm(array)
    dtype = dtypes.supported(usm.dtype, name)
    return Layout(usm.shape, usm.strides, dtype, usm._pointer, usm.flags.writable)


def queue(arrays: Sequence[Any]) -> Queue:
    first = arrays[0].sycl_queue
    if any(array.sycl_queue != first for array in arrays):
        raise QueueMismatchError(
            "the arrays are on different SYCL queues; move them to one with to_device()"
        )
    return DeviceQueue(first)


def _check_type(dtype: dtypes.DType) -> None:
    if dtype in (dtypes.bfloat16, dtypes.int4):
        raise TypeError(f"dpnp has no {dtype}")


def allocator(arrays: Sequence[Any], layout: Layout) -> Allocator:
    _check_type(layout.dtype)
    shape, dtype, order = layout.shape, layout.dtype, layout.order
    usm_type = get_coerced_usm_type([array.usm_type for array in arrays])
    place = {"queue": arrays[0].sycl_queue}
    plain = all(isinstance(array, usm_ndarray) for array in arrays)
    size, on_cpu = math.prod(shape) * dtype.itemsize, arrays[0].sycl_device.is_cpu
    huge = on_cpu and size >= huge_pages.WORTHWHILE_BYTES
    recycled = on_cpu and size in recycled_usm.SIZES

    def allocate() -> tuple[Any, int]:
        release_finished()
        try:
            buffer = recycled_usm.memory(size, usm_type, **place) if recycled else usm_type
            usm = usm_ndarray(shape, dtype, buffer=buffer, order=order, buffer_ctor_kwargs=place)
        except USMAllocationError:
            raise MemoryError(f"the device has no room for an array of shape {shape}") from None
        if huge:
            huge_pages.request(usm._pointer, usm.nbytes)
        return usm if plain else dpnp.ndarray._create_from_usm_ndarray(usm), usm._pointer

    return allocate


def finish(result: Any, given: bool) -> Any:
    return result


def survey(arrays: list[Any]) -> Survey:
    any_memory = MemoryUSMDevice.__base__
    return _c_interface.survey(arrays, arrays[0].itemsize, any_memory)


def cut(flat: Any, count: int, shape: tuple[int, int]) -> Sequence[Any]:
    first = reshape(_usm(flat)[: math.prod(shape)], shape)
    if not isinstance(flat, usm_ndarray):
        first = dpnp.ndarray._create_from_usm_ndarray(first)
    return _c_interface.repeated(first, count, first.nbytes)


def written(arrays: Sequence[Any]) -> None:
    pass


def owners(arrays: list[Any]) -> list[Any]:
    return []


def wait(like: Any) -> None:
    like.sycl_queue.wait()


def to_numpy(array: Any) -> np.ndarray:
    return np.asarray(dpnp.asnumpy(array))


def from_numpy(values: np.ndarray, like: Any) -> Any:
    _check_type(values.dtype)
    array = dpnp.asarray(values, sycl_queue=like.sycl_queue, usm_type=like.usm_type)
    return array.get_array() if isinstance(like, usm_ndarray) else array


class _Pickled:
    """dpnp arrays do not pickle. This comes back as one, on the default queue of a like device."""

    def __init__(self, array: Any) -> None:
        place = {"device": array.sycl_device.filter_string, "usm_type": array.usm_type}
        self._recipe = functools.partial(dpnp.asarray, **place), (to_numpy(array),)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def picklable(array: Any) -> Any:
    return _Pickled(array)
