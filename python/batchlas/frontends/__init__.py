"""Arrays that are not simply multiplied now: those of a graph, and those that we only borrow."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..arrays import LIBRARIES, dlpack


def public[**P](call: Callable[P, Any]) -> Callable[P, Any]:
    """Lets the libraries that record graphs take the call. None is imported unless it is in use."""
    name = call.__name__

    @functools.wraps(call)
    def routed(*args: P.args, **keywords: P.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and (
            torch.compiler.is_compiling()
            or (
                name == "matmul"
                and torch.is_grad_enabled()
                and any(getattr(x, "requires_grad", False) for x in args)
            )
        ):
            from . import torch as recorded

            return recorded.call(call, args, keywords)
        if len(args) < 2 or (type(args[0]) in LIBRARIES and type(args[1]) in LIBRARIES):
            return call(*args, **keywords)
        dask = sys.modules.get("dask.array")
        if dask is not None and name == "matmul" and dask.Array in map(type, args[:2]):
            from . import dask as chunked

            return chunked.matmul(*args, **keywords)
        result = call(*args, **keywords)
        given = any(result is x for x in (*args, *keywords.values()))
        return result if given else dlpack.as_kind_of(args[0], result)

    # It pickles by this name.
    routed.__module__ = "batchlas"
    return routed
