"""`grouped_matmul`: lists of matrices, and groups of rows."""

import numpy as np
import pytest

import batchlas as bl
import support
from batchlas import accuracy, dtypes
from support import assert_guards_intact, blank, fetched, operand, placed

SIZES = [(5, 13, 23), (26, 26, 26), (1, 1, 1), (0, 4, 3), (3, 4, 0), (70, 150, 300), (5, 13, 23)]
GPU_SHAPED = bl.RegisterTilePolicy(32, 32, 8, 4, stages=2)
POLICIES = [None, GPU_SHAPED]


def matrices(sizes=SIZES, dtype="float32", layouts=("dense",)):
    def each(shapes, seed):
        return [
            operand(shape, dtype, layouts[(i + seed) % len(layouts)], i % 3, seed + 2 * i)
            for i, shape in enumerate(shapes)
        ]

    return each([(m, k) for m, _, k in sizes], 0), each([(k, n) for _, n, k in sizes], 1)


def grouped(a, b, **keywords):
    return [fetched(x) for x in bl.grouped_matmul(placed(a), placed(b), **keywords)]


def assert_products(a, b, results):
    assert [x.shape for x in results] == [(len(x), y.shape[1]) for x, y in zip(a, b, strict=True)]
    assert not any(map(accuracy.wrong_elements, a, b, results))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex64", "int8", "bool"])
def test_lists(dtype):
    a, b = matrices(dtype=dtype)
    results = grouped(a, b)
    assert {x.dtype for x in results} == {np.dtype(dtype)}
    assert_products(a, b, results)


def test_lists_in_a_narrower_type():
    a, b = matrices(SIZES[:3], "int32")
    assert_products(a, b, grouped(a, b, dtype="int16"))


@pytest.mark.parametrize("policy", [*POLICIES, bl.DotPolicy(128, 4, 4)])
def test_each_matrix_may_have_its_own_layout(policy):
    a, b = matrices(layouts=("dense", "transposed", "sliced", "stepped", "reversed"))
    assert_products(a, b, grouped(a, b, policy=policy))


@pytest.mark.parametrize("layout", ["dense", "sliced", "transposed"])
def test_many_small_products_into_guarded_outputs(layout):
    sizes = np.random.default_rng(0).choice([1, 5, 13, 16, 23, 26], (300, 3)).tolist()
    a, b = matrices(sizes)
    out = [blank((m, n), "float32", layout) for m, n, _ in sizes]
    on_device, fetches = zip(*map(support.on_device, out), strict=True)
    results = bl.grouped_matmul(placed(a), placed(b), on_device)
    assert all(x is y for x, y in zip(results, on_device, strict=True))
    for fetch in fetches:
        fetch()
    assert_products(a, b, out)
    for x in out:
        assert_guards_intact(x)


