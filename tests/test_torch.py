import pytest

import batchlas as bl
import support

torch = pytest.importorskip("torch")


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


def test_a_gradient_is_never_lost_silently():
    a = random(3, 3).requires_grad_()
    with torch.no_grad():
        bl.matmul(a, a)
    with pytest.raises(RuntimeError, match="requires grad"):
        bl.matmul(a, a)


def test_autograd_notices_an_overwritten_tensor():
    weight, saved = random(3, 3).requires_grad_(), random(3, 3)
    loss = (weight * saved).sum()
    bl.matmul(random(3, 3), random(3, 3), out=saved)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_tensors_without_plain_memory():
    a = random(3, 3)
    for odd in (a.to_sparse(), a.to("meta")):
        with pytest.raises(TypeError, match=r"dense|memory"):
            bl.matmul(odd, odd)
    with pytest.raises(TypeError, match="one library"):
        bl.matmul(a, a.cpu().numpy())
