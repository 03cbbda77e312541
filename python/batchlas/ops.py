"""Activations and selects for epilogues. Each also works on NumPy arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .tracing import Symbol

__all__ = ["clip", "erf", "gelu", "relu", "select", "sigmoid", "silu", "where"]


def _traced(plain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The kernels have a function of this name, and `plain` says what it computes."""

    @functools.wraps(plain)
    def function(x: Any) -> Any:
        if isinstance(x, Symbol):
            return x.trace.apply(plain.__name__.lstrip("_"), x)
        x = np.asarray(x)
        with np.errstate(over="ignore"):
            exact = plain(x.astype(np.float64, casting="same_kind"))
        return exact.astype(np.exp.resolve_dtypes((x.dtype, None))[1])

    return function


@_traced
def erf(x: Any) -> Any:
    """The error function."""
    return np.vectorize(math.erf, otypes="d")(x)


@_traced
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))"""
    return 1 / (1 + np.exp(-x))


@_traced
def silu(x: Any) -> Any:
    """x * sigmoid(x)"""
    return x * sigmoid(x)


@_traced
def _gelu(x: Any) -> Any:
    return x / 2 * (1 + erf(x / math.sqrt(2)))


@_traced
def _gelu_tanh(x: Any) -> Any:
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def gelu(x: Any, approximate: str = "none") -> Any:
    """x times the normal distribution function of x, or with "tanh" its usual approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return _gelu(x) if approximate == "none" else _gelu_tanh(x)


def relu(x: Any) -> Any:
    """The larger of x and 0. NaN stays NaN."""
    return np.maximum(x, 0)


clip = np.clip
where = select = np.where
