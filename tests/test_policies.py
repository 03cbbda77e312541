"""Policies: their rules, and every mainloop forced through `policy=`."""

from dataclasses import replace

import numpy as np
import pytest

import batchlas as bl
from batchlas import (
    CpuPolicy,
    DotPolicy,
    RegisterTilePolicy,
    SmallMatrixPolicy,
    TileGemmTraits,
    selector,
)
from batchlas.atoms import ATOMS
from support import AVX512, check, gemm, matmul, operand, operands, plan

LAYOUT_PAIRS = [("dense", "dense"), ("transposed", "transposed"), ("sliced", "stepped")]


@pytest.mark.deviceless
class TestRules:
    @pytest.mark.parametrize(
        ("policy", "threads", "lds_bytes"),
        [
            (RegisterTilePolicy(32, 32, 8, 2), 256, 2208),
            (RegisterTilePolicy(32, 128, 16, 4), 256, 10816),
            (RegisterTilePolicy(128, 32, 32, 8, 4, stages=2), 128, 41472),
        ],
    )
    def test_derived_sizes(self, policy, threads, lds_bytes):
        assert policy.threads_per_group == policy.local_rows * policy.local_cols == threads
        assert (policy.tile_a_stride, policy.tile_b_stride) == (
            policy.tile_m + 1,
            policy.tile_k + 1,
        )
        assert 4 * policy.stages * (policy.stage_a_size + policy.stage_b_size) == lds_bytes

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            ({"thread_tile_rows": 3}, "must divide tile_m"),
            ({"vec_b": 16}, "must divide tile_k"),
            ({"thread_tile_rows": 1, "thread_tile_cols": 1}, "threads_per_group"),
            ({"stages": 0}, "stages"),
            ({"lds_pad": -1}, "lds_pad"),
            ({"spread_loads": True}, "two stages"),
            ({"thread_tile_rows": 32, "thread_tile_cols": 32}, "limit"),
            ({"tile_m": "32); evil("}, "integer"),
            ({"tile_m": 32.0}, "integer"),
            ({"atom": "Fma<f32>"}, "atom"),
            ({"atom": "mma_m16n8k16_f16"}, "tile_k"),
            ({"lds_a_layout": "diagonal"}, "layout"),
        ],
    )
    def test_invalid_policies(self, change, cause):
        with pytest.raises((TypeError, ValueError), match=cause):
            replace(RegisterTilePolicy(32, 32, 8, 2), **change)

    @pytest.mark.parametrize(
        "policy",
        [
            RegisterTilePolicy(
                np.int64(8), 8, 8, 2, traits=TileGemmTraits(1, 0, 1, "RowMajor", "col", "row")
            ),
            SmallMatrixPolicy(8, 64, 2, 2),
            DotPolicy(8),
            CpuPolicy(8, 6, 2, 12, 12, 16, 64),
            bl.WarpgroupPolicy(128, 128),
        ],
    )
    def test_a_repr_evaluates_back(self, policy):
        assert eval(repr(policy), vars(bl)) == policy


@pytest.mark.parametrize(
    "policy",
    [
        RegisterTilePolicy(32, 32, 8, 2),
        RegisterTilePolicy(128, 32, 16, 4, stages=2, unroll_k=3),
        RegisterTilePolicy(
            24, 12, 12, 3, 2, vec_a=3, vec_b=2, stages=3, lds_pad=0, transposed=True
        ),
        RegisterTilePolicy(
            32,
            48,
            16,
            4,
            vec_a=8,
            vec_b=8,
            unroll_k=8,
            stages=4,
            lds_pad=8,
            lds_a_layout="row",
            lds_b_layout="row",
            stage_c=True,
            fixed_sizes=True,
        ),
        RegisterTilePolicy(32, 48, 8, 4, stages=3, lds_a_layout="row", spread_loads=True),
    ],
    ids=["one stage", "two stages", "odd", "wide", "spread"],
)
@pytest.mark.parametrize("layouts", LAYOUT_PAIRS, ids="-".join)
@pytest.mark.parametrize(
    ("size", "dtype"), [((128, 96, 48), "float32"), ((45, 67, 77), "float16")], ids=str
)
def test_register_tiled(policy, layouts, size, dtype):
    check(*operands((2,), *size, dtype, layouts), layouts[0], policy=policy)


