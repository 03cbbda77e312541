"""CuPy arrays on NVIDIA and AMD GPUs."""

from collections.abc import Hashable, Sequence
from typing import Any

import cupy
import numpy as np

from .. import dtypes
from .._arrays import survey_cupy
from ..backends import Queue, StreamQueue
from ..layout import Layout
from . import Allocator, Survey, element_strides, one_place

ARRAY_TYPES = cupy.ndarray
FIXED_IN_PLACE = True


def inspect(array: Any) -> tuple[int, Hashable]:
    memory = array.data
    address = memory.ptr
    return address, (array.shape, array.strides, array.dtype, memory.device_id, address & 15)


def layout(array: Any, name: str) -> Layout:
    dtype = dtypes.supported(array.dtype, name)
    if array.data.ptr % dtype.itemsize:
        raise ValueError(f"{name} is unaligned in memory; pass a copy")
    return Layout(array.shape, element_strides(array, name), dtype, array.data.ptr)


def queue(arrays: Sequence[Any]) -> Queue:
    ordinal = one_place([array.device.id for array in arrays], "GPUs")
    return StreamQueue(
        cupy.cuda.runtime.is_hip, ordinal, lambda device: cupy.cuda.get_current_stream(device).ptr
    )


def allocator(arrays: Sequence[Any], layout: Layout) -> Allocator:
    shape, dtype, order, ordinal = layout.shape, layout.dtype, layout.order, arrays[0].device.id

    def allocate() -> tuple[Any, int]:
        with cupy.cuda.Device(ordinal):
            array = cupy.empty(shape, dtype, order)
        return array, array.data.ptr

    return allocate


def finish(result: Any, given: bool) -> Any:
    return result


def survey(arrays: list[Any]) -> Survey:
    return survey_cupy(arrays, arrays[0].itemsize, cupy.ndarray, cupy.cuda.MemoryPointer)


def cut(flat: Any, count: int, shape: tuple[int, int]) -> Sequence[Any]:
    return list(flat.reshape(count, *shape))


def written(arrays: Sequence[Any]) -> None:
    pass


def owners(arrays: list[Any]) -> list[Any]:
    return []


def wait(like: Any) -> None:
    cupy.cuda.get_current_stream(like.device.id).synchronize()


def to_numpy(array: Any) -> np.ndarray:
    return np.asarray(array.get())


def from_numpy(values: np.ndarray, like: Any) -> Any:
    with like.device:
        return cupy.asarray(values)


def picklable(array: Any) -> Any:
    return array
