"""Checks and times the two forms of an example."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np


def compare(peer: str, plain: Callable[[], Any], ours: Callable[[], Any], tolerance: float) -> None:
    """`tolerance` is a share of the largest value. Both forms return NumPy arrays."""
    wanted = plain()
    np.testing.assert_allclose(ours(), wanted, 0, tolerance * abs(wanted).max(), equal_nan=False)
    seconds = []
    for form in (plain, ours):
        time.sleep(0.3)  # until the other's threads stop spinning
        seconds.append(min(timeit.repeat(form, number=1, repeat=5)))
    print(
        f"{peer} {seconds[0] * 1e3:.1f} ms, batchlas {seconds[1] * 1e3:.1f} ms: "
        f"{seconds[0] / seconds[1]:.1f}x, and the results agree"
    )