def test_sums_that_are_masked_after_a_barrier():
    policy = RegisterTilePolicy(
        40, 20, 4, 4, 4, 2, 2, 4, lds_pad=0, lds_b_layout="row", stage_c=True, fixed_sizes=True
    )
    check(*operands((2,), 79, 17, 1, "complex64", ("sliced", "stepped")), policy=policy)


@pytest.mark.parametrize(("a_batch", "b_batch"), [((), (300,)), ((300,), ()), ((2, 1), (300,))])
def test_register_tiled_with_a_shared_operand(a_batch, b_batch):
    a, b = operand((*a_batch, 20, 12), "float32"), operand((*b_batch, 12, 8), "float32")
    check(
        a,
        b,
        policy=RegisterTilePolicy(16, 8, 8, 2, lds_pad=4, lds_a_layout="row", lds_b_layout="row"),
    )


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "bfloat16", "complex64", "complex128"]
)
def test_register_tiled_types(dtype):
    policy = RegisterTilePolicy(16, 32, 16, 4, vec_a=16, vec_b=16, stages=2, stage_c=True)
    check(*operands((3,), 37, 21, 50, dtype), policy=policy)


@pytest.mark.parametrize(
    "traits",
    [
        TileGemmTraits(False, False, False, "row", "col", "row"),
        TileGemmTraits(True, True, True, "row", "col", "row", vector_size=4),
        TileGemmTraits(False, True, False, "row", "col", "row", transpose_c=True),
    ],
)
@pytest.mark.parametrize("k_batch", [1, 3])
def test_traits(traits, k_batch):
    a, b = operands((2,), 32, 48, 64, layouts=("dense", "transposed"))
    check(a, b, policy=RegisterTilePolicy(16, 16, 8, 2, 4, traits=traits), k_batch=k_batch)


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        (TileGemmTraits(False, True, True, "row", "row", "row"), "pad_m"),
        (TileGemmTraits(True, True, False, "row", "row", "row"), "pad_k"),
        (TileGemmTraits(True, True, True, "row", "col", "row"), "b_layout"),
    ],
)
def test_traits_that_contradict_the_arrays(traits, cause):
    with pytest.raises(ValueError, match=cause):
        matmul(*operands((), 17, 16, 9), policy=RegisterTilePolicy(16, 16, 8, 2, traits=traits))


def one_wave_policy(name, **rest):
    atom = ATOMS[name]
    tile_k, cols = max(atom.k, 8), 16 // atom.n * atom.lane_cols
    return RegisterTilePolicy(
        atom.m, 16, tile_k, atom.lane_rows, cols, 8, 8, atom=name, stages=2, **rest
    )


@pytest.mark.parametrize("name", [name for name, atom in ATOMS.items() if atom.since])
def test_every_atom(name):
    """The instruction itself where the device has it, and else the emulator on its layout."""
    a, b = operands((2,), 19, 21, 70, ATOMS[name].input)
    if "tf32" in name:
        a[...], b[...] = a.astype("float16"), b.astype("float16")  # exact in TF32
    check(a, b, policy=one_wave_policy(name), precision="tf32")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("mma_m8n8k4_f64", "complex64"), ("mma_m8n8k4_f64", "float32"), ("mma_m8n8k16_i8", "bool")],
)
def test_atoms_serve_other_types(name, dtype):
    policy = replace(one_wave_policy(name), tile_n=8, thread_tile_cols=2, stage_c=True)
    check(*operands((2,), 19, 21, 40, dtype), policy=policy)


