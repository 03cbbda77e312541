"""`matmul` means what `numpy.matmul` means."""

import numpy as np
import pytest

import batchlas as bl
import support
from batchlas import accuracy
from support import ALL_TYPES, blank, check, matmul, on_device, operand, operands, plan


@pytest.mark.parametrize("dtype", ALL_TYPES)
@pytest.mark.parametrize("size", [(2, 3, 5, 4), (3, 37, 29, 41), (20000, 5, 7, 6)], ids=str)
def test_every_type(dtype, size):
    check(*operands(size[:1], *size[1:], dtype))


@pytest.mark.parametrize(
    ("a_type", "b_type", "expected"),
    [
        ("bool", "int8", "int8"),
        ("int8", "uint8", "int16"),
        ("uint64", "int64", "float64"),
        ("int16", "float16", "float32"),
        ("int32", "float32", "float64"),
        ("uint8", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("bfloat16", "int8", "float32"),
        ("float32", "complex64", "complex64"),
        ("complex64", "float64", "complex128"),
    ],
)
@pytest.mark.parametrize("batch", [2, 9000])
def test_mixed_types(a_type, b_type, expected, batch):
    a, b = operand((batch, 6, 9), a_type), operand((batch, 9, 10), b_type, "transposed")
    assert check(a, b).dtype == expected


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("float64", "float16"),
        ("float32", "bfloat16"),
        ("int8", "int32"),
        ("int64", "int8"),
        ("bool", "int32"),
        ("int16", "bool"),
        ("float32", "complex128"),
    ],
)
def test_dtype_casts_the_operands_first(source, target):
    check(*operands((3,), 30, 20, 17, source), dtype=np.dtype(target), casting="unsafe")


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "uint16"])
def test_a_wider_out_gets_the_wrapped_product(dtype):
    a, b = operands((300,), 20, 24, 40, dtype)
    np.testing.assert_array_equal(matmul(a, b, blank((300, 20, 24), "int32")), a @ b)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (19, 21)], ids=str)
@pytest.mark.parametrize("b_layout", ["dense", "transposed"])
def test_long_boolean_sums_end_early_only_when_all_are_true(size, b_layout):
    a, b = operands((6,), *size, 50_000, "bool", ("dense", b_layout))
    b[...] = True
    # The last row of each product turns true at another depth, or never.
    a[:, -1] = np.arange(50_000) == np.array([0, 700, 4096, 49_999, -1, 64])[:, None]
    check(a, b)


def test_a_wider_out_gets_the_rounded_product():
    a, b = operands((), 4, 5, 300, "float16")
    np.testing.assert_array_equal(matmul(a, b, blank((4, 5), "float64")), matmul(a, b).astype("f8"))


@pytest.mark.parametrize(
    "size",
    [
        (1, 300, 301, 700),
        (1, 1100, 40, 600),
        (5, 200, 1300, 20),
        (1, 1, 1500, 900),
        (1, 9, 700, 900),
        (1, 1500, 1, 900),
        (1, 1, 1, 300_001),
        (1, 7, 9, 100_003),
        (700, 65, 65, 65),
        (700, 56, 9, 56),
        (900, 128, 1, 128),
        (1, 100_003, 3, 3),
        (300, 36, 425, 36),
        (300_000, 3, 3, 3),
    ],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "layout"), [("float32", "dense"), ("bfloat16", "transposed")])
def test_the_selectors_kernels(size, dtype, layout):
    check(*operands(size[:1], *size[1:], dtype, ("dense", layout)))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((4,), (4,)),
        ((4,), (3, 4, 5)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((0, 3, 4), (4, 2)),
        ((3, 0), (0, 2)),
        ((0, 4), (4, 2)),
        ((0,), (0,)),
        ((2, 1, 2, 1, 2, 1, 3, 2), (2, 1, 2, 1, 2, 2, 3)),
    ],
    ids=str,
)
def test_vectors_broadcasts_and_empty_sizes(a_shape, b_shape):
    a, b = operand(a_shape, "int64"), operand(b_shape, "int64", seed=1)
    np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)


