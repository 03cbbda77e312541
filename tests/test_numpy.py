"""NumPy results, whose memory may come from earlier ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import batchlas as bl
from support import run_python

pytestmark = pytest.mark.only("cpu")

ONES = np.ones((999, 8, 8))


def test_a_results_memory_is_reused_only_when_nothing_refers_to_it():
    view = bl.matmul(ONES, ONES)[5:]
    exported = memoryview(bl.matmul(ONES, ONES))
    dropped = bl.matmul(ONES, ONES).ctypes.data
    taken_by_numpy = np.empty_like(ONES)
    result = bl.matmul(ONES, 2 * ONES)
    assert result.ctypes.data == dropped != taken_by_numpy.ctypes.data
    assert (view == 8).all() and (np.asarray(exported) == 8).all() and (result == 16).all()


@pytest.mark.parametrize("count", [0, 3, 500, 2000, 300_000])
def test_a_result_is_an_ordinary_array(count):
    result = bl.matmul(ONES, ONES)
    assert result.flags.owndata and result.base is None
    result.resize((count, 8, 8), refcheck=False)
    assert (result[:999] == 8).all() and not result[999:].any()
    del result
    assert (bl.matmul(ONES, ONES) == 8).all()


def test_other_arrays_keep_numpys_allocator():
    usual = get_handler_name()
    assert get_handler_name(bl.matmul(ONES, ONES)) == "batchlas"
    assert get_handler_name() == usual == "default_allocator"


def test_the_memory_of_dropped_results_is_bounded():
    code = """
    import resource, batchlas, numpy
    a = numpy.ones((60_000, 8, 8))
    batchlas.matmul(a, a)
    peak_kib = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    before = peak_kib()
    for skipped in range(1, 20):
        batchlas.matmul(a[skipped:], a[skipped:])
    print(peak_kib() - before)
    alive_at_exit = batchlas.matmul(a, a)
    """
    assert int(run_python(code)) < 160 << 10


def test_threads_that_share_a_brief_kernel_get_their_own_results():
    def products(seed):
        a = np.full((50, 4, 4), float(seed))
        return all((bl.matmul(a, a) == 4 * seed**2).all() for _ in range(300))

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(products, range(16)))