@pytest.mark.parametrize("policy", POLICIES)
def test_an_epilogue_over_lists(policy):
    a, b = matrices()
    biases = [operand((n,), "float64", seed=n) for _, n, _ in SIZES]
    shared = operand((1, 1), "float32")

    def epilogue(x, bias, shared, scale):
        return bl.ops.relu(x + bias) * scale - shared

    args = (placed(biases), placed(shared), 3)
    results = grouped(a, b, epilogue=epilogue, args=args, policy=policy)
    for x, y, bias, result in zip(a, b, biases, results, strict=True):
        np.testing.assert_allclose(result, epilogue(x @ y, bias, shared, 3), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize(
    "sizes",
    [[(1, 1, 50000), (3, 2, 40001), (70, 1, 3)], [(1, 700, 90), (2, 5, 3), (40, 17, 9)]],
    ids=["dots", "rows"],
)
def test_lists_of_extreme_shapes(sizes, layout, dtype):
    a, b = matrices(sizes, dtype, ("dense", layout))
    assert_products(a, b, grouped(a, b))


@pytest.mark.parametrize("policy", [*POLICIES, bl.DotPolicy(128, 4, 4)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_lists_split_along_k(policy, dtype):
    a, b = matrices([*SIZES, (300, 2, 129), (2, 3, 1000)], dtype, ("dense", "transposed", "sliced"))
    assert_products(a, b, grouped(a, b, k_batch=7, policy=policy))


def test_an_epilogue_runs_once_over_split_lists():
    a, b = matrices()
    totals = placed([np.ones((m, n), "f") for m, n, _ in SIZES])
    plan = bl.plan(placed(a), placed(b), totals, epilogue=np.add, args=(totals,), k_batch=3)
    assert plan.k_batch == 3
    plan()
    for x, y, total in zip(a, b, totals, strict=True):
        np.testing.assert_allclose(fetched(total), x @ y + 1, atol=1e-4)


def test_outputs_may_be_inputs():
    a, b = matrices([(n, n, n) for n in (3, 17, 40)])
    inputs = placed([x.copy() for x in a])
    bl.grouped_matmul(inputs, placed(b), inputs)
    assert_products(a, b, [fetched(x) for x in inputs])
    totals = placed([np.ones_like(x) for x in a])
    bl.grouped_matmul(placed(a), placed(b), totals, epilogue=np.add, args=(totals,))
    for x, y, total in zip(a, b, totals, strict=True):
        np.testing.assert_allclose(fetched(total), x @ y + 1, atol=1e-5)


def test_a_plan_reruns_on_its_arrays_and_on_others():
    a, b = matrices()
    held = placed(a)
    plan = bl.plan(held, placed(b))
    assert "products of about" in str(plan)
    assert_products(a, b, [fetched(x) for x in plan()])
    held[0][...] = 0
    assert not fetched(plan()[0]).any()
    a, b = matrices(layouts=("transposed",))
    assert_products(a, b, [fetched(x) for x in plan(placed(a), placed(b))])
    with pytest.raises(ValueError, match="other sizes"):
        plan(placed(a[:2]), placed(b[:2]))


def test_a_plan_does_not_depend_on_the_lists_that_it_has_seen():
    a, b = matrices()
    out = placed([np.zeros_like(x @ y) for x, y in zip(a, b, strict=True)])
    plan = bl.plan(placed(a), placed(b), out)
    out.clear()
    plan().reverse()
    assert_products(a, b, [fetched(x) for x in plan()])


def test_no_products():
    assert bl.grouped_matmul([], []) == []
    a, b = matrices([(0, 3, 2)])
    assert_products(a, b, grouped(a, b))


def test_bad_lists_are_named():
    a, b = map(placed, matrices(SIZES[:2]))
    out = placed([np.zeros((5, 13), "f"), np.zeros((26, 26), "f")])
    for arguments, error, cause in [
        ((a, b[:1]), ValueError, "b has 1"),
        (([], b), ValueError, "b has 2"),
        ((a, b[::-1]), ValueError, "product 0"),
        ((a, b, out[::-1]), ValueError, r"out\[0\]"),
        ((a[:1] * 2, b[:1] * 2, out[:1] * 2), ValueError, "share memory"),
        (([a[0], a[1].astype("d")], b), TypeError, "one type"),
        (([a[0], a[1][None]], b), ValueError, "matrices"),
        (([a[0], "text"], b), TypeError, "one library"),
        ((a[0], b[0]), TypeError, "list"),
    ]:
        with pytest.raises(error, match=cause):
            bl.grouped_matmul(*arguments)
    with pytest.raises(ValueError, match="ragged"):
        bl.grouped_matmul(a, b, policy=bl.SmallMatrixPolicy(4, 64, 1, 1))
    assert not any(x.any() for x in out)


@pytest.mark.only("cpu")
def test_a_later_array_of_a_list_is_looked_at_too():
    plain, memory = np.ones((2, 2), "c8"), np.ones(64, "f4")
    shifted = np.ndarray((2, 2), "c8", memory, 4)
    with pytest.raises(ValueError, match="whole elements"):
        bl.grouped_matmul([shifted, np.ndarray((2, 2), "c8", memory, 4, (20, 8))], [plain] * 2)
    for strides in ((8, 8), (0, 8)):
        out = [plain.copy(), np.ndarray((2, 2), "c8", memory, 0, strides)]
        with pytest.raises(ValueError, match="broadcast"):
            bl.grouped_matmul([plain] * 2, [plain] * 2, out)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("library", ["dpnp", "torch"])
def test_lists_of_other_libraries(library):
    module = pytest.importorskip(library)
    a, b = matrices()
    results = bl.grouped_matmul(*([module.asarray(x.copy()) for x in y] for y in (a, b)))
    assert {type(x) for x in results} == {type(module.ones(1))}
    to_numpy = getattr(module, "asnumpy", np.asarray)
    assert_products(a, b, list(map(to_numpy, results)))


def ends(sizes, rows):
    return np.minimum(np.cumsum(np.maximum(sizes, 0), dtype=object), rows).astype(int)


def check_row_groups(sizes, rows, n, k, dtype, packed, **keywords):
    a, b = operand((rows, k), dtype), operand((len(sizes), k, n), dtype, seed=1)
    out = blank((rows, n), dtype)
    weights = support.pack(b) if packed else b
    support.call(bl.grouped_matmul, a, weights, out, group_sizes=np.array(sizes), **keywords)
    *groups, rest = zip(*(np.split(x, ends(sizes, rows)) for x in (a, out)), strict=True)
    for (x, result), y in zip(groups, b, strict=True):
        assert accuracy.wrong_elements(x, y, result) == 0
    assert not rest[1].any()
    assert_guards_intact(out)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [
        [162, 0, 2577, 446, 0, 83],
        [0, 0, 0, 0, 0, 0],
        [-5, 100, -(2**63), 7, 0, 1],
        [3000, 2**63 - 1, 5, 2**62, 1, 1],
    ],
    ids=["uneven", "empty", "negative", "excessive"],
)
def test_groups_of_rows(sizes, packed):
    check_row_groups(sizes, 3300, 45, 37, "float32", packed)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float16], ids=str)
