import numpy as np
import pytest

import batchlas as bl
from support import assert_guards_intact, blank, gemm, matmul, on_device, operand, operands

OPS = {"N": lambda x: x, "T": lambda x: x.mT, "C": lambda x: x.mT.conj()}
POLICIES = [
    bl.RegisterTilePolicy(16, 16, 8, 2, stage_c=True),
    bl.SmallMatrixPolicy(8, 64, 2, 4),
    bl.DotPolicy(4, 2, 2),
]


@pytest.mark.parametrize("trans_a", "NTC")
@pytest.mark.parametrize("trans_b", "NTc")
@pytest.mark.parametrize("batch", [3, 4000])
def test_transposes_alpha_and_beta(trans_a, trans_b, batch):
    a, b = operands((batch,), 11, 11, 11, "complex64")
    c = operand(a.shape, "complex64", seed=3)
    expected = (2 - 1j) * OPS[trans_a](a) @ OPS[trans_b.upper()](b) + 0.5 * c
    gemm(a, b, c, alpha=2 - 1j, beta=0.5, trans_a=trans_a, trans_b=trans_b)
    np.testing.assert_allclose(c, expected, atol=1e-4)


@pytest.mark.parametrize("policy", [None, *POLICIES], ids=lambda x: type(x).__name__)
@pytest.mark.parametrize("layout", ["dense", "transposed", "stepped"])
@pytest.mark.parametrize("k_batch", [1, 3])
def test_c_is_updated_once(policy, layout, k_batch):
    a, b = operands((20,), 13, 19, 23, "int32")
    c = operand((20, 13, 19), "int32", layout)
    expected = 3 * (a @ b) - 2 * c
    gemm(a, b, c, alpha=3, beta=-2, policy=policy, k_batch=k_batch)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("policy", POLICIES, ids=lambda x: type(x).__name__)
def test_conjugates_in_every_mainloop(policy):
    a, b = operands((9,), 7, 7, 7, "complex128")
    result = gemm(a, b, trans_a="C", trans_b="C", policy=policy)
    np.testing.assert_allclose(result, (b @ a).mT.conj(), atol=1e-13)


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize(
    ("n", "dtype", "layout", "offset"),
    [
        (75, "float16", "dense", 1),
        (27, "int8", "dense", 0),
        (40, "float32", "dense", 0),
        (37, "float64", "sliced", 1),
    ],
)
def test_c_passes_through_lds_at_any_alignment(stages, n, dtype, layout, offset):
    policy = bl.RegisterTilePolicy(16, 32, 8, 2, 4, stages=stages, stage_c=True, fetch_ahead=True)
    a, b, old = (
        np.random.default_rng(n).integers(-2, 3, shape).astype(dtype)
        for shape in ((3, 21, 9), (3, 9, n), (3, 21, n))
    )
    c = blank(old.shape, dtype, layout, offset)
    c[...] = old
    gemm(a, b, c, beta=2, policy=policy)
    np.testing.assert_array_equal(c, a @ b + 2 * old)
    assert_guards_intact(c)
    added = matmul(a, b, epilogue=np.subtract, args=(old,), policy=policy, dtype=dtype)
    np.testing.assert_array_equal(added, a @ b - old)


def test_a_beta_of_zero_never_reads_c():
    a, b = operands((2,), 5, 6, 7)
    np.testing.assert_allclose(
        gemm(a, b, blank((2, 5, 6), "float32"), alpha=2.0), 2 * a @ b, atol=1e-5
    )


def test_an_empty_sum_still_scales_c():
    c = np.ones((3, 4))
    assert (gemm(np.ones((3, 0)), np.ones((0, 4)), c, beta=5) == 5).all()


def test_c_may_be_an_operand():
    host = operand((300, 20, 20), "int64")
    expected = host @ host + 2 * host
    a, fetch = on_device(host)
    bl.gemm(a, a, a, beta=2)
    fetch()
    np.testing.assert_array_equal(host, expected)


@pytest.mark.parametrize(
    ("operand_type", "keywords", "stored", "value"),
    [
        ("int8", {}, "int32", 30000),
        ("uint8", {"alpha": 2}, "int32", 60000),
        ("int32", {"alpha": 0.5}, "float64", 15000),
        ("float16", {"alpha": 2.0}, "float16", 60000),
        ("float16", {"alpha": 4, "dtype": "float32"}, "float32", 120000),
        ("float32", {"alpha": np.float64(2)}, "float32", 60000),
        ("float32", {"alpha": 1j}, "complex64", 30000j),
        ("bool", {}, "bool", True),
    ],
)
def test_result_types(operand_type, keywords, stored, value):
    a = np.full((3, 3), 100).astype(operand_type)
    np.testing.assert_array_equal(
        gemm(a, a, **keywords), np.full((3, 3), value, stored), strict=True
    )


def test_sixteen_bit_sums_are_scaled_before_they_are_rounded():
    a = np.full((2, 1000), 100, "float16")
    assert (gemm(a, a, trans_b="T", alpha=2**-10) == np.float16(1e7 / 1024)).all()


def test_new_scalars_take_effect():
    a = np.ones((2, 2))
    assert [gemm(a, a, alpha=alpha)[0, 0] for alpha in (1.0, 2.0, 0.0, 1.0)] == [2, 4, 0, 2]


@pytest.mark.parametrize(
    ("error", "cause", "c", "keywords"),
    [
        (ValueError, "needs c", None, {"beta": 1}),
        (ValueError, "trans_a", None, {"trans_a": "H"}),
        (TypeError, "alpha", None, {"alpha": "2"}),
        (TypeError, "Cannot cast", np.zeros((2, 2)), {"alpha": 1j}),
        (TypeError, "dtype is float32", np.zeros((2, 2)), {"dtype": "float32"}),
    ],
)
def test_bad_input(error, cause, c, keywords):
    with pytest.raises(error, match=cause):
        gemm(np.ones((2, 2)), np.ones((2, 2)), c, **keywords)
