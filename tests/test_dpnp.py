"""dpnp arrays: their types, their queue, and the order of asynchronous work."""

import gc
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchlas as bl
from batchlas import accuracy
from support import operands

pytestmark = pytest.mark.only("cpu")
dpctl = pytest.importorskip("dpctl")
dpnp = pytest.importorskip("dpnp")


@pytest.mark.parametrize("usm_type", ["device", "shared", "host"])
def test_the_result_lives_where_the_operands_do(usm_type):
    queue = dpctl.SyclQueue("cpu")
    a = dpnp.ones((2, 3, 3), usm_type=usm_type, sycl_queue=queue)
    result = bl.matmul(a, a)
    assert (type(result), result.usm_type, result.sycl_queue) == (dpnp.ndarray, usm_type, queue)
    assert (result == 3).all()
    assert type(bl.matmul(a.get_array(), a.get_array())) is dpnp.tensor.usm_ndarray


def test_strided_views():
    a, b = operands((400,), 12, 14, 16)
    x, y = dpnp.asarray(a)[::-1, 1::2, 3:], dpnp.asarray(b)[:, 3:, ::-1]
    out = dpnp.zeros((400, 14, 6), dtype="float32").mT
    assert bl.matmul(x, y, out=out) is out
    assert accuracy.wrong_elements(x.asnumpy(), y.asnumpy(), out.asnumpy()) == 0


def test_bad_input():
    a, elsewhere = (dpnp.ones((2, 2), sycl_queue=dpctl.SyclQueue("cpu")) for _ in "ab")
    with pytest.raises(ValueError, match="different SYCL queues"):
        bl.matmul(a, elsewhere)
    with pytest.raises(TypeError, match="one library"):
        bl.matmul(a, np.ones((2, 2)))
    with pytest.raises(TypeError, match="bfloat16"):
        bl.matmul(a, a, dtype="bfloat16")
    frozen = dpnp.ones_like(a)
    frozen.flags.writable = False
    with pytest.raises(ValueError, match="read-only"):
        bl.matmul(a, a, out=frozen)


@pytest.mark.parametrize("plain", [False, True])
def test_lists_of_any_layout(plain):
    a = dpnp.arange(24.0).reshape(4, 6)
    fortran = dpnp.empty((4, 6), order="F")
    fortran[...] = a
    each = [a, fortran, a[::-1, ::-2], a.T, a[:1], a[:, 2:3], a[:0]] * 2
    left, right = ([x.get_array() if plain else x for x in y] for y in (each, [x.T for x in each]))
    results = bl.grouped_matmul(left, right)
    del left, right
    for x, result in zip(each, results, strict=True):
        like = x @ x.T
        like = like.get_array() if plain else like
        assert type(result) is type(like)
        assert (result.shape, result.sycl_queue) == (like.shape, like.sycl_queue)
        assert result.flags.c_contiguous and result.flags.writable
        assert (dpnp.asnumpy(result) == dpnp.asnumpy(like)).all()


def test_groups_of_plain_arrays_give_a_plain_array():
    a, b = dpnp.ones((5, 3)).get_array(), dpnp.ones((2, 3, 4)).get_array()
    result = bl.grouped_matmul(a, b, group_sizes=[2, 3])
    assert type(result) is type(a) and (dpnp.asnumpy(result) == 3).all()


def test_the_results_of_a_list_own_their_memory():
    ones = [dpnp.ones((40, 40))] * 50
    last = bl.grouped_matmul(ones, ones)[-1]
    memory = last.get_array().usm_data
    twos = [2 * ones[0]] * 50
    assert (bl.grouped_matmul(twos, twos)[-1] == 160).all() and (last == 40).all()
    assert gc.isenabled()
    del last
    unshared = object()
    assert sys.getrefcount(memory) == sys.getrefcount(unshared)


def test_a_later_array_of_a_list_is_looked_at_too():
    a, frozen = dpnp.ones((2, 2)), dpnp.ones((2, 2))
    frozen.flags.writable = False
    with pytest.raises(ValueError, match="different SYCL queues"):
        bl.grouped_matmul([a, dpnp.ones((2, 2), sycl_queue=dpctl.SyclQueue("cpu"))], [a, a])
    with pytest.raises(TypeError, match="one type"):
        bl.grouped_matmul([a, a.astype("int64")], [a, a])
    with pytest.raises(ValueError, match="read-only"):
        bl.grouped_matmul([a, a], [a, a], [a.copy(), frozen])


def finished_product(a):
    result = bl.matmul(a, a)
    a.sycl_queue.wait()
    return result


def address(array):
    return array.get_array().usm_data._pointer


@pytest.mark.parametrize("usm_type", ["device", "shared", "host"])
def test_a_results_memory_is_reused_only_when_nothing_refers_to_it(usm_type):
    queue = dpctl.SyclQueue("cpu")
    ones, twos = (dpnp.full((99, 8, 8), x, usm_type=usm_type, sycl_queue=queue) for x in (1.0, 2.0))
    view = finished_product(ones)[5:]
    exported = dpnp.from_dlpack(finished_product(ones))
    dropped = address(finished_product(ones))
    taken_by_dpnp = dpnp.empty_like(ones)
    result = finished_product(twos)
    assert address(result) == dropped != address(taken_by_dpnp)
    assert (result.usm_type, result.sycl_queue) == (usm_type, queue)
    assert (view == 8).all() and (exported == 8).all() and (result == 32).all()


