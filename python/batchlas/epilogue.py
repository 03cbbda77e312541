"""What happens to a finished sum before it is stored."""

from dataclasses import dataclass

from . import dtypes
from .dtypes import KERNEL_NAMES, DType


@dataclass(frozen=True)
class Epilogue:
    #: C++, in terms of `sum` and `inputs` (see epilogue.hpp). It is built from type names alone.
    expression: str = "sum"
    #: The types of the scalars that each call passes.
    scalars: tuple[DType, ...] = ()


def rounded_to(value: DType, out: DType) -> Epilogue:
    """`matmul` rounds to the operands' type even when `out` is wider, as NumPy does."""
    if value in (out, dtypes.sum_type(value)):
        return Epilogue()
    return Epilogue(f"convert<{KERNEL_NAMES[value]}>(sum)")


def scaled(work: DType, factors: tuple[DType, ...], c: DType) -> Epilogue:
    """alpha * sum, plus beta * c if there is a second factor, computed in the type `work`."""
    terms = ("sum", f"tensor<{KERNEL_NAMES[c]}>(inputs, 0)")
    expression = " + ".join(
        f"scalar<{KERNEL_NAMES[factor]}>(inputs, {i}) * convert<{KERNEL_NAMES[work]}>({terms[i]})"
        for i, factor in enumerate(factors)
    )
    return Epilogue(expression, factors)
