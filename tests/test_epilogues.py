"""Traced epilogues, against the same function on NumPy arrays."""

import math

import numpy as np
import pytest

import batchlas as bl
from batchlas import ops
from support import assert_guards_intact, blank, matmul, on_device, operand, operands, plan

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 7.5, -7, 100, -100, 1e-3, np.inf, -np.inf, np.nan]


def pairs(dtype):
    """Every pair of some awkward values."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        small = np.array([0, 1, -1, 2, 3, -7, 7, 31, 32, 100]).astype(dtype)
        values = np.append(small, np.array([limits.min, limits.max], dtype))
    elif dtype.kind == "c":
        values = np.array([0, 1, -1j, 3 - 4j, 1e-3 + 2j, -2.5 + 100j, 1e15 + 1e15j], dtype)
    else:
        values = np.array(SPECIAL).astype(dtype)
    return (x.ravel() for x in np.meshgrid(values, values))


def check_functions(functions, dtype, stored):
    """One kernel computes them all: row i of the output keeps function i."""
    x, y = pairs(dtype)
    rows = np.arange(len(functions))[:, None]

    def all_of_them(_, x, y, row):
        result = functions[0](x, y).astype(stored)
        for i, function in enumerate(functions[1:], 1):
            result = ops.where(row == i, function(x, y).astype(stored), result)
        return result

    a, b = np.ones((len(rows), 1), "int8"), np.ones((1, len(x)), "int8")
    result = matmul(a, b, epilogue=all_of_them, args=(x, y, rows))
    assert result.dtype == stored
    for row, function in zip(result, functions, strict=True):
        with np.errstate(all="ignore"):
            expected = function(x, y).astype(stored)
        tolerance = 8 * np.finfo(dtype).eps if np.dtype(dtype).kind in "fc" else 0
        np.testing.assert_allclose(row, expected, tolerance, tolerance, err_msg=str(function))


def ufuncs(names):
    def taking_two(ufunc):
        function = lambda x, y: ufunc(*(x, y)[: getattr(ufunc, "nin", 1)])  # noqa: E731
        function.__qualname__ = ufunc.__name__
        return function

    return [taking_two(getattr(np, name, None) or getattr(ops, name)) for name in names.split()]


ARITHMETIC = "add subtract multiply negative positive square absolute conjugate real imag "
ORDER = "maximum minimum fmax fmin sign floor_divide remainder floor ceil trunc rint relu "
TESTS = "equal not_equal isnan isinf isfinite logical_and logical_or logical_xor logical_not "
COMPARISONS = "less less_equal greater greater_equal "
BITS = "bitwise_and bitwise_or bitwise_xor invert "


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "names",
    [
        ARITHMETIC + ORDER + "divide reciprocal fmod copysign fabs",
        TESTS + COMPARISONS + "signbit",
        "sqrt cbrt exp exp2 expm1 log log2 log10 log1p power hypot erf sigmoid silu gelu",
        "sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh",
    ],
    ids=["arithmetic", "tests", "exponential", "trigonometric"],
)
def test_float_functions(names, dtype):
    check_functions(ufuncs(names), dtype, dtype)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64"])
def test_integer_functions(dtype):
    order = ORDER.replace("rint ", "")
    check_functions(ufuncs(ARITHMETIC + order + BITS + "left_shift right_shift"), dtype, dtype)
    check_functions(ufuncs(TESTS + COMPARISONS), dtype, "bool")


def test_boolean_and_complex_functions():
    check_functions(ufuncs(f"add multiply maximum minimum {BITS}{TESTS}"), "bool", "bool")
    check_functions(ufuncs(ARITHMETIC + TESTS + "divide"), "complex64", "complex64")


def test_float32_gelu_over_its_whole_range():
    extremes = [np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-30, 0]
    x = np.concatenate([np.linspace(-20, 20, 4001), extremes]).astype("float32")[None]
    result = matmul(np.ones((1, 1), "float32"), x, epilogue=ops.gelu)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result, ops.gelu(x.astype(float)), 3e-7, 3e-7)


def test_operators_and_methods():
    def in_place(x, y):
        z = alias = x + y
        z *= 2
        return alias

    functions = [
        lambda x, y: x**2 - y**3 + abs(x) ** 0.5,
        lambda x, y: abs(x) ** 1.7 + 2**y + y**-1,
        lambda x, y: np.clip(x, -1, y) + x.clip(max=2) + ops.clip(y, a_min=0, a_max=None),
        lambda x, y: np.where((x > 0) & ~(y >= 1), x, 0.25),
        lambda x, y: np.round(1 / x) + x.astype("float16").astype("float32"),
        lambda x, y: ops.gelu(x, approximate="tanh"),
        in_place,
    ]
    check_functions(functions, "float32", "float32")


def dense_layer(x, bias, residual, scale):
    return ops.gelu(x + bias) * scale + residual


@pytest.mark.parametrize(
    ("size", "keywords"),
    [
        ((3, 13, 19, 23), {}),
        ((3000, 13, 19, 23), {}),
        ((1, 150, 210, 600), {}),
        ((3, 13, 19, 230), {"k_batch": 3}),
        ((3, 13, 19, 0), {}),
        ((3, 13, 19, 23), {"policy": bl.RegisterTilePolicy(16, 16, 8, 2, stage_c=True)}),
        ((30, 13, 19, 23), {"policy": bl.SmallMatrixPolicy(8, 64, 2, 4, transposed=True)}),
        ((3, 13, 19, 23), {"policy": bl.DotPolicy(4, 2, 2)}),
        ((3, 37, 45, 23), {"policy": bl.RegisterTilePolicy(32, 24, 8, 4, 2, stage_c=True)}),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_every_mainloop_applies_it_once(size, keywords, layout):
    batch, m, n, _ = size
    a, b = operands((batch,), *size[1:])
    args = operand((n,), "float16", "reversed"), operand((batch, m, n), "int8", layout), 0.5
    out = blank((batch, m, n), "float32", layout)
    matmul(a, b, out, epilogue=dense_layer, args=args, **keywords)
    np.testing.assert_allclose(out, dense_layer(a @ b, *args), atol=1e-4)
    assert_guards_intact(out)


def test_arrays_broadcast_to_the_output_as_it_is_returned():
    a, v, d = operand((4, 5, 6), "int32"), operand((6,), "int32"), operand((4, 1), "int32")
    np.testing.assert_array_equal(matmul(a, v, epilogue=np.add, args=(d,)), a @ v + d)
    axes = [(1, 2), (2, 1), (0, 2)]
    result = matmul(a, a, axes=axes, epilogue=np.add, args=(d,))
    np.testing.assert_array_equal(result, np.matmul(a, a, axes=axes) + d)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.swapaxes(1, 2), lambda x: x[0, 0]])
def test_an_array_may_overlap_the_output(view):
    a, host = operand((300, 21, 21), "int32"), operand((300, 21, 21), "int32", seed=5)
    expected = a @ a + view(host)
    out, fetch = on_device(host)
    bl.matmul(on_device(a)[0], on_device(a)[0], out, epilogue=np.add, args=(view(out),))
    fetch()
    np.testing.assert_array_equal(host, expected)


def test_captured_values_are_never_stale():
    class Layer:
        def __call__(self, x):
            return (ops.relu(x) if self.active else x) * self.scale + self.bias

    a, layer = -np.ones((2, 2), "float32"), Layer()
    for layer.active, layer.scale, bias in [(0, 2, 0), (0, 3.5, 0), (1, 3.5, 1), (0, 2, 7)]:
        layer.bias = on_device(np.full(2, bias, "float32"))[0]
        expected = bias + (0 if layer.active else -2 * layer.scale)
        assert (matmul(a, -a, epilogue=layer) == expected).all()


def test_a_new_scalar_compiles_nothing():
    a = np.ones((2, 2), "float32")
    plans = [plan(a, a, epilogue=lambda x, s: x**s + 1 / s, args=(s,)) for s in (2.0, 3.25)]
    assert plans[0].problem.epilogue == plans[1].problem.epilogue


@pytest.mark.parametrize(
    ("operand_types", "epilogue", "keywords", "stored", "value"),
    [
        ("int8 int8", lambda x: x, {}, "int32", 30000),
        ("uint8 int8", lambda x: 2 * x, {}, "int32", 60000),
        ("int8 int8", lambda x: x * 0.5, {}, "float64", 15000),
        ("int8 int8", lambda x: x > 0, {}, "bool", True),
        ("int8 int8", lambda x: ops.clip(x >> 7, -128, 127), {"dtype": "int8"}, "int8", 127),
        ("float16 float16", lambda x: x * 8 / 16, {}, "float16", 15000),
        ("float16 float16", lambda x: x * 8, {"dtype": "float32"}, "float32", 240000),
        ("float32 int8", lambda x: x * np.float64(2), {}, "float32", 60000),
        ("float32 float32", lambda x: x * 1j, {}, "complex64", 30000j),
        ("float32 float32", lambda x: 3, {}, "float32", 3),
    ],
)
def test_types(operand_types, epilogue, keywords, stored, value):
    a, b = (np.full((3, 3), 100, dtype) for dtype in operand_types.split())
    result = matmul(a, b, epilogue=epilogue, **keywords)
    np.testing.assert_array_equal(result, np.full((3, 3), value, stored), strict=True)


def endless(x):
    while True:
        x = x * x


@pytest.mark.parametrize(
    ("error", "cause", "keywords"),
    [
        (TypeError, "bool", {"epilogue": lambda x: x if x > 0 else 0}),
        (TypeError, "bool", {"epilogue": lambda x: max(x, 0)}),
        (TypeError, "math module", {"epilogue": math.exp}),
        (TypeError, "sum", {"epilogue": lambda x: x / x.sum()}),
        (TypeError, "numpy.cumsum", {"epilogue": np.cumsum}),
        (TypeError, "add.reduce", {"epilogue": np.add.reduce}),
        (TypeError, "matmul", {"epilogue": lambda x: x @ x}),
        (TypeError, "indexing", {"epilogue": lambda x: x[0]}),
        (TypeError, "nextafter", {"epilogue": lambda x: np.nextafter(x, 0)}),
        (TypeError, "exp on complex", {"epilogue": lambda x: np.exp(1j * x)}),
        (TypeError, "NoneType", {"epilogue": lambda x: None}),
        (TypeError, "str", {"epilogue": np.add, "args": ("1); evil(",)}),
        (TypeError, "function", {"epilogue": "relu"}),
        (TypeError, "Cannot cast", {"epilogue": lambda x: 1j * x}),
        (TypeError, "tuple", {"epilogue": np.add, "args": 1}),
        (ValueError, "broadcast", {"epilogue": np.add, "args": (np.ones((2, 2, 2)),)}),
        (ValueError, "epilogue", {"args": (1,)}),
        (ValueError, "limit", {"epilogue": endless}),
    ],
)
def test_what_cannot_be_traced_is_named(error, cause, keywords):
    out = np.zeros((2, 2))
    with pytest.raises(error, match=cause):
        matmul(np.ones((2, 2)), np.ones((2, 2)), out, **keywords)
    assert not out.any()