def test_a_dropped_result_is_kept_for_unfinished_work_of_dpnp():
    ones, slow = dpnp.ones((999, 8, 8)), dpnp.ones((1500, 1500))
    assert (-ones == -1).all()
    result = finished_product(ones)
    bl.matmul(slow, slow, out=dpnp.empty_like(slow))
    negated, being_read = -result, address(result)
    pending = dpctl.utils.SequentialOrderManager[ones.sycl_queue].submitted_events
    del result
    reused = address(bl.matmul(ones, ones)) == being_read
    complete = dpctl.event_status_type.complete
    assert not reused or all(event.execution_status == complete for event in pending)
    assert (negated == -8).all()


def test_the_memory_of_dropped_results_is_bounded():
    from batchlas.arrays import recycled_usm

    a = dpnp.ones((60_000, 8, 8))
    for skipped in range(6):
        finished_product(a[skipped:])
    assert 0 < sum(block.nbytes for _, block in recycled_usm._recent) <= 128 << 20


def test_a_loop_does_not_run_far_ahead_of_the_device():
    from batchlas.backends.sycl import MOST_PENDING

    a = dpnp.ones((300, 300))
    out, order = dpnp.empty_like(a), dpctl.utils.SequentialOrderManager[a.sycl_queue]
    for _ in range(4 * MOST_PENDING):
        bl.matmul(a, a, out)
        assert len(order.submitted_events) <= MOST_PENDING
    assert (out == 300).all()


def test_a_loop_that_drops_unfinished_results_reuses_their_memory():
    from batchlas.arrays import recycled_usm

    a, blocks = dpnp.ones((301, 301)), set()
    for _ in range(4 * recycled_usm.KEPT_BLOCKS):
        result = bl.matmul(a, a)
        blocks.add(recycled_usm._recent[0][1])
    assert len(blocks) <= recycled_usm.KEPT_BLOCKS + 1
    assert (result == 301).all()


def chain(seed, size=150, steps=20, queue=None):
    """Producer, product and consumer with no waits, dropping each operand at once."""
    x = dpnp.full((3, size, size), float(seed), sycl_queue=queue)
    for _ in range(steps):
        x = bl.matmul(x + 1, dpnp.ones((size, size), sycl_queue=queue), k_batch=1 + seed % 2) / size
    return bool((x == seed + steps).all())


def test_program_order():
    assert chain(0, size=400)


@pytest.mark.parametrize(("size", "in_order"), [(150, False), (150, True), (4, True)])
def test_many_threads_on_one_queue(size, in_order):
    queue = dpctl.SyclQueue("cpu", property="in_order") if in_order else None
    # dpnp 0.20 itself can deadlock if threads share the first use of one of its operations.
    assert chain(0, size, steps=1, queue=queue)
    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(lambda seed: chain(seed, size, queue=queue), range(32)))


def test_a_brief_product_on_an_idle_queue_is_done_at_once():
    queue = dpctl.SyclQueue("cpu")
    a, out = (dpnp.ones((4, 4), usm_type="host", sycl_queue=queue) for _ in "ao")
    queue.wait()
    bl.matmul(a, a, out)
    assert (np.frombuffer(out.get_array().usm_data) == 4).all()
    assert not dpctl.utils.SequentialOrderManager[queue].submitted_events


@pytest.mark.parametrize("through", ["the order manager", "a barrier"])
def test_a_brief_product_waits_for_work_on_another_queue(through):
    mine, theirs = dpctl.SyclQueue("cpu"), dpctl.SyclQueue("cpu")
    ones, slow = (dpnp.ones((1500, 1500), sycl_queue=theirs) for _ in "ab")
    corner = slow[-2:, -2:].to_device(mine)
    bl.matmul(corner, corner)
    mine.wait()
    bl.matmul(ones, ones, slow)
    done = theirs.submit_barrier()
    if through == "a barrier":
        mine.submit_barrier([done])
    else:
        dpctl.utils.SequentialOrderManager[mine].add_event_pair(done, done)
    assert (bl.matmul(corner, corner) == 2 * 1500**2).all()


def test_a_part_of_the_processor():
    part = dpctl.SyclDevice("cpu").create_sub_devices(partition=1)[-1]
    a = dpnp.ones((4, 4), sycl_queue=dpctl.SyclQueue(part))
    a.sycl_queue.wait()
    assert (bl.matmul(a, a).asnumpy() == 4).all()


def test_operands_outlive_a_slow_kernel_and_no_more():
    a = dpnp.ones((1500, 1500))
    watched = weakref.ref(a.get_array())
    result = bl.matmul(a, a)
    del a
    litter = [dpnp.tensor.usm_ndarray((1500, 1500), buffer="shared") for _ in range(3)]
    for array in litter:
        memoryview(array.usm_data).cast("B")[:] = bytes(array.nbytes)
    assert (result == 1500).all()
    for _ in range(500):
        gc.collect()
        if watched() is None:
            break
        time.sleep(0.02)
    assert watched() is None