FRINGED = RegisterTilePolicy(
    18, 17, 8, 1, 4, atom="mma_m8n8k4_f64", fringe_m=2, fringe_n=1, stages=2, lds_a_layout="row"
)


@pytest.mark.deviceless
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"atom": None}, "depth 4"),
        ({"atom": "mma_m16n8k8_f64"}, "depth 4"),
        ({"tile_n": 18, "fringe_n": 2}, "one for each wave"),
        ({"fringe_m": 18}, "smaller than its tile"),
        ({"fringe_m": 1}, "must divide core_m"),
    ],
)
def test_invalid_fringes(change, cause):
    with pytest.raises(ValueError, match=cause):
        replace(FRINGED, **change)


@pytest.mark.parametrize(
    ("size", "dtype", "layout", "change"),
    [
        ((36, 34, 13), "float32", "dense", {"stage_c": True, "lds_b_layout": "row"}),
        ((35, 20, 21), "complex64", "transposed", {}),
        ((23, 17, 9), "float64", "sliced", {"stage_c": True, "fixed_sizes": True}),
    ],
    ids=str,
)
def test_fringes(size, dtype, layout, change):
    check(*operands((2,), *size, dtype, (layout, layout)), policy=replace(FRINGED, **change))


@pytest.mark.parametrize("bias_type", ["float32", "float64"], ids=["copied in", "read in place"])
def test_a_fringe_has_the_epilogue_too(bias_type):
    a, b = operands((2,), 19, 34, 10)
    bias, policy = operand((2, 19, 34), bias_type), replace(FRINGED, stage_c=True)
    result = matmul(a, b, epilogue=lambda x, y: 2 * x + y, args=(bias,), policy=policy)
    np.testing.assert_allclose(result, 2 * (a @ b) + bias, atol=1e-4)


def test_a_transposed_atom():
    traits = TileGemmTraits(True, True, True, "row", "row", "row", transpose_c=True)
    policy = RegisterTilePolicy(16, 32, 16, 2, 2, atom="mma_m16n8k16_f16", traits=traits)
    check(*operands((2,), 19, 41, 40, "float16"), policy=policy)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("mma_m16n8k8_tf32", "float32"),
        ("mma_m16n8k16_f16", "float32"),
        ("mma_m16n8k32_i8", "int32"),
    ],
)
def test_an_atom_never_lowers_precision_unasked(name, dtype):
    with pytest.raises(ValueError, match="cannot multiply"):
        matmul(*operands((), 4, 4, 4, dtype), policy=one_wave_policy(name))


@pytest.mark.parametrize(
    "policy",
    [
        SmallMatrixPolicy(16, 64, 2, 4),
        SmallMatrixPolicy(7, 32, 3, 1, 1, stage_c=False, transposed=True),
    ],
    ids=["staged", "direct"],
)
@pytest.mark.parametrize("layouts", LAYOUT_PAIRS, ids="-".join)
@pytest.mark.parametrize(
    ("size", "dtype"),
    [((16, 16, 16), "float32"), ((5, 7, 3), "int8"), ((9, 4, 13), "complex64")],
    ids=str,
)
def test_small_matrices(policy, layouts, size, dtype):
    check(*operands((101,), *size, dtype, layouts), layouts[0], policy=policy)


@pytest.mark.parametrize(("a_batch", "b_batch"), [((), (50,)), ((50,), ()), ((7, 1), (9,))])
def test_small_matrices_with_shared_operands(a_batch, b_batch):
    a, b = operand((*a_batch, 6, 5), "float32"), operand((*b_batch, 5, 4), "float32")
    check(a, b, policy=SmallMatrixPolicy(8, 32, 2, 2, max_rows=8))


