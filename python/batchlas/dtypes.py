"""The element types, and the rules that relate them."""

from typing import Any

import ml_dtypes
import numpy as np

type DType = np.dtype[Any]

boolean, int8, uint8, int16, int32 = map(np.dtype, ("bool", "int8", "uint8", "int16", "int32"))
float16, float32, float64 = map(np.dtype, ("float16", "float32", "float64"))
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
int4: DType = np.dtype(ml_dtypes.int4)

#: Every supported type, with its name in the kernels.
KERNEL_NAMES: dict[DType, str] = {
    boolean: "boolean",
    int4: "i4",
    bfloat16: "bf16",
    **{np.dtype(f"{kind}{size}"): f"{kind}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): f"f{8 * size}" for size in (2, 4, 8)},
    **{np.dtype(f"c{size}"): f"c{8 * size}" for size in (8, 16)},
}


def supported(dtype: DType, what: str) -> DType:
    if dtype in KERNEL_NAMES:
        return dtype
    if not dtype.isnative:
        raise TypeError(f"{what} is byte-swapped ({dtype}); convert it with astype({dtype.name!r})")
    raise TypeError(
        f"{what} has type {dtype}; batchlas multiplies bool, integers, "
        "float16, bfloat16, float32, float64, complex64 and complex128"
    )


def parse(dtype: Any) -> DType:
    """A `dtype=` argument: anything NumPy accepts, or a PyTorch type."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    return supported(np.dtype(dtype), "dtype")


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or dtype == bfloat16


def parts(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def computed_as(dtype: DType) -> DType:
    """The type of arithmetic on a value: the narrowest types are only stored."""
    return {float16: float32, bfloat16: float32, int4: int8}.get(dtype, dtype)


def is_byte_integer(dtype: DType) -> bool:
    return dtype in (int4, int8, uint8)


def sum_type(value: DType) -> DType:
    """The type of a finished sum of products, before it is rounded or stored."""
    return int32 if is_byte_integer(value) else computed_as(value)


def accumulator(value: DType) -> DType:
    """The type that plain multiply-adds work in: `Widened` in the kernels."""
    return int32 if sum_type(value).itemsize < 4 else sum_type(value)


def can_cast(source: DType, target: DType, casting: Any) -> bool:
    # ml_dtypes calls every cast to bfloat16 "same_kind", even one from a complex type.
    if casting == "same_kind":
        source, target = (float16 if t == bfloat16 else t for t in (source, target))
    return bool(np.can_cast(source, target, casting))


def check_cast(source: DType, target: DType, casting: Any, what: str) -> None:
    if not can_cast(source, target, casting):
        raise TypeError(f"Cannot cast {what} from {source} to {target} under casting={casting!r}")


def product_type(a: DType, b: DType, dtype: DType | None, casting: Any) -> DType:
    """The type that both operands are cast to: NumPy's, except that bfloat16 stays itself."""
    if dtype == int4:
        raise TypeError("int4 is a type for operands and weights, not for products")
    if dtype is None and a == b == bfloat16:
        return bfloat16
    if dtype is None:
        widened = (t if t == float16 else computed_as(t) for t in (a, b))
        dtype = np.result_type(*widened)
    check_cast(a, dtype, casting, "a")
    check_cast(b, dtype, casting, "b")
    return dtype
