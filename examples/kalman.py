"""One step of the covariances of 100,000 Kalman filters that track a point in space."""

import numpy as np

import batchlas as bl
from _compare import compare

rng = np.random.default_rng(0)
root = rng.standard_normal((100_000, 6, 6))
P = root @ root.mT + np.eye(6)
F = np.eye(6) + 0.1 * np.eye(6, k=3)  # constant velocity
Q = 0.01 * np.eye(6)
H = rng.standard_normal((100_000, 1, 6))  # each filter takes one reading, in its own direction
R = 0.5


def plain() -> np.ndarray:
    predicted = F @ P @ F.T + Q
    cross = predicted @ H.mT
    gain = cross / (H @ cross + R)
    return predicted - gain @ cross.mT


def ours() -> np.ndarray:
    predicted = bl.matmul(bl.matmul(F, P), F.T, epilogue=lambda x: x + Q)
    cross = bl.matmul(predicted, H.mT)
    gain = cross / bl.matmul(H, cross, epilogue=lambda x: x + R)
    return bl.gemm(gain, cross, predicted, alpha=-1, beta=1, trans_b="T")


compare("NumPy", plain, ours, 1e-12)