@pytest.mark.parametrize(
    "policy",
    [DotPolicy(1), DotPolicy(16, 4, 2), DotPolicy(128, 2, 3), DotPolicy(8, 2, fixed_sizes=True)],
    ids=str,
)
@pytest.mark.parametrize("layouts", [("dense", "transposed"), ("stepped", "dense")], ids="-".join)
@pytest.mark.parametrize(("k", "dtype"), [(5, "float32"), (136, "bfloat16"), (67, "complex128")])
def test_dot(policy, layouts, k, dtype):
    check(*operands((5,), 7, 3, k, dtype, layouts), policy=policy)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("policy", "dtype"),
    [
        # Tiles for AVX-512: a narrower CPU runs the same code in halves.
        (CpuPolicy(16, 6, 4, 12, 24, 64, 16, fixed_layouts=True), "float32"),
        (CpuPolicy(8, 4, 2, 4, 8, 16, 128, fixed_layouts=True, fixed_sizes=True), "complex128"),
        (CpuPolicy(16, 3, 2, 6, 6, 32, 8, atom="bfloat16_pairs"), "bfloat16"),
        (CpuPolicy(16, 2, 2, 2, 6, 96, 64, atom="int16_pairs", fixed_layouts=True), "uint8"),
        (CpuPolicy(4, 2, 1, 2, 2, 4, 12, atom="bool_quads", fixed_sizes=True), "bool"),
        (CpuPolicy(8, 3, 2, 3, 3, 32, 8, pack_a=False, pack_b=False, transposed=True), "float16"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
@pytest.mark.parametrize(
    ("size", "layouts"),
    [
        ((41, 83, 37), LAYOUT_PAIRS[0]),
        ((35, 67, 21), LAYOUT_PAIRS[1]),
        ((5, 3, 7), LAYOUT_PAIRS[2]),
    ],
    ids=str,
)
def test_cpu_schedule(policy, dtype, size, layouts):
    check(*operands((3,), *size, dtype, layouts), layouts[0], policy=policy)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "complex128"])
@pytest.mark.parametrize("size", [(400, 13, 11, 9), (300, 49, 65, 33), (1, 130, 529, 600)], ids=str)
def test_the_policies_for_avx512_on_any_cpu(dtype, size):
    a, b = operands(size[:1], *size[1:], dtype, ("dense", "transposed"))
    check(a, b, policy=selector.choose(plan(a, b).problem, AVX512).policy)


@pytest.mark.only("cpu")
def test_cpu_blocks_that_are_too_big():
    with pytest.raises(ValueError, match="4 MiB"):
        matmul(*operands((), 4, 4, 4), policy=CpuPolicy(8, 4, 2, 4, 4, 1 << 20, 1 << 20))


@pytest.mark.parametrize("k_batch", [2, 7, 1000])
@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
def test_split_k(k_batch, dtype):
    check(*operands((2,), 9, 10, 601, dtype), k_batch=k_batch)


@pytest.mark.parametrize("slices", [5, 6, 16, 17, 33, 34, 100])
def test_slices_add_up_in_their_order(slices):
    a, ones = operand((50, slices), "float32"), np.ones((slices, 1), "float32")
    np.testing.assert_array_equal(matmul(a, ones, k_batch=slices), a.cumsum(axis=1)[:, -1:])


@pytest.mark.parametrize("size", [(4000, 7, 9, 11), (3, 150, 170, 600), (1, 3, 2, 70_000)], ids=str)
def test_policy_and_k_batch_pin_the_bits_across_batch_sizes(size):
    a, b = operands(size[:1], *size[1:])
    p = plan(a, b)
    pinned = {"policy": p.policy, "k_batch": p.k_batch}
    whole = matmul(a, b)
    np.testing.assert_array_equal(matmul(a[-1:], b[-1:], **pinned), whole[-1:])
    np.testing.assert_array_equal(matmul([a, a], [b, b], **pinned)[1], whole)


@pytest.mark.only("cpu")
def test_a_policy_for_other_hardware_is_refused():
    with pytest.raises(ValueError, match="Hopper"):
        gemm(*operands((), 64, 64, 64, "float16"), policy=bl.WarpgroupPolicy(64, 64))
