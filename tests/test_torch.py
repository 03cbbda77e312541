import pytest

import batchlas as bl
import support

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad


def random(*shape, dtype=torch.float32):
    torch.manual_seed(0)
    return torch.randn(shape, dtype=dtype, device=support.DEVICE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64], ids=str)
def test_tensors(dtype):
    a, b = random(700, 5, 6, dtype=dtype), random(700, 7, 6, dtype=dtype).mT
    wide = torch.promote_types(dtype, torch.float32)
    torch.testing.assert_close(bl.matmul(a, b), (a.to(wide) @ b.to(wide)).to(dtype))


def test_torch_types_and_orders():
    a = random(3, 4, 4)
    result = bl.matmul(a, a, dtype=torch.float64, order="F")
    assert (result.dtype, result.stride()) == (torch.float64, (1, 3, 12))


def test_lazy_views_are_honoured():
    a = random(4, 4, dtype=torch.complex64)
    torch.testing.assert_close(bl.matmul(a.mH, a), a.mH @ a)
    torch.testing.assert_close(bl.gemm(a.conj(), a, trans_a="C"), a.T @ a)
    torch.testing.assert_close(bl.matmul(a, a, out=a.clone().conj()), a @ a)
    negated = a.conj().imag
    assert negated.is_neg()
    torch.testing.assert_close(bl.matmul(negated, a.real), negated @ a.real)
    result = bl.gemm(negated, negated, a.clone().conj().imag, beta=2)
    torch.testing.assert_close(result, negated @ negated + 2 * negated)
    result = bl.matmul(a, a, epilogue=lambda x, y, z: x + y * z, args=(a.conj(), negated))
    torch.testing.assert_close(result, a @ a + a.conj() * negated)
    torch.testing.assert_close(bl.flatmm(negated, bl.pack(negated)), negated @ negated)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3, 4), (2, 4, 2)),
        ((2, 1, 2, 3), (3, 3, 2)),
        ((3,), (2, 3, 2)),
        ((2, 2, 3), (3,)),
        ((3,), (3,)),
        ((0, 2, 3), (3, 2)),
    ],
    ids=str,
)
def test_gradients(shapes, dtype):
    operands = [random(*shape, dtype=dtype).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(bl.matmul, operands, check_batched_grad=False)
    assert torch.autograd.gradgradcheck(bl.matmul, operands, fast_mode=True)


def test_gradients_through_keywords_and_mixed_types():
    a, b = random(2, 3, 4).requires_grad_(), random(4, 5, dtype=torch.complex64).requires_grad_()
    policy = bl.RegisterTilePolicy(32, 32, 8, 4)
    ours = bl.matmul(a, b, dtype="complex128", k_batch=2, policy=policy)
    theirs = a.to(ours.dtype) @ b.to(ours.dtype)
    gradients = (torch.autograd.grad(x.abs().sum(), (a, b)) for x in (ours, theirs))
    torch.testing.assert_close(*gradients)


def test_a_gradient_is_never_lost_silently():
    a, plain = random(3, 3).requires_grad_(), random(3, 3)
    calls = [
        lambda: bl.matmul(a, a, plain.clone()),
        lambda: bl.matmul(a, a, axes=[(1, 0)] * 3),
        lambda: bl.matmul(plain, plain, epilogue=lambda x: x + a),
        lambda: bl.gemm(a, a),
        lambda: bl.flatmm(a, bl.pack(plain)),
        lambda: bl.pack(a),
        lambda: bl.grouped_matmul([plain, a], [plain, plain]),
        lambda: bl.plan(a, a)(a, a),
    ]
    for call in calls:
        with torch.no_grad():
            call()
        with pytest.raises(RuntimeError, match="requires grad"):
            call()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(plain, plain)
        for other in (plain, a):
            with pytest.raises(RuntimeError, match=r"reverse mode|forward"):
                bl.matmul(dual, other)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_takes_matmul_into_one_graph(dynamic):
    def layer(product, x, w):
        return product(x, w.mT).relu().sum(0)

    x, w = random(6, 3, 4), random(5, 4).requires_grad_()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    results = compiled(bl.matmul, x, w), layer(torch.matmul, x, w)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), w) for y in results))


@pytest.mark.only("cpu")
def test_compile_with_inductor_as_the_first_call():
    code = """
        import batchlas, torch
        x = torch.ones(2, 3, 3)
        print(torch.compile(lambda x: batchlas.matmul(x, x), fullgraph=True)(x).sum().item())
    """
    assert support.run_python(code).endswith("54.0")


def test_compile_runs_the_other_calls_outside_its_graph():
    x = random(4, 4)
    w = bl.pack(x)

    def layer(x):
        return bl.gemm(bl.flatmm(x + 1, w, epilogue=bl.ops.relu), x, alpha=2) - 1

    torch.testing.assert_close(torch.compile(layer, backend="eager")(x), layer(x))


def test_the_operator_is_well_formed():
    a, b = random(2, 3, 4).requires_grad_(), random(4, 5).requires_grad_()
    bl.matmul(a, b)
    torch.library.opcheck(torch.ops.batchlas.matmul, (a, b, None, "same_kind", None, None, None))


def test_a_plan_for_lists_follows_its_tensors_or_keeps_their_memory():
    a, b = [random(300, 300)], [random(300, 2)]
    plan = bl.plan(a, b)
    a[0].data = a[0] + 1
    wanted = [a[0] @ b[0]]
    torch.testing.assert_close(plan(), wanted, atol=1e-3, rtol=0)
    a[0].data = torch.zeros_like(a[0])
    torch.full_like(a[0], 7)
    torch.testing.assert_close(plan(), wanted, atol=1e-3, rtol=0)
    assert not plan(a, b)[0].any()


def test_autograd_notices_an_overwritten_tensor():
    weight, saved = random(3, 3).requires_grad_(), random(3, 3)
    loss = (weight * saved).sum()
    bl.matmul(random(3, 3), random(3, 3), out=saved)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_autograd_notices_each_run_of_a_plan_for_lists():
    weight, stack, alone = random(3, 3).requires_grad_(), random(2, 3, 3), random(3, 3)
    plan = bl.plan([random(3, 3)] * 3, [random(3, 3)] * 3, [*stack, alone])
    for saved in (stack[1], alone):
        loss = (weight * saved).sum()
        plan()
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_every_tensor_of_a_list_is_looked_at():
    a = random(3, 3)
    for odd, error, cause in [
        (a.to_sparse(), TypeError, "dense"),
        (a.double(), TypeError, "one type"),
        (torch._neg_view(a), TypeError, "lazy"),
        (a.clone().requires_grad_(), RuntimeError, "requires grad"),
        (a.cpu().numpy(), TypeError, "one library"),
    ]:
        with pytest.raises(error, match=cause):
            bl.grouped_matmul([a, odd], [a, a])


def test_tensors_without_plain_memory():
    a = random(3, 3)
    for odd in (a.to_sparse(), a.to("meta")):
        with pytest.raises(TypeError, match=r"dense|memory"):
            bl.matmul(odd, odd)
    with pytest.raises(TypeError, match="one library"):
        bl.matmul(a, a.cpu().numpy())
