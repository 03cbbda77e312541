"""Large new host arrays ask for huge pages, as NumPy's do.

Faulting an output in 4 KiB at a time takes several times as long as computing it.
"""

import ctypes
import mmap

WORTHWHILE_BYTES = 4 << 20

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def request(address: int, size: int) -> None:
    """Only advice: nothing changes if the system refuses it."""
    skipped = -address % mmap.PAGESIZE
    _madvise(
        address + skipped, (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE, mmap.MADV_HUGEPAGE
    )
