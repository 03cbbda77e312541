"""What only an NVIDIA GPU can show: streams, graphs, huge arrays and Hopper's mainloop."""

import numpy as np
import pytest

import batchlas as bl
from batchlas.selector.gpu_warpgroup import POLICIES
from support import check, gemm, operand, operands, plan

pytestmark = pytest.mark.only("cuda")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("policy", POLICIES, ids=lambda x: f"{x.tile_m}x{x.tile_n}x{x.cluster}")
def test_warpgroup_tiles(hopper, policy):
    check(*operands((70,), 264, 328, 200, "float16"), policy=policy)


@pytest.mark.parametrize("a_layout", ["dense", "transposed"])
@pytest.mark.parametrize("b_layout", ["dense", "transposed"])
def test_warpgroup_layouts_and_broadcasts(hopper, a_layout, b_layout):
    a = operand((3, 1, 136, 520), "bfloat16", a_layout)
    b = operand((2, 520, 264), "bfloat16", b_layout)
    check(a, b, policy=bl.WarpgroupPolicy(128, 256, cluster=2))


def test_warpgroup_epilogue(hopper):
    a, b = operands((2,), 100, 72, 64, "float16")
    c = operand((2, 100, 72), "float32")
    expected = 2 * a.astype("f4") @ b.astype("f4") - c
    gemm(a, b, c, alpha=2, beta=-1, policy=bl.WarpgroupPolicy(64, 128))
    np.testing.assert_allclose(c, expected, atol=1e-4)


@pytest.mark.parametrize("policy", POLICIES[::3] + POLICIES[1:2], ids=str)
def test_warpgroups_add_a_matrix_of_the_outputs_type(hopper, torch, policy):
    a, b, d = (
        torch.randint(-2, 3, (40, *shape), device="cuda").half()
        for shape in ((328, 136), (136, 520), (328, 520))
    )
    bias = d[0, 0].clone()
    added = bl.matmul(a, b, epilogue=lambda x, y, z: x + y - z, args=(bias, d), policy=policy)
    assert torch.equal(added, a @ b + bias - d)
    assert torch.equal(a @ b + 2 * d, bl.gemm(a, b, d, beta=2, policy=policy))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "float32", "float64"])
@pytest.mark.parametrize("a_layout", ["dense", "transposed"])
@pytest.mark.parametrize("b_layout", ["dense", "transposed"])
@pytest.mark.parametrize("size", [(96, 80, 160), (65, 49, 99)], ids=str)
def test_matrix_instructions_in_every_layout(dtype, a_layout, b_layout, size):
    check(*operands((300,), *size, dtype, (a_layout, b_layout)))


def test_tf32_is_used_only_when_asked():
    a, b = operands((100,), 256, 256, 256)
    assert "tf32" not in str(plan(a, b))
    assert "tf32" in plan(a, b, precision="tf32").policy.atom
    np.testing.assert_allclose(gemm(a, b, precision="tf32"), a @ b, atol=0.02)


@pytest.mark.parametrize("size", [4, 64, 512])
def test_operands_past_two_to_the_31_elements(torch, size):
    a = torch.randint(
        -2, 3, (2**31 // size**2 + 3, size, size), dtype=torch.int8, device="cuda"
    ).half()
    result = bl.matmul(a, a)
    for part in (slice(0, 9), slice(-9, None)):
        assert torch.equal(result[part], a[part] @ a[part])


def test_work_follows_the_current_stream_and_never_waits(torch):
    a = torch.zeros(1000, 8, 8, device="cuda")
    bl.matmul(a, a)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        a.fill_(1)
        result = bl.matmul(a, a)
        assert not stream.query()
        assert (result == 8).all()


def test_cupy_streams():
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        a = cupy.ones((2000, 2000))
        for _ in range(5):
            a = bl.matmul(a, a) / 2000
        assert (a == 1).all()


@pytest.mark.parametrize(
    ("shape", "dtype", "k_batch"),
    [((999, 7, 7), "float32", 1), ((9, 520, 520), "float16", 1), ((1, 70, 70), "float64", 3)],
)
def test_graph_capture_even_of_a_first_call(torch, shape, dtype, k_batch):
    a = torch.zeros(shape, dtype=getattr(torch, dtype), device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = bl.matmul(a, a, k_batch=k_batch)
    a.fill_(1)
    graph.replay()
    assert (result == shape[-1]).all()


@pytest.mark.parametrize("k_batch", [1, 4, 16])
def test_kernels_that_start_early_still_see_what_came_before(torch, k_batch):
    size = 2048
    x, spare = torch.randn(2, 8, size, device="cuda").half()
    shift = torch.eye(size, device="cuda").half().roll(1, 1)
    wanted = x.roll(40, 1)

    def forty_shifts():
        for _ in range(20):
            w = bl.pack(shift)
            bl.flatmm(x, w, spare, k_batch=k_batch)
            bl.flatmm(spare, w, x, k_batch=k_batch)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        forty_shifts()
    graph.replay()
    assert torch.equal(x, wanted)
    torch.cuda._sleep(10**8)  # so that the launches queue up
    forty_shifts()
    assert torch.equal(x, wanted.roll(40, 1))


def test_a_thread_with_no_current_context(torch):
    from concurrent.futures import ThreadPoolExecutor

    a, out = torch.ones(2, 3, 3, device="cuda"), torch.zeros(2, 3, 3, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(bl.matmul, a, a, out).result() == 3).all()


def test_mixed_devices_and_too_large_outputs(torch):
    a = torch.ones(2, 2, device="cuda")
    with pytest.raises(ValueError, match="different devices"):
        bl.matmul(a, a.cpu())
    with pytest.raises(torch.OutOfMemoryError):
        bl.matmul(a.expand(10**11, 2, 2), a)
