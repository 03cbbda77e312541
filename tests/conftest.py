import pytest
from hypothesis import HealthCheck, settings

import support

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def hopper():
    if support.plan(*support.operands((), 1, 1, 1)).device.compute_capability != 90:
        pytest.skip("needs a Hopper GPU")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=("cpu", "cuda", "none"),
        default="cpu",
        help="where kernels run: the SYCL CPU device, an NVIDIA GPU, or nowhere",
    )
    parser.addoption("--cases", type=int, default=200, help="for test_differential.py")
    parser.addoption("--slow", action="store_true", help="all of test_outside_suites.py")
    parser.addoption("--calls", type=int, default=100_000, help="for the test of flat memory")


def pytest_configure(config):
    support.DEVICE = config.getoption("--device")
    config.addinivalue_line("markers", "only(device): needs this --device")
    config.addinivalue_line("markers", "deviceless: runs no kernel")


def pytest_runtest_setup(item):
    only = item.get_closest_marker("only")
    if only and only.args[0] != support.DEVICE:
        pytest.skip(f"needs --device={only.args[0]}")
    if support.DEVICE == "none" and not item.get_closest_marker("deviceless"):
        pytest.skip("needs a device")