@pytest.mark.parametrize(("a_batch", "b_batch"), [((), (3000,)), ((3000,), ()), ((60, 1), (50,))])
@pytest.mark.parametrize("size", [(6, 6, 6), (20, 9, 20), (1, 33, 17)], ids=str)
def test_shared_operands(a_batch, b_batch, size):
    m, n, k = size
    check(operand((*a_batch, m, k), "float64"), operand((*b_batch, k, n), "float64"))


@pytest.mark.parametrize("order", ["C", "F", "A", "K", "f", None])
@pytest.mark.parametrize("layout", ["dense", "fortran"])
def test_order(order, layout):
    a, b = operands((2,), 3, 4, 5, "int64", (layout, layout))
    result, expected = matmul(a, b, order=order), np.matmul(a, b, order=order)
    np.testing.assert_array_equal(result, expected)
    assert result.strides == expected.strides


@pytest.mark.parametrize(
    ("b_shape", "axes"),
    [
        ((5, 2, 4), [(0, 2), (0, 2), (2, 0)]),
        ((4, 5, 2), [(0, -1), (1, 0), (0, 1)]),
        ((5,), [(0, 2), 0, 0]),
    ],
)
def test_axes(b_shape, axes):
    a, b = operand((3, 2, 5), "int64"), operand(b_shape, "int64")
    np.testing.assert_array_equal(matmul(a, b, axes=axes), np.matmul(a, b, axes=axes), strict=True)


