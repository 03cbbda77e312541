"""`matmul` on Dask arrays: one product for each block, through `dask.array.blockwise`."""

import functools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from .. import calls, dtypes
from ..layout import Layout
from ..semantics import MatmulOptions


def matmul(a: Any, b: Any, /, out: Any = None, **keywords: Any) -> Any:
    if out is not None or keywords.get("axes") is not None:
        raise TypeError("with Dask arrays, matmul takes neither out nor axes")
    a, b = da.asarray(a), da.asarray(b)
    if np.isnan([*a.shape, *b.shape]).any():
        raise ValueError("the arrays' chunk sizes are unknown: call compute_chunk_sizes() first")
    args = keywords.pop("args", ())
    arrays = {i: da.asarray(x) for i, x in enumerate(args) if np.ndim(x) > 0}
    stored = _result_type(a, b, args, arrays, keywords)

    rank = max(a.ndim, b.ndim, 2) - 2
    batch = tuple(map(str, range(rank)))
    rows, cols = ("m",) * (a.ndim > 1), ("n",) * (b.ndim > 1)
    result = (*batch, *rows, *cols)
    operands = [a, (*batch, *rows, "k")[-a.ndim :], b, (*batch, "k", *cols)[-b.ndim :]]
    meta = da.utils.meta_from_array(a, ndim=len(result), dtype=stored)
    whole_k = a.numblocks[-1] == b.numblocks[-1 - len(cols)] == 1
    if whole_k or keywords.get("epilogue") is not None:
        scalars = [None if i in arrays else x for i, x in enumerate(args)]
        each = functools.partial(_block, scalars, list(arrays), keywords)
        operands += [y for x in arrays.values() for y in (x, result[-x.ndim :])]
        return da.blockwise(each, result, *operands, concatenate=True, meta=meta, token="matmul")

    # The blocks along K are added in the type of sums, and rounded once.
    sums = dtypes.computed_as(stored)
    operands[0], operands[2] = (
        x if np.can_cast(x.dtype, stored) else x.astype(stored) for x in (a, b)
    )
    each = functools.partial(_partial_sums, keywords | {"dtype": sums, "casting": "unsafe"})
    meta = da.utils.meta_from_array(meta, ndim=len(result) + 1, dtype=sums)
    parts = da.blockwise(
        each, ("k", *result), *operands, adjust_chunks={"k": 1}, meta=meta, token="matmul"
    )
    return parts.sum(axis=0, dtype=sums).astype(stored)


def _result_type(
    a: Any, b: Any, args: Sequence[Any], arrays: dict[int, Any], keywords: dict[str, Any]
) -> dtypes.DType:
    """Also refuses now what the workers would refuse later."""
    keywords = calls.with_defaults(calls.matmul, keywords)
    stand_ins = [np.empty(1) if i in arrays else x for i, x in enumerate(args)]
    tape, tensors, _ = calls.traced(keywords["epilogue"], 1, stand_ins)
    if len(tensors) != len(arrays):
        raise TypeError("with Dask arrays, an epilogue's arrays must be passed in args")
    left, right, *further = (
        Layout.fresh(x.shape, dtypes.supported(x.dtype, "an array"))
        for x in (a, b, *arrays.values())
    )
    options = MatmulOptions(keywords["dtype"], keywords["casting"], keywords["order"], None, tape)
    return options.product(left, right, None, *further).result.dtype


def _block(
    scalars: list[Any], places: list[int], keywords: dict[str, Any], a: Any, b: Any, *arrays: Any
) -> Any:
    args = dict(enumerate(scalars)) | dict(zip(places, arrays, strict=True))
    return calls.matmul(a, b, args=list(args.values()), **keywords)


def _partial_sums(keywords: dict[str, Any], a: Any, b: Any) -> Any:
    return calls.matmul(a, b, **keywords)[None]
