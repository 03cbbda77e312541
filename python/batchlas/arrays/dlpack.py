"""Arrays of any other library, borrowed without a copy by one that we have a back end for."""

import importlib
import importlib.util
from typing import Any

import numpy as np

#: For each of DLPack's device types, the libraries that can take its arrays.
_CONSUMERS = {
    1: ("numpy", "torch"),  # kDLCPU
    2: ("torch", "cupy"),  # kDLCUDA
    10: ("torch", "cupy"),  # kDLROCM
    14: ("dpnp",),  # kDLOneAPI
}
#: The top-level modules that define the arrays that need no borrowing.
NATIVE = ("numpy", "dpnp", "torch", "cupy")


def native_library(array: Any) -> str | None:
    roots = (base.__module__.partition(".")[0] for base in type(array).__mro__)
    return next((root for root in roots if root in NATIVE), None)


def is_foreign(array: Any) -> bool:
    return hasattr(array, "__dlpack__") and native_library(array) is None


def borrowed(array: Any, name: str, preferred: str | None) -> Any:
    """The consumer passes its current stream, so the producer's work comes before ours."""
    try:
        kind = int(array.__dlpack_device__()[0])
        usable = [x for x in _CONSUMERS.get(kind, ()) if importlib.util.find_spec(x)]
        if not usable:
            raise BufferError(f"no installed library takes arrays of DLPack's device type {kind}")
        consumer = preferred if preferred in usable else usable[0]
        # NumPy's DLPack has no bfloat16, but producers that use ml_dtypes' have a way of their own.
        if consumer == "numpy" and getattr(getattr(array, "dtype", None), "kind", "") == "V":
            return np.asarray(array)
        return importlib.import_module(consumer).from_dlpack(array)
    except (AttributeError, BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from None


def as_kind_of(operand: Any, result: Any) -> Any:
    """The result as an array of a borrowed operand's library, if that follows the array API."""
    if not (is_foreign(operand) and hasattr(operand, "__array_namespace__")):
        return result
    namespace = operand.__array_namespace__()
    if isinstance(result, np.ndarray | np.generic):
        theirs = namespace.asarray(result, device=operand.device)
    else:
        theirs = namespace.from_dlpack(result)
    if isinstance(theirs.dtype, np.dtype) and theirs.dtype.itemsize != result.dtype.itemsize:
        raise TypeError(f"{namespace.__name__} has no {result.dtype}; pass a dtype that it has")
    return theirs
