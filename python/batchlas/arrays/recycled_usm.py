"""Memory for new dpnp arrays on a CPU, from recent ones that nothing refers to any more.

SYCL's CPU runtime maps fresh pages for each allocation, and faulting them in takes several times
as long as a product does. NumPy and PyTorch get the same reuse from `malloc`.
"""

from collections.abc import Hashable
from itertools import accumulate
from typing import Any

from dpctl.memory import MemoryUSMDevice, MemoryUSMHost, MemoryUSMShared

from ..backends.sycl import owner_count

KEPT_BYTES, KEPT_BLOCKS = 128 << 20, 16
#: The runtime reuses smaller blocks itself. Two of the largest fit, for a loop that holds one.
SIZES = range(4096, KEPT_BYTES // 2 + 1)

_KINDS = {"device": MemoryUSMDevice, "shared": MemoryUSMShared, "host": MemoryUSMHost}
#: Newest first. It is replaced and never changed, so threads need no lock.
_recent: list[tuple[Hashable, Any]] = []


def memory(size: int, usm_type: str, queue: Any) -> Any:
    """A copy of a block's handle. Each copy is an owner, and so is dpnp's unfinished work."""
    global _recent
    kind, wanted = _KINDS[usm_type], (size, usm_type, queue)
    for found, block in _recent:
        # Copying before counting keeps two threads from taking the same block.
        if found == wanted and owner_count(handle := kind(block)) == 2:
            return handle
    block = kind(size, queue=queue)
    handle, newest = kind(block), [(wanted, block), *_recent][:KEPT_BLOCKS]
    totals = accumulate(block.nbytes for _, block in newest)
    _recent = [entry for entry, total in zip(newest, totals, strict=True) if total <= KEPT_BYTES]
    return handle
