"""`grouped_matmul`, in its two forms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import arrays, calls, dtypes
from .dispatch import Call, find
from .executable import Executable, Request
from .policy import Policy
from .ragged import ListProduct
from .semantics import FlatmmOptions, MatmulOptions, RowGroupOptions


def find_row_groups(
    a: Any,
    b: Any,
    out: Any,
    group_sizes: Any,
    dtype: Any,
    epilogue: Any,
    args: Any,
    k_batch: Any,
    precision: Any,
    policy: Any,
) -> Call:
    options: Any
    if calls.is_packed(b):
        b, options, extras, scalars = calls.packed_arguments(b, dtype, epilogue, args)
        options = FlatmmOptions(*options)
    else:
        tape, extras, scalars = calls.traced(epilogue, 1, args)
        options = MatmulOptions(dtype, tape=tape)
    if isinstance(group_sizes, list | tuple | np.ndarray):
        on_host = np.array(group_sizes, None if len(group_sizes) else np.int64)
        library, (a, b) = arrays.adopt({"a": a, "b": b})
        group_sizes = library.from_numpy(on_host, a)
    return find(
        a,
        b,
        out,
        (*extras, group_sizes),
        scalars,
        RowGroupOptions,
        (options,),
        (k_batch, precision, policy),
    )


def list_arguments(
    a: Any,
    b: Any,
    out: Any,
    dtype: Any,
    epilogue: Any,
    args: Any,
    k_batch: Any,
    precision: Any,
    policy: Any,
) -> tuple[Sequence[Any], Sequence[Any], Request]:
    """The epilogue's arrays and scalars, and the keywords."""
    for name, x in (("a", a), ("b", b), ("out", [] if out is None else out)):
        if not isinstance(x, list | tuple):
            raise TypeError(
                f"without group_sizes, {name} is a list of matrices, not a {type(x).__name__}"
            )
    tape, tensors, scalars = calls.traced(epilogue, 1, args)
    options = MatmulOptions(None if dtype is None else dtypes.parse(dtype), tape=tape)
    return tensors, scalars, Request(options, k_batch, precision, policy).checked()


def grouped_matmul(
    a: Any,
    b: Any,
    /,
    out: Any = None,
    *,
    group_sizes: Any = None,
    dtype: Any = None,
    epilogue: calls.Function | None = None,
    args: Sequence[Any] = (),
    k_batch: int | None = None,
    precision: str | None = None,
    policy: Policy | None = None,
) -> Any:
    """Products of different sizes, in one launch, or two with split-K.

    Given two lists of matrices, it returns the list of their products. An epilogue's argument may
    then be a list too, with an array for each product.

    With `group_sizes` of shape (G,), `a` is (T, K) and `b` is (G, K, N), plain or packed. Each
    successive group of rows is multiplied by its own matrix. Negative sizes count as zero, sizes
    are cut to the rows that are left, and rows beyond the last group become zero.
    """
    keywords = (dtype, epilogue, args, k_batch, precision, policy)
    if group_sizes is not None:
        return Executable.run(*find_row_groups(a, b, out, group_sizes, *keywords))
    tensors, scalars, request = list_arguments(a, b, out, *keywords)
    return ListProduct(a, b, out, tensors, request).run(scalars) if a or b or out else []
