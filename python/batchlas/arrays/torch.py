"""PyTorch tensors, on the CPU and on NVIDIA and AMD GPUs."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .. import dtypes
from .._arrays import survey_exchanged
from ..backends import Queue, StreamQueue
from ..layout import Layout
from . import Allocator, Survey, huge_pages, one_place

ARRAY_TYPES = torch.Tensor
# Assigning to `data`, `set_` and `t_` all change a tensor's view.
FIXED_IN_PLACE = False

TORCH_TYPES = {
    dtype: getattr(torch, dtype.name) for dtype in dtypes.KERNEL_NAMES if dtype != dtypes.int4
}
OUR_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}


def _needs_gradient(tensor: Any) -> bool:
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        return True
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def _without_storage(error: Exception) -> TypeError:
    cause = str(error).partition("\n")[0]
    return TypeError(f"only dense tensors with storage can be multiplied: {cause}")


def inspect(tensor: Any) -> tuple[int, Hashable]:
    try:
        address, strides = tensor.data_ptr(), tensor.stride()
    except RuntimeError as error:
        raise _without_storage(error) from None
    return address, (
        tensor.shape,
        strides,
        tensor.dtype,
        tensor.device,
        tensor.is_conj(),
        tensor.is_neg(),
        _needs_gradient(tensor),
        address & 15,
    )


def layout(tensor: Any, name: str) -> Layout:
    if _needs_gradient(tensor):
        raise RuntimeError(
            f"{name} requires grad, but only matmul has a gradient rule: in reverse mode, and "
            "without out, axes, order or an epilogue. detach() it or call under torch.no_grad()"
        )
    if tensor.dtype not in OUR_TYPES:
        raise TypeError(f"{name} has type {tensor.dtype}, which batchlas cannot multiply")
    shape, dtype = tuple(tensor.shape), OUR_TYPES[tensor.dtype]
    if tensor.numel() and not tensor.data_ptr():
        raise TypeError(f"{name} has no memory of its own")
    return Layout(
        shape,
        tensor.stride(),
        dtype,
        tensor.data_ptr(),
        conjugate=tensor.is_conj(),
        negative=tensor.is_neg(),
    )


def queue(arrays: Sequence[Any]) -> Queue:
    device = one_place([tensor.device for tensor in arrays], "devices")
    if device.type == "cpu":
        from ..backends.sycl import host_queue

        return host_queue()
    if device.type == "cuda":
        # The public torch.cuda.current_stream takes longer than the launch itself.
        return StreamQueue(
            bool(torch.version.hip), device.index, torch._C._cuda_getCurrentRawStream
        )
    raise ValueError(f"batchlas has no back end for PyTorch tensors on {device}")


def allocator(arrays: Sequence[Any], layout: Layout) -> Allocator:
    if layout.dtype not in TORCH_TYPES:
        raise TypeError(f"PyTorch has no {layout.dtype}")
    shape, strides = layout.shape, layout.strides
    # It carries the type and the device, which would take longer to pass as keywords.
    like = torch.empty(0, dtype=TORCH_TYPES[layout.dtype], device=arrays[0].device)
    huge = like.is_cpu and layout.span[1] >= huge_pages.WORTHWHILE_BYTES

    def allocate() -> tuple[Any, int]:
        tensor = like.new_empty_strided(shape, strides)
        if huge:
            huge_pages.request(tensor.data_ptr(), tensor.nbytes)
        return tensor, tensor.data_ptr()

    return allocate


def finish(result: Any, given: bool) -> Any:
    if given:
        written([result])
    return result


def survey(arrays: list[Any]) -> Survey:
    Tensor = torch.Tensor
    tests = [Tensor.is_neg] + [Tensor.is_conj] * arrays[0].is_complex()
    tests += [_needs_gradient] * (forward_ad._current_level >= 0)
    tests += [attrgetter("requires_grad")] * torch.is_grad_enabled()

    try:
        return survey_exchanged(arrays, arrays[0].itemsize, Tensor.__dlpack_c_exchange_api__, tests)
    except (BufferError, RuntimeError) as error:
        raise _without_storage(error) from None


def cut(flat: Any, count: int, shape: tuple[int, int]) -> Sequence[Any]:
    return list(flat.view(count, *shape).unbind())


def written(arrays: Sequence[Any]) -> None:
    # Lets autograd notice that a tensor it saved has changed.
    torch.autograd.graph.increment_version(arrays)


def owners(arrays: list[Any]) -> list[Any]:
    bases = (x if x._base is None else x._base for x in arrays)
    return list({id(base): base for base in bases}.values())


def wait(like: Any) -> None:
    if like.is_cuda:
        torch.cuda.current_stream(like.device).synchronize()


def to_numpy(tensor: Any) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return to_numpy(tensor.resolve_neg().view(torch.int16)).view(dtypes.bfloat16)
    return np.asarray(tensor.numpy(force=True))


def from_numpy(values: np.ndarray, like: Any) -> Any:
    if values.dtype == dtypes.bfloat16:
        return from_numpy(values.view(np.int16), like).view(torch.bfloat16)
    return torch.from_numpy(values).to(like.device)


def picklable(array: Any) -> Any:
    return array
