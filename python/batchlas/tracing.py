"""Records what an epilogue function does. Every call does this, so captured values stay fresh."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

#: These keep compile times to seconds, and a kernel's arguments within every device's limit.
MAX_OPERATIONS = 256
MAX_SCALARS = 48
MAX_TENSORS = 16

#: ("sum", index), ("scalar", type), ("tensor",), ("astype", step, type), or an operation's name
#: and the earlier steps that it takes. It holds no values, so it identifies a kernel.
type Step = tuple[Any, ...]
#: The last step is the result.
type Tape = tuple[Step, ...]

_NUMBERS = (int, float, complex, np.generic)


class TraceError(TypeError, AttributeError):
    def __init__(self, operation: str, advice: str = "") -> None:
        super().__init__(f"an epilogue cannot use {operation}{advice and ': '}{advice}")


class Trace:
    """The steps of one run of an epilogue, and the scalars and arrays that they read."""

    def __init__(self, function: Callable[..., Any], sums: int, args: Sequence[Any]) -> None:
        self._steps: list[Step] = []
        self.scalars: list[Any] = []
        self.tensors: list[Any] = []
        if not callable(function):
            raise TypeError(f"epilogue must be a function, not {type(function).__name__}")
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple, not {type(args).__name__}")
        inputs = [self.record("sum", index) for index in range(sums)]
        inputs += [self.symbol(x) if _is_array(x) else x for x in args]
        self.record("result", self.symbol(function(*inputs)).step)
        self.tape: Tape = tuple(self._steps)

    def record(self, *step: Any) -> "Symbol":
        if len(self._steps) >= MAX_OPERATIONS:
            raise ValueError(f"the epilogue is too long: the limit is {MAX_OPERATIONS} operations")
        self._steps.append(step)
        return Symbol(self, len(self._steps) - 1)

    def apply(self, name: str, *operands: Any) -> "Symbol":
        return self.record(name, *[self.symbol(x).step for x in operands])

    def symbol(self, x: Any) -> "Symbol":
        if type(x) is Symbol:
            if x.trace is not self:
                raise TraceError("a value kept from another call")
            return x
        if _is_array(x):
            return self._input(self.tensors, x, MAX_TENSORS, "arrays", "tensor")
        number = x[()] if isinstance(x, np.ndarray) else x
        if not isinstance(number, _NUMBERS):
            raise TraceError(f"a {type(x).__name__} as an operand or result")
        return self._input(self.scalars, number, MAX_SCALARS, "scalars", "scalar", type(number))

    def _input(self, inputs: list[Any], x: Any, limit: int, what: str, *step: Any) -> "Symbol":
        if len(inputs) >= limit:
            raise ValueError(f"the epilogue reads too many {what}: the limit is {limit}")
        inputs.append(x)
        return self.record(*step)


def _is_array(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.ndim > 0
    return not isinstance(x, _NUMBERS) and (isinstance(x, list) or hasattr(x, "__dlpack__"))


def _refusal(operation: str, advice: str = "") -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TraceError(operation, advice)

    return refuse


class Symbol(NDArrayOperatorsMixin):
    """One element of an array, while an epilogue is traced."""

    __slots__ = ("step", "trace")

    def __init__(self, trace: Trace, step: int) -> None:
        self.trace, self.step = trace, step

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__":
            raise TraceError(f"{name}.{method}", "it sees one element at a time")
        (target,) = options.pop("out", (None,))
        if options or not isinstance(target, Symbol | None):
            raise TraceError(f"{name} with the keyword {next(iter(options), 'out')}")
        if name == "power" and isinstance(operands[1], int | float) and operands[1] >= 0:
            name = "power_by_scalar"
        result = self.trace.apply(name, *operands)
        if target is None:
            return result
        target.step = self.trace.apply("assign", target, result).step
        return target

    def __array_function__(self, function: Any, _: Any, args: Any, keywords: Any) -> Any:
        name = function.__name__
        if name == "where" and len(args) == 3:
            return self.trace.apply(name, *args)
        if name in ("astype", "clip", "round"):
            bounds = {key.removeprefix("a_"): value for key, value in keywords.items()}
            return getattr(self.trace.symbol(args[0]), name)(*args[1:], **bounds)
        if name in ("real", "imag"):
            return getattr(self, name)
        raise TraceError(f"numpy.{name}")

    def astype(self, dtype: Any) -> "Symbol":
        return self.trace.record("astype", self.step, dtype)

    def clip(self, min: Any = None, max: Any = None) -> "Symbol":
        x = self if min is None else self.trace.apply("maximum", self, min)
        return x if max is None else self.trace.apply("minimum", x, max)

    def round(self, decimals: int = 0) -> "Symbol":
        if decimals:
            raise TraceError("round with decimals")
        return self.trace.apply("round", self)

    def conj(self) -> "Symbol":
        return self.trace.apply("conjugate", self)

    conjugate = conj

    @property
    def real(self) -> "Symbol":
        return self.trace.apply("real", self)

    @property
    def imag(self) -> "Symbol":
        return self.trace.apply("imag", self)

    def __getattr__(self, name: str) -> NoReturn:
        raise TraceError(f"the attribute {name!r}", "it sees one element at a time")

    __bool__ = _refusal(
        "bool() of an element, as in if, and, or, min() and max()",
        "use batchlas.ops.where, numpy.minimum or numpy.maximum",
    )
    __float__ = _refusal("float() of an element, as in the math module", "use NumPy's ufuncs")
    __int__ = __index__ = _refusal("int() of an element", "use astype")
    __getitem__ = _refusal("indexing", "index the array before you pass it")
    __len__ = _refusal("len()")
    __array__ = _refusal("numpy.asarray")
