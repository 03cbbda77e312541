"""dpnp arrays and `usm_ndarray`, on their own SYCL queue."""

from collections.abc import Hashable, Sequence
from typing import Any

import dpnp
from dpnp.exceptions import ExecutionPlacementError
from dpnp.tensor import get_coerced_usm_type, usm_ndarray

from .. import dtypes
from ..backends import Queue
from ..backends.sycl import DeviceQueue, release_finished
from ..layout import Layout
from . import Allocator

ARRAY_TYPES = (dpnp.ndarray, usm_ndarray)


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


def allocator(arrays: Sequence[Any], layout: Layout) -> Allocator:
    if layout.dtype == dtypes.bfloat16:
        raise TypeError("dpnp has no bfloat16")
    shape, dtype, order = layout.shape, layout.dtype, layout.order
    usm_type = get_coerced_usm_type([array.usm_type for array in arrays])
    place = {"queue": arrays[0].sycl_queue}
    plain = all(isinstance(array, usm_ndarray) for array in arrays)

    def allocate() -> tuple[Any, int]:
        release_finished()
        usm = usm_ndarray(shape, dtype, buffer=usm_type, order=order, buffer_ctor_kwargs=place)
        return usm if plain else dpnp.ndarray._create_from_usm_ndarray(usm), usm._pointer

    return allocate


def finish(result: Any, given: bool) -> Any:
    return result
