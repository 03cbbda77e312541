"""NumPy's and dpnp's own matmul tests, imported from their wheels and aimed at batchlas."""

import zlib

import numpy as np
import pytest
from numpy._core.tests import test_multiarray

import batchlas as bl

pytestmark = pytest.mark.only("cpu")
dpnp = pytest.importorskip("dpnp")
# Importing dpnp's tests replaces NumPy's assertions with its own. It keeps those that it uses.
NUMPYS_ASSERTIONS = dict(vars(np.testing))
test_product = pytest.importorskip("dpnp.tests.test_product")
vars(np.testing).update(NUMPYS_ASSERTIONS)

#: Tests that are not run, and why.
EXEMPT = {
    "test_matmul_object": "object arrays are refused",
    "test_matmul_object_type_scalar": "object arrays are refused",
    "test_matmul_object_out_refcount": "object arrays are refused",
    "test_matmul_empty": "object arrays are refused",
    "test_matmul_exception_multiply": "object arrays are refused, so it would pass for no reason",
    "test_matmul_exception_add": "object arrays are refused, so it would pass for no reason",
    "test_matmul_not_implemented": "batchlas has no `subok` or `signature` to leave unimplemented",
    "test_special_case": "it expects `out` to widen an int8 product, which NumPy does not do",
    "test_linalg_matmul": "dpnp.linalg.matmul does not go through dpnp.matmul",
}


def is_slow(name, parameters):
    """Each mix of types compiles a kernel of its own, so a quarter of them stand for the rest."""
    if name == "test_dtype_matrix":
        mix = " ".join(np.dtype(parameters[x]).name for x in ("dt_in1", "dt_in2", "dt_out"))
        return zlib.crc32(mix.encode()) % 4 > 0
    return name == "test_large_arrays"


@pytest.fixture(autouse=True)
def aimed_at_batchlas(request, monkeypatch):
    if reason := EXEMPT.get(request.node.originalname):
        pytest.skip(reason)
    parameters = (getattr(request.node, "callspec", None) and request.node.callspec.params) or {}
    if parameters.get("func", "matmul") != "matmul" or parameters.get("xp") is np:
        pytest.skip("it tests another function")
    if is_slow(request.node.originalname, parameters) and not request.config.getoption("--slow"):
        pytest.skip("needs --slow")
    calls = []

    def matmul(*arguments, **keywords):
        calls.append(None)
        return bl.matmul(*arguments, **keywords)

    if isinstance(request.instance, TestNumPy):
        # Some of these tests call np.matmul by name, and compare it with np.dot.
        monkeypatch.setattr(test_multiarray, "np", Replacing(np, matmul=matmul))
        monkeypatch.setattr(TestNumPy, "matmul", staticmethod(matmul))
    else:
        monkeypatch.setattr(dpnp, "matmul", matmul)
    yield
    assert calls, "the test never reached batchlas"


class Replacing:
    def __init__(self, module, **replacements):
        vars(self).update(replacements, _module=module)

    def __getattr__(self, name):
        return getattr(self._module, name)


class TestNumPy(test_multiarray.TestMatmul):
    # Without object and long double, which are refused.
    types = test_multiarray.TestMatmul.types.translate(str.maketrans("", "", "OgG"))


class TestDpnp(test_product.TestMatmul):
    pass


class TestDpnpInplace(test_product.TestMatmulInplace):
    pass


class TestDpnpInvalidCases(test_product.TestMatmulInvalidCases):
    pass
