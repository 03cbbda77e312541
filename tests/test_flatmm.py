"""Packed weights, and their products."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import batchlas as bl
import support
from batchlas import FlatmmPolicy, accuracy, ops, program, selector
from batchlas.targets import packed_problem
from support import (
    AVX2,
    AVX512,
    H100,
    assert_guards_intact,
    blank,
    fetched,
    flatmm,
    operand,
    pack,
    plan,
)

#: Activations, weights, and the rows that share a scale.
KINDS = [
    ("float32", "float32", None),
    ("bfloat16", "bfloat16", None),
    ("float16", "float16", None),
    ("int8", "int8", None),
    ("uint8", "int4", None),
    ("bfloat16", "int8", 32),
    ("bfloat16", "int4", 64),
    ("float16", "int8", 256),
    ("float16", "int4", 32),
    ("float32", "int4", 10_000),
    ("int8", "int8", 128),
    ("float32", "bfloat16", None),
]


def weights(shape, dtype, group=None, layout="dense", seed=2):
    """Packed weights, and the matrix that they stand for."""
    b = operand(shape, "int8" if dtype == "int4" else dtype, layout, seed=seed)
    if dtype == "int4":
        b >>= 4
    if group is None:
        return pack(b, dtype), b.astype("float64")
    *batch, k, n = shape
    scales = operand((*batch, -(-k // group), n), "float16" if group < 100 else "float32", layout)
    factors = np.repeat(scales.astype("float64"), min(group, k), axis=-2)[..., :k, :]
    return pack(b, dtype, scales, group_size=group), b * factors


def check(a, w, b, layout="dense", **keywords):
    exact = w.layout.scale_dtype is None and a.dtype.kind in "iu"
    shape = (np.zeros(a.shape, bool)[..., :0] @ np.zeros(b.shape, bool)[..., :0, :]).shape
    out = flatmm(a, w, blank(shape, "int32" if exact else "float32", layout), **keywords)
    assert accuracy.wrong_elements(a, b, out) == 0
    assert_guards_intact(out)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("size", [(1, 45, 1301), (140, 1100, 300)], ids=str)
def test_types(kind, size):
    m, n, k = size
    check(operand((m, k), kind[0]), *weights((k, n), *kind[1:]))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("kind", "a_shape", "b_shape"),
    [
        (KINDS[0], (3001, 701), (701, 1)),
        (KINDS[3], (2, 1, 700, 3), (3, 3, 301)),
        (KINDS[-1], (2, 1500, 2), (2, 2, 333)),
    ],
    ids=str,
)
def test_many_rows_unpack_weights_that_are_mostly_padding(kind, a_shape, b_shape):
    a, (w, b) = operand(a_shape, kind[0]), weights(b_shape, kind[1])
    assert "unpacking" in plan(a, w).reason
    check(a, w, b)


@pytest.mark.parametrize("kind", [KINDS[0], KINDS[2], KINDS[3], KINDS[-1]], ids=str)
def test_a_gpu_unpacks_small_weights_for_very_many_rows(kind):
    a, (w, b) = operand((70, 20), kind[0]), weights((20, 40), kind[1])
    few = plan(a, w).problem
    assert isinstance(selector.choose(few, H100).policy, FlatmmPolicy)
    many = selector.choose(replace(few, m=10**7), H100)
    assert "unpacking" in many.reason
    check(a, w, b, policy=many.policy)


@pytest.mark.parametrize(
    ("kind", "b_shape"),
    [
        (KINDS[0], (270_001, 1)),
        (KINDS[3], (2, 270_001, 3)),
        (KINDS[-1], (270_001, 4)),
        pytest.param(KINDS[-1], (33_001, 8), marks=pytest.mark.only("cpu")),
    ],
    ids=str,
)
def test_a_few_long_columns_are_read_without_their_padding(kind, b_shape):
    a, (w, b) = operand((3, b_shape[-2]), kind[0]), weights(b_shape, kind[1])
    assert plan(a, w).problem.packing is None
    check(a, w, b)
    check(a, pickle.loads(pickle.dumps(w)), b)
    check(a, w, b, policy=plan(a[:, :99], weights((99, 8), kind[1])[0]).policy)


@pytest.mark.parametrize("k_batch", [1, 3])
def test_a_policy_for_plain_arrays(k_batch):
    a, (w, b) = operand((2, 1, 9, 70), "float32"), weights((3, 70, 3), "float16")
    check(a, w, b, "transposed", policy=bl.RegisterTilePolicy(16, 16, 8, 2), k_batch=k_batch)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("kind", KINDS[1::2], ids=str)
@pytest.mark.parametrize("device", [AVX2, AVX512], ids=lambda x: x.name)
def test_the_policies_of_other_cpus(kind, device):
    a, (w, b) = operand((9, 700), kind[0]), weights((700, 45), *kind[1:])
    check(a, w, b, policy=selector.choose(plan(a, w).problem, device).policy)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_named_policy(dtype):
    policy = bl.FLATMM_32x512x128
    assert (policy.block, policy.waves, policy.warp_tile) == (
        (32, 512, 128),
        (1, 4, 1),
        (16, 16, 32),
    )
    check(operand((37, 300), dtype), *weights((300, 530), dtype), policy=policy)


@pytest.mark.parametrize(
    ("atom", "kind"),
    [
        ("mma_m16n8k16_bf16", KINDS[1]),
        ("mma_m16n8k16_bf16", KINDS[5]),
        ("mma_m16n8k16_bf16", KINDS[6]),
        ("mma_m16n8k8_f16", KINDS[7]),
        ("mma_m16n8k16_f16", KINDS[8]),
        ("mma_m16n8k32_i8", KINDS[3]),
        ("mma_m8n8k16_i8", ("int8", "int4", None)),
        ("mma_m16n8k4_f64", KINDS[2]),
        ("mma_m16n8k4_f64", KINDS[9]),
        (None, KINDS[9]),
    ],
    ids=str,
)
def test_waves_along_every_axis(atom, kind):
    policy = FlatmmPolicy((16, 64, 512), (2, 2, 2), (8, 16, 32), atom, steps_ahead=2)
    check(operand((19, 900), kind[0], offset=1), *weights((900, 70), *kind[1:]), policy=policy)


HOPPER_POLICIES = [
    bl.WarpgroupFlatmmPolicy((8, 64, 256), warpgroups_k=2, stages=2),
    bl.WarpgroupFlatmmPolicy((32, 128, 64), stages=3),
]


@pytest.mark.only("cuda")
@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize("policy", HOPPER_POLICIES, ids=["deep", "wide"])
class TestOnHopper:
    @pytest.mark.parametrize("kind", [*KINDS[1:3], *KINDS[5:9], ("float16", "int4", 9999)], ids=str)
    @pytest.mark.parametrize("k_batch", [1, 3, 16])
    def test_types_and_slices(self, kind, k_batch, policy):
        a, (w, b) = operand((37, 2072), kind[0]), weights((2072, 150), *kind[1:])
        check(a, w, b, k_batch=k_batch, policy=policy)

    @pytest.mark.parametrize("shapes", [((2, 1, 5, 40), (3, 40, 17)), ((8,), (2, 8, 1))], ids=str)
    def test_batches_and_vectors(self, shapes, policy):
        a, (w, b) = operand(shapes[0], "float16"), weights(shapes[1], "int8")
        check(a, w, b, "transposed", policy=policy)

    def test_gate_and_up(self, policy):
        a, bias = operand((11, 600), "float16"), operand((50,), "float32")
        (gate, g), (up, u) = (weights((600, 50), "float16", seed=seed) for seed in (3, 4))
        keywords = {"epilogue": lambda g, u, d: ops.silu(g) * u + d, "args": (bias,)}
        result = flatmm(a, (gate, up), dtype="float32", k_batch=2, policy=policy, **keywords)
        np.testing.assert_allclose(result, ops.silu(a @ g) * (a @ u) + bias, atol=2e-3)


@pytest.mark.only("cuda")
@pytest.mark.parametrize("m", [13, 60, 100, 1000])
def test_every_height_on_hopper(hopper, m):
    policy = bl.WarpgroupFlatmmPolicy((min(1 << m.bit_length(), 256), 128, 64))
    check(operand((m, 328), "bfloat16"), *weights((328, 300), "bfloat16"), policy=policy)


POLICIES = [None, FlatmmPolicy((8, 32, 64), (1, 2, 2), (8, 16, 32), stages=3)]


@pytest.mark.parametrize("policy", POLICIES, ids=["chosen", "staged"])
class TestEachMainloop:
    @pytest.mark.parametrize(
        ("a_shape", "b_shape"),
        [
            ((3, 5, 33), (33, 17)),
            ((3, 5, 33), (3, 33, 17)),
            ((2, 1, 5, 33), (3, 33, 17)),
            ((33,), (33, 1)),
            ((5, 1), (1, 3)),
            ((5, 0), (0, 3)),
            ((0, 4), (4, 3)),
            ((2, 4), (4, 0)),
        ],
    )
    def test_shapes(self, a_shape, b_shape, policy):
        check(operand(a_shape, "float32"), *weights(b_shape, "float32"), policy=policy)

    @pytest.mark.parametrize("layout", ["transposed", "stepped", "reversed"])
    def test_strides(self, layout, policy):
        w, b = weights((2, 150, 35), "int8", 64, layout)
        check(operand((2, 21, 150), "float16", layout, 1), w, b, layout, policy=policy)

    @pytest.mark.parametrize("k_batch", [1, 3, 1000])
    def test_gate_and_up(self, k_batch, policy):
        a, bias = operand((11, 333), "float32"), operand((50,), "float32")
        (gate, g), (up, u) = (weights((333, 50), "float32", seed=seed) for seed in (3, 4))
        keywords = {"epilogue": lambda g, u, d: ops.silu(g) * u + d, "args": (bias,)}
        result = flatmm(a, (gate, up), k_batch=k_batch, policy=policy, **keywords)
        np.testing.assert_allclose(result, ops.silu(a @ g) * (a @ u) + bias, atol=1e-3)

    def test_split_k_keeps_each_scale_with_its_rows(self, policy):
        check(
            operand((3, 1000), "bfloat16"),
            *weights((1000, 20), "int8", 256),
            k_batch=6,
            policy=policy,
        )

    def test_infinities_stay_in_their_rows_and_columns(self, policy):
        a, b = np.ones((3, 45), "float32"), np.ones((45, 19), "float32")
        a[1, 44], b[44, 18] = np.inf, np.inf
        expected = (a[:, :, None] * b).sum(axis=1)
        np.testing.assert_array_equal(flatmm(a, pack(b), policy=policy), expected)


def test_partial_sums_past_the_workspace_are_cut_up():
    check(operand((3, 4096), "float16"), *weights((4096, 30_000), "float16"), k_batch=128)


def test_the_output_may_be_the_input():
    host = operand((20, 20), "float32")
    w, b = weights((20, 20), "float32")
    expected, (a, fetch) = host @ b, support.on_device(host)
    bl.flatmm(a, w, out=a)
    fetch()
    np.testing.assert_allclose(host, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        (KINDS[1], "bfloat16"),
        (KINDS[4], "int32"),
        (KINDS[8], "float16"),
        (KINDS[10], "float32"),
        (KINDS[11], "float32"),
    ],
)
def test_result_types(kind, stored):
    assert flatmm(operand((1, 300), kind[0]), weights((300, 3), *kind[1:])[0]).dtype == stored


@pytest.mark.only("cpu")
def test_the_layout_of_sixteen_bit_weights():
    b = np.arange(256 * 32, dtype="uint16").reshape(256, 32)
    stored = bl.pack(b.view("float16"))._buffer.view("uint16")
    np.testing.assert_array_equal(
        stored, b.T.reshape(2, 16, 8, 4, 8).transpose(0, 2, 3, 1, 4).ravel()
    )


@pytest.mark.parametrize(
    ("dtype", "scales"), [("bfloat16", None), ("int4", (2, 4, 21)), ("int8", (21,))]
)
def test_unpacking_and_pickling(dtype, scales):
    b = (operand((2, 128, 21), "int8") >> 4).astype("int8" if scales else dtype)
    scales = scales and operand(scales, "float32")
    for w in (first := pack(b, dtype, scales), pickle.loads(pickle.dumps(first))):
        assert (w.shape, w.dtype, w.layout) == (b.shape, np.dtype(dtype), first.layout)
        np.testing.assert_array_equal(fetched(w.unpack()), b, strict=True)
        assert w.scales is None if scales is None else (fetched(w.scales) == scales).all()


@pytest.mark.only("cpu")
def test_the_first_pickle_format_opens():
    from batchlas.weights import _load

    b = np.arange(-4, 2, dtype="int8").reshape(2, 3)
    assert (_load(1, b, "int4", np.ones((1, 3), "float32"), None).unpack() == b).all()
    with pytest.raises(ValueError, match="version 2"):
        _load(2)


ONES = np.ones((96, 4), "int8")


@pytest.mark.parametrize(
    ("error", "cause", "arguments"),
    [
        (ValueError, "-8 to 7", (ONES * 8, "int4")),
        (ValueError, "-128 to 127", (np.full((2, 2), 200), "int8")),
        (TypeError, "never quantises", (np.ones((2, 2)), "int8")),
        (TypeError, "pass a dtype", (np.ones((2, 2)),)),
        (ValueError, r"\(..., K, N\)", (ONES[0],)),
        (ValueError, "groups of 32", (ONES, None, np.ones((2, 4)))),
        (ValueError, "do not fit", (ONES, None, np.ones((3, 5)))),
        (TypeError, "integer weights", (ONES, "float16", np.ones(4))),
    ],
)
def test_bad_weights(error, cause, arguments):
    with pytest.raises(error, match=cause):
        pack(*arguments)


def test_bad_calls():
    a, w = np.ones((2, 96), "int8"), pack(ONES)
    for error, cause, operands, keywords in [
        (TypeError, "batchlas.pack", (a, ONES), {}),
        (TypeError, "float64", (np.ones((2, 96)), w), {}),
        (ValueError, "mismatch", (a[:, 1:], w), {}),
        (ValueError, "need an epilogue", (a, (w, w)), {}),
        (ValueError, "one shape and layout", (a, (w, pack(ONES, "int4"))), {"epilogue": np.add}),
        (ValueError, "packed weights", (a, pack(ONES, "int4")), {"policy": bl.DotPolicy(1)}),
        (ValueError, "limit", (a, w), {"policy": FlatmmPolicy((4096, 512, 128))}),
        (TypeError, "Cannot cast", (a.astype("float16"), w, np.zeros((2, 4), "int32")), {}),
    ]:
        with pytest.raises(error, match=cause):
            flatmm(*operands, **keywords)
    with pytest.raises(ValueError, match="plain arrays"):
        support.matmul(a, ONES, policy=FlatmmPolicy())


@pytest.mark.deviceless
@pytest.mark.parametrize("device", [AVX2, AVX512, H100], ids=lambda x: x.name)
def test_changing_m_compiles_few_kernels(device):
    kernels = set()
    for m in [*range(1, 70), *range(70, 5000, 137)]:
        p = packed_problem(m, 4096, 4096)
        choice = selector.choose(p, device)
        kernels |= {
            x.kernel for x in program.build(p, choice.policy, choice.k_batch, device).launches
        }
    assert len(kernels) <= 14
