"""Memory for new dpnp arrays on a CPU, from recent ones that nothing refers to any more."""

from collections.abc import Hashable, Iterable
from itertools import accumulate
from typing import Any

from dpctl.memory import MemoryUSMDevice, MemoryUSMHost, MemoryUSMShared

from ..backends.sycl import catch_up, owner_count
from .recycling import KEPT_BLOCKS, KEPT_BYTES, LARGEST

#: The runtime reuses smaller blocks itself.
SIZES = range(4096, LARGEST + 1)

_KINDS = {"device": MemoryUSMDevice, "shared": MemoryUSMShared, "host": MemoryUSMHost}
#: Newest first. It is replaced and never changed, so threads need no lock.
_recent: list[tuple[Hashable, Any]] = []


def _unused(blocks: Iterable[Any]) -> Any:
    # Copying before counting keeps two threads from taking the same block.
    handles = (type(block)(block) for block in blocks)
    return next((handle for handle in handles if owner_count(handle) == 2), None)


def memory(size: int, usm_type: str, queue: Any) -> Any:
    """A copy of a block's handle. Each copy is an owner, and so is dpnp's unfinished work."""
    global _recent
    kind, wanted, recent = _KINDS[usm_type], (size, usm_type, queue), _recent
    alike = [block for found, block in recent if found == wanted]
    if (handle := _unused(alike)) is not None:
        return handle
    totals = accumulate(block.nbytes for _, block in recent[: KEPT_BLOCKS - 1])
    kept = sum(size + total <= KEPT_BYTES for total in totals)
    # A loop that is this far ahead of the device would never find one of its blocks free.
    if alike and any(owner_count(block) > 1 for _, block in recent[kept:]):
        catch_up(queue)
        if (handle := _unused(alike)) is not None:
            return handle
    block = kind(size, queue=queue)
    handle, _recent = kind(block), [(wanted, block), *recent[:kept]]
    return handle
