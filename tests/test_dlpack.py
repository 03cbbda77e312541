"""Arrays of other libraries, as inputs."""

import numpy as np
import pytest

import batchlas as bl
import support
from batchlas import accuracy
from batchlas.arrays import dlpack
from support import fetched, operands, placed


class Producer:
    """Has DLPack's two methods, and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_producer_is_read_without_a_copy():
    a, b = operands((3,), 4, 5, 6, layouts=("transposed", "sliced"))
    x, y = placed([a, b])
    assert accuracy.wrong_elements(a, b, fetched(bl.matmul(Producer(x), y))) == 0
    (result,) = bl.grouped_matmul([x[0]], [y[0]], epilogue=np.add, args=([x[0, :, :1]],))
    np.testing.assert_allclose(fetched(result), a[0] @ b[0] + a[0, :, :1], atol=1e-5)
    if support.DEVICE == "cpu":
        assert np.shares_memory(dlpack.borrowed(Producer(a), "a", None), a)


def test_a_producer_cannot_be_the_output():
    a = placed(np.ones((2, 2)))
    with pytest.raises(TypeError, match="not the output"):
        bl.matmul(a, a, Producer(a))
    with pytest.raises(TypeError, match="not the output"):
        bl.grouped_matmul([a], [a], [Producer(a)])


def test_a_device_with_no_back_end():
    a = Producer(np.ones((2, 2)))
    a.__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(TypeError, match="device type 8"):
        bl.matmul(a, a)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("library", ["dpnp", "torch"])
def test_a_producer_joins_the_other_operands_library(library):
    a = pytest.importorskip(library).ones((2, 2))
    result = bl.matmul(Producer(a), a)
    assert (type(result), float(result.sum())) == (type(a), 8)


@pytest.mark.only("cpu")
def test_jax():
    # JAX's threads would make every later fork in this process unsafe.
    code = """
        import batchlas as bl, jax, jax.numpy as jnp, numpy as np, pytest
        for dtype in (jnp.float32, jnp.bfloat16, jnp.int32):
            a = jnp.arange(12).reshape(3, 2, 2).astype(dtype)
            for result in (bl.matmul(a, a), bl.gemm(a, a), bl.matmul(a, np.asarray(a))):
                assert isinstance(result, jax.Array) and result.dtype == dtype
                assert (result == a @ a).all()
        a = jnp.ones((2, 2))
        assert (bl.flatmm(a, bl.pack(a), epilogue=np.add, args=(a,)) == 3).all()
        assert (bl.grouped_matmul([a], [a])[0] == 2).all()
        out = np.empty((2, 2), "float32")
        assert bl.matmul(a, a, out=out) is out
        with pytest.raises(TypeError, match="has no float64"):
            bl.matmul(a, a, dtype="float64")
        with pytest.raises(TypeError):
            jax.jit(bl.matmul)(a, a)
        print("done")
    """
    assert support.run_python(code).endswith("done")
