"""`matmul` as a PyTorch operator, for autograd and torch.compile."""

import json
from collections.abc import Callable
from typing import Any

import torch

from .. import calls, dtypes
from ..arrays.torch import OUR_TYPES, TORCH_TYPES
from ..layout import Layout
from ..policy import policy_from_fields, policy_to_fields
from ..semantics import MatmulOptions

#: The keywords that the operator has, with their defaults.
_KEYWORDS = {
    "dtype": None,
    "casting": "same_kind",
    "k_batch": None,
    "precision": None,
    "policy": None,
}
_UNUSED = {"out": None, "order": "K", "axes": None, "epilogue": None, "args": ()}


def call(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What is not the operator runs outside any graph, and refuses tensors that need a gradient."""
    plain = function.__name__ == "matmul" and len(args) >= 2 and all(x is None for x in args[2:])
    if (
        plain
        and all(isinstance(x, torch.Tensor) for x in args[:2])
        and all(name in _KEYWORDS or _is_unused(name, x) for name, x in keywords.items())
    ):
        dtype, casting, k_batch, precision, policy = (
            keywords.get(name, default) for name, default in _KEYWORDS.items()
        )
        return _matmul(*args[:2], _type(dtype), casting, k_batch, precision, _text(policy))
    if torch.compiler.is_compiling():
        return _outside_the_graph(function, args, keywords)
    return function(*args, **keywords)


def _is_unused(name: str, x: Any) -> bool:
    return name in _UNUSED and type(x) is type(_UNUSED[name]) and x == _UNUSED[name]


@torch.compiler.disable
def _outside_the_graph(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    return function(*args, **keywords)


def _type(dtype: Any) -> Any:
    is_theirs = dtype is None or isinstance(dtype, torch.dtype)
    return dtype if is_theirs else getattr(torch, dtypes.parse(dtype).name)


def _text(policy: Any) -> str | None:
    return None if policy is None else json.dumps(policy_to_fields(policy))


@torch.library.custom_op(
    "batchlas::matmul",
    mutates_args=(),
    schema="(Tensor a, Tensor b, ScalarType? dtype, str casting, int? k_batch, str? precision, "
    "str? policy) -> Tensor",
)
def _matmul(
    a: Any, b: Any, dtype: Any, casting: str, k_batch: Any, precision: Any, policy: Any
) -> Any:
    return calls.matmul(
        a.detach(),
        b.detach(),
        dtype=dtype,
        casting=casting,
        k_batch=k_batch,
        precision=precision,
        policy=policy and policy_from_fields(json.loads(policy)),
    )


@_matmul.register_fake
def _described(a: Any, b: Any, dtype: Any, casting: str, *_: Any) -> Any:
    one_a, one_b = (Layout.fresh((1,), OUR_TYPES[x.dtype]) for x in (a, b))
    stored = MatmulOptions(dtype, casting).product(one_a, one_b, None).result.dtype
    torch._check_value(a.ndim > 0 and b.ndim > 0, lambda: "operands need at least one dimension")
    b_rows, cols = (b.shape[-2], b.shape[-1:]) if b.ndim > 1 else (b.shape[0], ())
    torch._check_value(a.shape[-1] == b_rows, lambda: "mismatch in the summed dimension")
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *cols)
    return a.new_empty(shape, dtype=TORCH_TYPES[stored])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.precision = inputs[5]


def _summed_to(like: Any, left: Any, right: Any, precision: str | None) -> Any:
    """`left @ right`, summed over the batch axes along which `like` was broadcast."""
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    own = (1,) * (len(batch) + 2 - like.ndim) + tuple(like.shape[:-2])
    # Those axes join K, so the products of single items are never stored.
    summed = [axis for axis, extent in enumerate(batch) if own[axis] == 1 and extent != 1]
    if summed:
        rank = len(batch)
        kept = [axis for axis in range(rank) if axis not in summed]
        left = left.expand(*batch, -1, -1).permute(*kept, rank, *summed, rank + 1)
        right = right.expand(*batch, -1, -1).permute(*kept, *summed, rank, rank + 1)
        left, right = left.flatten(len(kept) + 1), right.flatten(len(kept), -2)
    total = _matmul(left, right, None, "same_kind", None, precision, None).reshape(like.shape)
    return (total if like.is_complex() or not total.is_complex() else total.real).to(like.dtype)


def _gradients(ctx: Any, grad: Any) -> tuple[Any, ...]:
    given_a, given_b = a, b = ctx.saved_tensors
    if b.ndim == 1:
        b, grad = b.unsqueeze(-1), grad.unsqueeze(-1)
    if a.ndim == 1:
        a, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    needs_a, needs_b = ctx.needs_input_grad[:2]
    return (
        _summed_to(a, grad, b.mH, ctx.precision).reshape(given_a.shape) if needs_a else None,
        _summed_to(b, a.mH, grad, ctx.precision).reshape(given_b.shape) if needs_b else None,
        *[None] * len(_KEYWORDS),
    )


_matmul.register_autograd(_gradients, setup_context=_save)
