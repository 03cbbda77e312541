import importlib.util

import pytest

import batchlas as bl


@pytest.mark.deviceless
@pytest.mark.skipif(bool(importlib.util.find_spec("batchlas._sycl")), reason="SYCL is built")
def test_host_arrays_name_the_missing_back_end():
    with pytest.raises(RuntimeError, match="SYCL back end is not installed"):
        bl.matmul([1], [1])