def test_thin_groups_against_wide_weights(dtype, packed):
    check_row_groups([20, 1, 0, 33], 60, 1100, 700, dtype, packed)


@pytest.mark.parametrize(
    "policy",
    [GPU_SHAPED, bl.DotPolicy(128, 4, 4), bl.FlatmmPolicy((8, 32, 32), (1, 2, 1), (8, 16, 16))],
    ids=type,
)
def test_groups_of_rows_on_the_gpu_mainloops(policy):
    packed = isinstance(policy, bl.FlatmmPolicy)
    check_row_groups([40, 0, 3, 9], 60, 45, 37, "float32", packed, policy=policy)


@pytest.mark.parametrize("policy", [*POLICIES, bl.DotPolicy(128, 4, 4)])
@pytest.mark.parametrize(("k", "k_batch"), [(37, 4), (1000, 3), (1, 2), (0, 2)])
def test_groups_of_rows_split_along_k(policy, k, k_batch):
    check_row_groups([40, 0, 3, 9], 60, 45, k, "float32", False, policy=policy, k_batch=k_batch)


@pytest.mark.parametrize(("dtype", "n"), [("complex64", 13), ("complex128", 3), ("float32", 24)])
def test_one_long_product_that_the_selector_splits(dtype, n):
    a, b = matrices([(3, n, 70_001)], dtype)
    assert_products(a, b, grouped(a, b))
    check_row_groups([3], 4, n, 70_001, dtype, False)


def test_split_groups_leave_spare_rows_zero_under_an_epilogue():
    a, b = operand((9, 300), "float32"), operand((2, 300, 5), "float32")
    keywords = {"group_sizes": np.array([4, 3]), "epilogue": lambda x: x + 1, "k_batch": 2}
    wanted = np.vstack([a[:4] @ b[0] + 1, a[4:7] @ b[1] + 1, np.zeros((2, 5))])
    np.testing.assert_allclose(support.call(bl.grouped_matmul, a, b, **keywords), wanted, atol=1e-4)
    with pytest.raises(ValueError, match="k_batch=1"):
        support.call(bl.grouped_matmul, a, support.pack(b), **keywords)


@pytest.mark.parametrize("rows", [0, 70, 151, 152, 170])
def test_many_groups_of_rows_on_a_gpu_mainloop(rows):
    sizes = [1, 0, -2, 3] * 25 + [40, 12, 0]
    check_row_groups(sizes, rows, 5, 7, "float32", False, policy=GPU_SHAPED)


@pytest.mark.only("cuda")
def test_groups_of_rows_on_hopper(hopper):
    policy = bl.WarpgroupFlatmmPolicy((16, 64, 64))
    check_row_groups([40, 0, 3, 9], 60, 150, 328, "bfloat16", True, policy=policy)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("rows", "n", "k"), [(0, 4, 4), (9, 0, 4), (9, 4, 0)])
def test_empty_sizes(rows, n, k, packed):
    check_row_groups([2, 5], rows, n, k, "float32", packed)


def test_gated_experts():
    a = operand((30, 70), "float32")
    gate, up = (operand((3, 70, 50), "float32", seed=seed) for seed in (1, 2))
    result = support.call(
        bl.grouped_matmul,
        a,
        (support.pack(gate), support.pack(up)),
        group_sizes=np.array([11, 0, 17], np.int32),
        epilogue=lambda g, u: bl.ops.silu(g) * u + 1,
    )
    for rows, expert in ((slice(11), 0), (slice(11, 28), 2)):
        wanted = bl.ops.silu(a[rows] @ gate[expert]) * (a[rows] @ up[expert]) + 1
        np.testing.assert_allclose(result[rows], wanted, atol=1e-4)
    assert not result[28:].any()


def test_rows_may_be_overwritten_and_sizes_may_be_a_list():
    a, b = operand((9, 6), "float32"), operand((2, 6, 6), "float32")
    rows = placed(a.copy())
    bl.grouped_matmul(rows, placed(b), rows, group_sizes=[4, 5])
    np.testing.assert_allclose(fetched(rows), np.vstack([a[:4] @ b[0], a[4:] @ b[1]]), atol=1e-5)


def test_bad_groups_are_named():
    a, b = placed([np.ones((9, 6), "f"), np.ones((2, 6, 6), "f")])
    with pytest.raises(ValueError, match=r"\(G,\)"):
        bl.grouped_matmul(a, b, group_sizes=[1, 2, 3])
    with pytest.raises(TypeError, match="integers"):
        bl.grouped_matmul(a, b, group_sizes=[1.5, 2])
