import os

import numpy as np
import pytest

import batchlas as bl
from batchlas import accuracy
from support import operand, run_python

pytestmark = pytest.mark.only("cpu")
da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool"])
@pytest.mark.parametrize(
    ("a_shape", "a_chunks", "b_shape", "b_chunks"),
    [
        ((10, 3, 4), (4, -1, -1), (10, 4, 5), (3, -1, 2)),
        ((6, 1, 3, 4), (2, 1, 2, -1), (5, 4, 2), (2, -1, -1)),
        ((4, 5, 90), (2, 3, 20), (90, 6), (35, 4)),
        ((9,), (4,), (3, 9, 2), (2, 5, 1)),
        ((3, 2, 9), (2, 1, -1), (9,), (-1,)),
        ((9,), (4,), (9,), (4,)),
    ],
)
def test_chunks(a_shape, a_chunks, b_shape, b_chunks, dtype):
    a, b = operand(a_shape, dtype), operand(b_shape, dtype, seed=1)
    lazy = bl.matmul(da.from_array(a, a_chunks), da.from_array(b, b_chunks))
    result = np.asarray(lazy.compute())
    assert (lazy.shape, lazy.dtype) == (result.shape, result.dtype) == ((a @ b).shape, a.dtype)
    assert accuracy.wrong_elements(a, b, result) == 0


def test_an_epilogue_sees_the_whole_sum():
    a, b, bias = (operand(shape, "float32") for shape in ((4, 5, 30), (30, 6), (6,)))
    lazy = bl.matmul(
        da.from_array(a, (2, 3, 7)),
        b,
        epilogue=lambda x, scale, bias: bl.ops.relu(scale * x + bias),
        args=(2, da.from_array(bias, 4)),
    )
    np.testing.assert_allclose(lazy.compute(), np.maximum(2 * a @ b + bias, 0), atol=1e-5)


def test_bad_input_is_refused_before_any_work():
    a = da.ones((3, 4, 5), chunks=2)
    with pytest.raises(ValueError, match="summed dimension"):
        bl.matmul(a, a)
    with pytest.raises(TypeError, match="out"):
        bl.matmul(a, a.swapaxes(1, 2), out=np.empty((3, 4, 4)))
    with pytest.raises(ValueError, match="unknown"):
        bl.matmul(a[a[:, 0, 0] > 0], a.swapaxes(1, 2))
    with pytest.raises(TypeError, match="dask"):
        bl.gemm(a, a)


def test_a_cluster_of_processes_shares_a_cold_cache(tmp_path):
    code = """
        import batchlas as bl, dask.array as da, numpy as np
        from distributed import Client, LocalCluster

        def threads():
            return bl.plan(np.ones((1, 1)), np.ones((1, 1))).device.units

        a = np.random.default_rng(0).random((4000, 4, 4))
        options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
        with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
            result = bl.matmul(da.from_array(a, (500, 4, 4)), a[0]).compute()
            print(np.allclose(result, a @ a[0]), list(client.run(threads).values()))
    """
    assert "True [1, 1]" in run_python(code, BATCHLAS_CACHE_DIR=tmp_path)
    assert len(list((tmp_path / "kernels").iterdir())) == 1


@pytest.mark.parametrize(
    ("variables", "threads"),
    [({"BATCHLAS_NUM_THREADS": 1}, 1), ({"BATCHLAS_NUM_THREADS": 2, "OMP_NUM_THREADS": 1}, 2)],
)
def test_the_limit_on_threads(variables, threads):
    code = "import batchlas; print(batchlas.plan([[1]], [[1]]).device.units)"
    assert int(run_python(code, **variables)) == min(threads, len(os.sched_getaffinity(0)))
