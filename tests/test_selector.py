"""The selector, on devices that are only described."""

import random
import re
import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchlas as bl
from batchlas import dtypes, program, selector
from batchlas.problem import Buffer, Ragged
from batchlas.targets import TARGETS, dense_problem
from support import ALL_TYPES, AVX2, AVX512, GPUS, H100

pytestmark = pytest.mark.deviceless

MAX_1550 = bl.Device("Max 1550", "intel", 64, (16, 32), 1024, 128 << 10, 192 << 20)
ARC = bl.Device("Arc A770", "intel", 32, (8, 16, 32), 1024, 64 << 10, 16 << 20, has_float64=False)

sizes = st.one_of(st.integers(1, 40), st.integers(1, 3000), st.sampled_from([64, 512, 10**6]))


def launches(p, device):
    choice = selector.choose(p, device)
    return program.build(p, choice.policy, choice.k_batch, device).launches


@pytest.mark.parametrize("device", [MAX_1550, ARC, AVX2, AVX512, *GPUS], ids=lambda x: x.name)
@settings(max_examples=80)
@given(st.sampled_from([1, 7, 300, 10**5]), sizes, sizes, sizes, st.sampled_from(ALL_TYPES))
def test_every_choice_is_legal(device, batch, m, n, k, dtype):
    p = dense_problem(batch if m * n < 10**7 else 1, m, min(n, 10**9 // m), k, dtype)
    first = selector.choose(p, device)
    selector._best.cache_clear()
    assert selector.choose(p, device) == first
    for launch in launches(p, device):
        assert launch.kernel.threads <= device.max_group_size
        assert launch.kernel.lds_bytes <= device.lds_bytes
        if dtypes.real_part(p.value) != dtypes.float64 and not device.has_float64:
            assert "f64" not in launch.kernel.source


@pytest.mark.parametrize("device", [MAX_1550, ARC], ids=lambda x: x.name)
def test_intel_gpus_get_sensible_policies(device):
    small = selector.choose(dense_problem(10**6, 4, 4, 4), device).policy
    assert isinstance(small, bl.SmallMatrixPolicy)
    assert small.threads % 16 == 0
    large = selector.choose(dense_problem(8, 1024, 1024, 1024, "float16"), device).policy
    assert isinstance(large, bl.RegisterTilePolicy)
    assert large.atom is None
    assert large.threads_per_group % 16 == 0
    assert 16 <= large.thread_tile_rows * large.thread_tile_cols <= 64
    dot = selector.choose(dense_problem(1, 1, 1, 10**7), device)
    assert dot.policy.lanes == 512  # a whole group
    assert dot.k_batch > 1
    assert selector.choose(dense_problem(10**5, 1, 1, 1000), device).policy.lanes <= 16


def test_a_size_just_past_the_atoms_gets_a_fringe():
    p = dense_problem(3000, 129, 129, 129)
    assert selector.choose(p, H100).policy.has_fringe


def test_stacked_items_get_no_fringe():
    """Their bits would depend on their place in the batch."""
    p = dense_problem(3000, 13, 65, 64)
    p = p.mapped(lambda x: replace(x, batch=(5 * x.batch[0], x.batch[0])), (3000, 5))
    p = replace(p, b=replace(p.b, batch=(64 * 65, 0)))
    assert p.oriented(False).m == 65
    upright = [x.policy for x in selector.ranked(p, H100) if not x.policy.transposed]
    assert upright and not any(getattr(x, "has_fringe", False) for x in upright)


def with_shared_a(p):
    return replace(p, a=replace(p.a, batch=(0,)))


@pytest.mark.parametrize(
    ("p", "reused"),
    [
        (with_shared_a(dense_problem(1000, 32, 32, 32)), ["true", "false"]),
        (dense_problem(1, 10**5, 32, 32), ["false", "true"]),
        (dense_problem(1000, 32, 32, 32), ["false", "false"]),
        (with_shared_a(dense_problem(10, 32, 32, 32)), ["false", "false"]),
        (with_shared_a(dense_problem(1000, 32, 32, 4096)), ["false", "false"]),
    ],
)
def test_only_small_operands_that_many_groups_share_are_kept_in_l1(p, reused):
    (launch,) = program.build(p, bl.RegisterTilePolicy(32, 32, 8, 2), 1, H100).launches
    assert re.findall(r"reused = (\w+)", launch.kernel.source) == reused


def test_the_copy_engine_is_spared_a_small_shared_operand():
    p = with_shared_a(dense_problem(30_000, 128, 64, 32, "float16"))
    assert isinstance(selector.choose(p, H100).policy, bl.RegisterTilePolicy)


def test_one_long_sum_has_no_more_slices_than_the_gpu_has_units():
    assert 1 < selector.choose(dense_problem(1, 1, 1, 10**6), H100).k_batch <= H100.units


@pytest.mark.parametrize(("batch", "slices"), [(1, 8), (8, 1), (9, 4), (12, 2), (16, 1), (33, 1)])
def test_few_long_sums_are_shared_evenly_among_threads(batch, slices):
    device = replace(AVX2, units=8)
    assert selector.choose(dense_problem(batch, 1, 2, 10**6), device).k_batch == slices


def test_cpu_tiles_follow_the_registers():
    narrow, wide = (
        selector.choose(dense_problem(4, 960, 960, 960), x).policy for x in (AVX2, AVX512)
    )
    assert (narrow.lanes, wide.lanes) == (8, 16)
    assert narrow.tile_rows * narrow.tile_vectors == 12
    assert 16 <= wide.tile_rows * wide.tile_vectors <= 28


@pytest.mark.parametrize("size", [(2000, 2000, 2000), (10**6, 8, 8), (1, 1, 10**8)], ids=str)
def test_a_lone_product_uses_every_core(size):
    assert launches(dense_problem(1, *size), AVX512)[0].groups >= AVX512.units


@pytest.mark.parametrize("device", [AVX2, H100], ids=lambda x: x.name)
@pytest.mark.parametrize(
    "problems",
    [
        [dense_problem(1, m, 1024, 1024) for m in range(1, 900, 7)],
        [dense_problem(batch, 8, 8, 8) for batch in range(10**4, 10**6, 9973)],
        [
            dense_problem(1 + i % 5, 1 + i * 7 % 80, 1 + i * 13 % 80, 1 + i * 29 % 80)
            for i in range(300)
        ],
    ],
    ids=["changing M", "changing batch", "small shapes"],
)
def test_changing_sizes_share_few_kernels(device, problems):
    assert len({launch.kernel for p in problems for launch in launches(p, device)}) <= 24


@pytest.mark.parametrize("device", [AVX2, H100], ids=lambda x: x.name)
def test_neighbouring_batch_sizes_are_chosen_for_once(device):
    first, *others = (selector.choose(dense_problem(i, 9, 9, 9), device) for i in range(9800, 9900))
    assert all(x is first for x in others)


def attention_steps(lengths):
    for length in lengths:
        scores = dense_problem(512, 1, length, 64)
        yield replace(scores, b=replace(scores.b, row=1, col=64))
        yield dense_problem(512, 1, 64, length)


@pytest.mark.parametrize("device", [AVX2, AVX512], ids=lambda x: x.name)
def test_attention_over_a_growing_cache_shares_few_kernels(device):
    problems = attention_steps(range(65, 600, 3))
    assert len({launch.kernel for p in problems for launch in launches(p, device)}) <= 8


def test_attention_on_a_gpu_shares_few_choices_and_kernels():
    problems = list(attention_steps(range(513, 1025)))
    choices = [selector.choose(p, H100) for p in problems]
    assert len(set(map(id, choices))) <= 32
    assert len({launch.kernel for p in problems for launch in launches(p, H100)}) <= 32


def test_the_workspace_is_bounded():
    p = dense_problem(3, 3000, 3000, 4096)
    built = program.build(p, bl.RegisterTilePolicy(64, 64, 16, 4), 16, H100)
    assert 0 < built.workspace_bytes <= 32 << 20


@pytest.mark.parametrize("device", [AVX2, AVX512, *TARGETS.values()], ids=lambda x: x.name)
def test_every_choice_fits_its_device(device):
    rng = random.Random(0)
    for _ in range(1500 if device.is_cpu else 25):
        m, n, k, batch = (int(2 ** rng.uniform(0, top)) for top in (12, 14, 18, 12))
        p = dense_problem(batch, m, n, k, rng.choice(ALL_TYPES))
        if rng.random() < 0.4:
            p = replace(p, b=replace(p.b, row=1, col=k))
        if rng.random() < 0.2:
            p = p.mapped(lambda x: replace(x, batch=(x.row,)), (1,))
            p = replace(p, ragged=Ragged(Buffer.EXTRA, batch, np.dtype("int32")))
        choice = selector.choose(p, device)
        assert p.flops > 10**12 or program.build(p, choice.policy, choice.k_batch, device).launches


@pytest.mark.parametrize("device", [AVX2, AVX512], ids=lambda x: x.name)
@pytest.mark.parametrize("size", [(1, 1024, 9), (955, 1017, 3), (996, 6, 5)], ids=str)
def test_the_widest_blocks_of_fixed_size_fit_the_stack(device, size):
    assert launches(dense_problem(300, *size, "complex128"), device)


def test_partial_sums_need_not_fit_where_the_results_do():
    policy, device = bl.RegisterTilePolicy(128, 128, 8, 8, stage_c=True), TARGETS["sm_75"]
    p = dense_problem(1, 500, 500, 500, "float16")
    whole, split = (program.build(p, policy, slices, device).launches[0] for slices in (1, 2))
    assert "store_direct" in split.kernel.source and "store_direct" not in whole.kernel.source


@pytest.mark.parametrize("shape", [(97, 97, 97), (4, 700, 5), (300, 280, 33)], ids=str)
def test_groups_fetch_nothing_outside_the_arrays(shape):
    m, n, k = shape
    p = dense_problem(5000, m, n, k, dtypes.float16)
    policy = bl.RegisterTilePolicy(32, 32, 8, 2, fetch_ahead=True)
    (launch,) = program.build(p, policy, 1, H100).launches
    fetching, *words = struct.unpack("7q", launch.constants[-7 * 8 :])
    assert 0.9 * launch.groups < fetching < launch.groups
    for first, share, elements in zip(words[::2], words[1::2], (m * k, k * n), strict=False):
        end = first + ((fetching - 1) * share >> 8) + share // 256 + 31
        assert 0 < first < 0.99 * 2 * elements * p.items < end <= 2 * elements * p.items
