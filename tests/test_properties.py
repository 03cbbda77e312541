"""Random shapes, strides, offsets and types against NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import batchlas as bl
from support import ALL_TYPES, blank, check, matmul, operand

layouts = st.sampled_from(["dense", "transposed", "fortran", "sliced", "stepped", "reversed"])
offsets = st.integers(0, 3)


@st.composite
def products(draw, batches, sizes, types):
    a_batch, b_batch = draw(batches)
    m, n, k, dtype = draw(sizes), draw(sizes), draw(sizes), draw(st.sampled_from(types))
    a = operand((*a_batch, m, k), dtype, draw(layouts), draw(offsets))
    b = operand((*b_batch, k, n), dtype, draw(layouts), draw(offsets), seed=1)
    return a, b, draw(layouts), draw(offsets)


few_items = mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3).map(
    lambda shapes: shapes.input_shapes
)
many_items = st.sampled_from([((900,), (900,)), ((900,), ()), ((), (900,)), ((30, 1), (31,))])


@settings(max_examples=200)
@given(products(few_items, st.integers(0, 50), ALL_TYPES))
def test_small_batches(product):
    check(*product)


@settings(max_examples=50)
@given(products(many_items, st.integers(1, 36), ALL_TYPES))
def test_batches_with_kernels_of_their_own(product):
    check(*product)


def choices(*values):
    return st.sampled_from(values)


@st.composite
def cpu_policies(draw):
    lanes, rows, vectors = (
        draw(choices(1, 4, 8, 16)),
        draw(choices(1, 2, 3)),
        draw(choices(1, 2, 3)),
    )
    band_rows, block_m, block_n = (
        unit * draw(choices(1, 3, 20)) for unit in (rows, rows, lanes * vectors)
    )
    flags = ("pack_a", "pack_b", "fixed_layouts", "fixed_sizes", "transposed")
    return bl.CpuPolicy(
        lanes,
        rows,
        vectors,
        band_rows,
        block_m,
        block_n,
        draw(choices(4, 12, 128)),
        draw(choices(1, 4)),
        **{flag: draw(st.booleans()) for flag in flags},
    )


@st.composite
def tiled_policies(draw):
    return bl.RegisterTilePolicy(
        draw(choices(8, 16, 24)),
        draw(choices(8, 16, 40)),
        draw(choices(16, 32)),
        draw(choices(2, 4)),
        draw(choices(4, 8)),
        draw(choices(1, 4, 8)),
        draw(choices(2, 8)),
        unroll_k=draw(choices(1, 4)),
        stages=draw(choices(1, 2, 3)),
        lds_pad=draw(choices(0, 1, 8)),
        lds_a_layout=draw(choices("row", "col")),
        lds_b_layout=draw(choices("row", "col")),
        **{flag: draw(st.booleans()) for flag in ("stage_c", "fixed_sizes", "transposed")},
    )


small_policies = st.builds(
    bl.SmallMatrixPolicy,
    choices(1, 3, 4),
    choices(32, 64),
    choices(1, 3),
    choices(1, 2, 4),
    max_rows=choices(4, 128),
    stage_c=st.booleans(),
    transposed=st.booleans(),
)
dot_policies = st.builds(
    bl.DotPolicy,
    choices(1, 4, 16),
    choices(1, 3),
    choices(1, 2),
    fixed_sizes=st.booleans(),
    transposed=st.booleans(),
)
batches = choices(((), ()), ((7,), (7,)), ((5,), ()), ((), (5,)), ((2, 1), (3,)))
forced_products = products(batches, st.integers(1, 40) | choices(16, 17, 32, 33), ALL_TYPES)


@pytest.mark.only("cpu")
@settings(max_examples=50)
@given(forced_products, cpu_policies(), choices(1, 1, 3))
def test_any_cpu_policy(product, policy, k_batch):
    check(*product, policy=policy, k_batch=k_batch)


@settings(max_examples=60)
@given(forced_products, tiled_policies() | small_policies | dot_policies, choices(1, 1, 3))
def test_any_other_policy(product, policy, k_batch):
    check(*product, policy=policy, k_batch=k_batch)


shapes = st.lists(st.integers(0, 2), max_size=4).map(tuple)


@settings(max_examples=500)
@given(shapes, shapes, st.none() | shapes)
def test_the_same_shapes_are_refused_as_by_numpy(a_shape, b_shape, out_shape):
    # NumPy also lets `out` leave out a matrix axis of length 1, by an accident of its signature.
    assume(out_shape is None or len(out_shape) >= (len(a_shape) > 1) + (len(b_shape) > 1))

    def outcome(function):
        out = None if out_shape is None else blank(out_shape, "int64")
        try:
            result = function(operand(a_shape, "int64"), operand(b_shape, "int64"), out)
        except ValueError:
            return "refused"
        return result.shape, result.tolist()

    assert outcome(matmul) == outcome(np.matmul)
