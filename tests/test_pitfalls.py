"""Kinds of fault that other batched matmuls have had."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import batchlas as bl
from batchlas import program
from support import blank, check, matmul, on_device, operand, operands, run_python


def test_rows_broadcast_within_a_matrix():
    a = np.broadcast_to(np.arange(1, 7, dtype="f4").reshape(2, 1, 3), (2, 2, 3))
    b = np.arange(1, 13, dtype="f4").reshape(2, 3, 2)
    assert matmul(a, b)[0].tolist() == [[22, 28], [22, 28]]


def test_dtype_holds_when_k_is_one():
    a = np.full((2, 1, 1), 100, "int8")
    np.testing.assert_array_equal(
        matmul(a, a, dtype="int32"), np.full((2, 1, 1), 10000, "int32"), strict=True
    )


def test_out_does_not_widen_the_computation():
    a = np.full((2, 2), 100, "int8")
    assert (matmul(a, a, blank((2, 2), "int32")) == 20000 % 256).all()


def test_integers_are_exact():
    assert matmul([[2**53 + 1]], [[1]])[0, 0] == 2**53 + 1


@pytest.mark.parametrize("layout", ["transposed", "fortran", "stepped", "reversed", "sliced"])
@pytest.mark.parametrize("batch", [2, 3000])
def test_the_layout_of_out_changes_no_value(layout, batch):
    a, b = operands((batch,), 10, 9, 2, "int32")
    np.testing.assert_array_equal(check(a, b, layout), a @ b)


@pytest.mark.parametrize("rows", [5, 6])
def test_float16_columns_that_are_transposed_in_overlapping_squares(rows):
    check(*operands((300,), rows, 16, 32, "float16", ("transposed", "dense")))


@pytest.mark.only("cpu")
def test_float16_rows_that_end_inside_a_vector_where_there_are_no_masks():
    code = """
        from support import check, operands
        for cols in (6, 7):
            check(*operands((300,), 3, cols, 4, "float16", ("stepped", "transposed")), "sliced")
    """
    run_python(code, CL_CONFIG_CPU_TARGET_ARCH="core-avx2", PYTHONPATH=Path(__file__).parent)


def test_a_stack_of_rows_times_a_vector():
    assert matmul(np.ones((2, 1, 2)), np.ones(2)).tolist() == [[2], [2]]


@pytest.mark.parametrize("size", [(1, 3), (1, 700), (5000, 4)], ids=str)
def test_out_overlapping_an_operand(size):
    batch, n = size
    host = np.random.default_rng(0).integers(-9, 9, (batch + 1, n, n))
    first = host[:-1] @ host[:-1]
    whole, fetch = on_device(host)
    bl.matmul(whole[:-1], whole[:-1], out=whole[:-1])
    bl.matmul(whole[:-1], whole[:-1], out=whole[1:])
    fetch()
    np.testing.assert_array_equal(host[1:], first @ first)


def test_an_empty_sum_overwrites_out():
    out = matmul(np.ones((10, 1, 0)), np.ones((10, 0, 43200)), blank((10, 1, 43200), "float64"))
    assert not out.any()


def test_a_batch_past_65535():
    check(*operands((70_001,), 2, 2, 2), policy=bl.RegisterTilePolicy(4, 4, 4, 2))


@pytest.mark.parametrize(
    "policy",
    [
        None,
        bl.RegisterTilePolicy(16, 16, 16, 2),
        bl.DotPolicy(8),
        bl.SmallMatrixPolicy(2, 32, 2, 2),
    ],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.only("cpu")
def test_offsets_past_two_to_the_31(policy):
    a = np.zeros((3, 2**30 + 64), "int8")[:, :64].reshape(3, 8, 8)  # pages stay untouched
    a[...] = np.arange(192).reshape(3, 8, 8)
    expected, out = a @ a, np.zeros((3, 2**30 + 64), "int8")[:, :64].reshape(3, 8, 8)
    np.testing.assert_array_equal(bl.matmul(a, a, out, policy=policy), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("size", [(3000, 4), (300, 64)], ids=str)
def test_a_view_that_starts_one_element_in(dtype, size):
    batch, n = size
    check(*operands((batch,), n, n, n, dtype, offset=1), offset=1)


def test_float16_sums_in_float32():
    assert matmul(np.ones((1, 4096), "float16"), np.ones((4096, 1), "float16"))[0, 0] == 4096


def test_float32_is_not_rounded_to_tf32():
    a = operands((20,), 256, 256, 256)[0]
    np.testing.assert_array_equal(matmul(a, np.eye(256, dtype="float32")), a)


def test_split_k_adds_its_slices_in_order():
    a, b = np.array([[1e30, -1e30, 1]], "float32"), np.ones((3, 1), "float32")
    assert {float(matmul(a, b, k_batch=3)[0, 0]) for _ in range(20)} == {1}


@pytest.mark.only("cpu")
@pytest.mark.parametrize("k_batch", [None, 25])
def test_a_broadcast_allocates_only_the_output(k_batch):
    a, b = np.ones((256, 256, 1, 100), "float32"), np.ones((256, 100, 100), "float32")
    tracemalloc.start()
    result = bl.matmul(a, b, k_batch=k_batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + (40 << 20 if k_batch else 4 << 20)
    assert (result == 100).all()


@pytest.mark.parametrize("k_batch", [None, 2])
def test_an_output_too_large_for_memory_is_refused(k_batch):
    a = np.broadcast_to(np.ones((1, 1, 4)), (10**9, 1000, 4))
    with pytest.raises(MemoryError):
        matmul(a, a.mT, k_batch=k_batch)


def test_an_absurd_k_batch_is_refused():
    a = np.broadcast_to(np.ones(1, "float32"), (3000, 5000))
    with pytest.raises(ValueError, match="partial sums"):
        matmul(a, a.T, k_batch=4096)


@pytest.mark.only("cpu")
def test_a_long_product_is_right_in_parts(monkeypatch):
    monkeypatch.setattr(program, "UNINTERRUPTED_FLOPS", 10**5)
    a, b = operand((3, 700, 9), "float32"), operand((3, 9, 600), "float32")
    assert "more" in str(bl.plan(a, b))
    check(a, b)