def test_operands_are_broadcast_to_a_larger_out():
    a, b = operands((), 2, 3, 4, "int64")
    np.testing.assert_array_equal(matmul(a, b, blank((5, 2, 3), "int64")), [a @ b] * 5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("batch", [1, 3000])
def test_nan_and_infinity_stay_in_their_rows_and_columns(dtype, batch):
    a, b = operands((batch,), 21, 19, 35, dtype)
    a[:, 20, 34], b[:, 0, 18] = np.inf, np.nan
    result, expected = matmul(a, b).astype("f8"), a.astype("f8") @ b.astype("f8")
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    np.testing.assert_array_equal(np.isinf(result), np.isinf(expected))


def test_subnormals_are_kept():
    a = np.full((40, 40), 1e-40, "float32")
    np.testing.assert_array_equal(matmul(a, np.eye(40, dtype="float32")), a)


def test_any_nonzero_byte_is_true():
    a, b = np.full((50, 60), 2, "uint8").view(bool), np.full((60, 50), 4, "uint8").view(bool)
    assert (matmul(a, b).view("uint8") == 1).all()


@pytest.mark.parametrize(
    ("error", "cause", "b_shape", "keywords"),
    [
        (ValueError, "summed dimension", (2, 5, 3), {}),
        (ValueError, "broadcast", (3, 4, 3), {}),
        (ValueError, "at least one dimension", (), {}),
        (ValueError, "non-broadcastable output", (2, 4, 5), {}),
        (TypeError, "Cannot cast a", (2, 4, 3), {"dtype": "int32"}),
        (TypeError, "Cannot cast .* output", (2, 4, 3), {"dtype": "complex64"}),
        (TypeError, "type float128", (2, 4, 3), {"dtype": np.longdouble}),
        (ValueError, "casting", (2, 4, 3), {"casting": "any"}),
        (ValueError, "order", (2, 4, 3), {"order": "Z"}),
        (TypeError, "axes", (2, 4, 3), {"axes": ((1, 2),) * 3}),
        (ValueError, "axes", (2, 4, 3), {"axes": [(1, 2)]}),
        (ValueError, "k_batch", (2, 4, 3), {"k_batch": 0}),
        (ValueError, "k_batch", (2, 4, 3), {"k_batch": 10**9}),
        (TypeError, "k_batch", (2, 4, 3), {"k_batch": [2]}),
        (ValueError, "precision", (2, 4, 3), {"precision": "low"}),
        (TypeError, "policy", (2, 4, 3), {"policy": "fast"}),
        (ValueError, "work-items", (2, 4, 3), {"policy": bl.RegisterTilePolicy(256, 256, 256, 1)}),
        (ValueError, "LDS", (2, 4, 3), {"policy": bl.RegisterTilePolicy(256, 256, 256, 16)}),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(error, cause, b_shape, keywords):
    host = blank((2, 3, 3), "float32")
    out, fetch = on_device(host)
    a, b = (on_device(operand(shape, "float32"))[0] for shape in ((2, 3, 4), b_shape))
    with pytest.raises(error, match=cause):
        bl.matmul(a, b, out, **keywords)
    fetch()
    assert np.isnan(host).all()


def test_a_broadcast_out_is_refused():
    out = np.lib.stride_tricks.as_strided(np.zeros(9, "float32"), (2, 3, 3), (0, 12, 4))
    with pytest.raises(ValueError, match="share memory"):
        matmul(*operands((2,), 3, 3, 3), out)


def test_a_plan_takes_arrays_that_its_policy_cannot():
    p = plan(*operands((3,), 8, 8, 8, "float16"))
    p.policy = bl.WarpgroupPolicy(64, 64)
    a, b = operands((3,), 8, 8, 8, "float16", offset=1)
    assert accuracy.wrong_elements(a, b, support.call(p, a, b)) == 0


def test_a_plan_explains_itself_and_runs():
    a, b = operands((5000,), 4, 5, 6)
    p = plan(a, b)
    assert repr(p.policy) in str(p)
    assert p.reason in str(p)
    shifted = operands((5000,), 4, 5, 6, offset=1)
    for x, y in ((a, b), shifted):
        out = blank((5000, 4, 5), "float32")
        placed, fetch = on_device(out)
        p(on_device(x)[0], on_device(y)[0], out=placed)
        fetch()
        assert accuracy.wrong_elements(x, y, out) == 0
    with pytest.raises(ValueError, match="the plan is for"):
        p(on_device(a[:7])[0], on_device(b[:7])[0])
    with pytest.raises(TypeError, match="alpha"):
        plan(a, b, alpha=2)


def test_the_error_bound_catches_one_missing_term():
    a, b = operands((), 8, 8, 500)
    assert accuracy.wrong_elements(a, b, a @ b) == 0
    assert accuracy.wrong_elements(a, b, a[:, 1:] @ b[1:]) > 50


@pytest.mark.only("cpu")
class TestHostArrays:
    def test_lists_and_scalar_results(self):
        assert bl.matmul([1, 2], [3, 4]) == 11
        assert type(bl.matmul([1.0], [2.0])) is np.float64

    def test_read_only_arrays(self):
        a = np.ones((2, 2))
        a.flags.writeable = False
        assert bl.matmul(a, a, np.empty((2, 2)))[0, 0] == 2
        with pytest.raises(ValueError, match="read-only"):
            bl.matmul(a, a, a)

    @pytest.mark.parametrize(
        ("array", "cause"),
        [
            (np.ma.masked_equal(np.eye(2), 0), "mask"),
            (np.eye(2, dtype=">f8"), "byte-swapped"),
            (np.zeros(33, "u1")[1:].view("f8").reshape(2, 2), "unaligned"),
            (np.zeros((2, 2), "c16,f8")["f0"], "unaligned"),
            (np.eye(2, dtype=object), "object"),
            ({}, "dict"),
        ],
    )
    def test_arrays_that_could_be_misread_are_refused(self, array, cause):
        bl.matmul(np.eye(2), np.eye(2))
        with pytest.raises((TypeError, ValueError), match=cause):
            bl.matmul(array, np.eye(2))

    @pytest.mark.parametrize("policy", [None, bl.RegisterTilePolicy(8, 8, 8, 2, stage_c=True)])
    def test_complex_arrays_aligned_only_to_their_parts(self, policy):
        a, b, out = (
            np.random.default_rng(0).random(2 * 9 * 60_000 + 1)[1:].view("c16") for _ in "abc"
        )
        a, b, out = (x.reshape(-1, 3, 3) for x in (a, b, out))
        assert accuracy.wrong_elements(a, b, bl.matmul(a, b, out, policy=policy)) == 0
