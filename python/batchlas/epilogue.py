"""What happens to a finished sum before it is stored: a tape, typed by NumPy's rules, as C++."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .dtypes import KERNEL_NAMES, DType, boolean, uint8
from .tracing import Tape, TraceError


@dataclass(frozen=True)
class Epilogue:
    #: The body of `apply` (see epilogue.hpp). It is built from numbers and our own names alone.
    code: str = "return sum0;"
    #: The types of the scalars that each call passes.
    scalars: tuple[DType, ...] = ()
    #: Roughly, the instructions for one output.
    cost: int = 0

    def packed(self, values: Sequence[Any]) -> bytes:
        """The scalars' words in `Arguments`."""
        typed = (np.array(x, kind) for kind, x in zip(self.scalars, values, strict=False))
        return b"".join([x.tobytes().ljust(16, b"\0") for x in typed])

    @property
    def uses_float64(self) -> bool:
        return "<f64>" in self.code or "<c128>" in self.code


class View(NamedTuple):
    """A type, and what PyTorch has yet to do to the stored values."""

    dtype: DType
    conjugate: bool = False
    negative: bool = False


def _each(names: str, kinds: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), kinds)


#: Of one slow function, in instructions.
TRANSCENDENTAL_COST = 20
#: The functions of elementwise.hpp that are slow.
_TRANSCENDENTAL = _each(
    "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 "
    "arcsinh arccosh arctanh cbrt hypot power erf sigmoid silu gelu gelu_tanh",
    "f",
)
#: The functions of elementwise.hpp, and the kinds of number that each takes.
_FUNCTIONS = {
    **_each("add subtract multiply negative positive square conjugate", "iufc"),
    **_each("absolute equal not_equal isnan isinf isfinite", "iufc"),
    **_each("divide reciprocal", "fc"),
    **_each("less less_equal greater greater_equal maximum minimum fmax fmin sign", "iuf"),
    **_each("floor_divide remainder power_by_scalar floor ceil trunc rint", "iuf"),
    **_each("bitwise_and bitwise_or bitwise_xor invert left_shift right_shift", "iu"),
    **_each("sqrt copysign signbit fmod", "f"),
    **_TRANSCENDENTAL,
}
_LOGICAL = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}
#: Steps that are typed like another ufunc, and steps that run as another function.
_TYPED_AS = {"power_by_scalar": "power", "round": "positive"}
_RUN_AS = {"expit": "sigmoid", "fabs": "absolute", "round": "rint", "float_power": "power"}


class _Value(NamedTuple):
    #: A C++ expression, or the position of a scalar, which is stored in the type of its one use.
    code: str | int
    #: Python's own number types are weak.
    dtype: Any


def scalar_type(kind: type) -> Any:
    if issubclass(kind, np.generic):
        return dtypes.supported(np.dtype(kind), "a scalar")
    weak = next(base for base in (bool, int, float, complex) if issubclass(kind, base))
    return boolean if weak is bool else weak


def _widened(dtype: Any) -> Any:
    """Narrow types are only stored."""
    return dtypes.computed_as(dtype) if isinstance(dtype, np.dtype) else dtype


def common_type(*types: Any) -> DType:
    return np.result_type(*(t(0) if isinstance(t, type) else _widened(t) for t in types))


class Builder:
    """Types a tape and writes its code."""

    def __init__(self, tape: Tape, sum: View, tensors: Sequence[View]) -> None:
        self._lines: list[str] = []
        self._scalars: list[DType] = []
        self._cost = 0
        values: list[_Value] = []
        arrays = enumerate(tensors)
        for name, *operands in tape:
            if name == "sum":
                value = self._seen_as(sum, _Value(f"sum{operands[0]}", sum.dtype))
            elif name == "tensor":
                index, view = next(arrays)
                load = f"tensor<{KERNEL_NAMES[view.dtype]}>(inputs, {index})"
                value = self._seen_as(view, self._let(load, view.dtype))
            elif name == "scalar":
                value = _Value(len(self._scalars), scalar_type(operands[0]))
                self._scalars.append(common_type(value.dtype))
            elif name == "astype":
                value = self._converted(values[operands[0]], dtypes.parse(operands[1]))
            else:
                value = self._operation(name, [values[step] for step in operands])
            values.append(value)
        self._result = values[-1]
        self.result_type: DType = self._result.dtype

    def stored_as(self, out: View) -> Epilogue:
        result = self._result
        if out.conjugate or out.negative:
            result = self._seen_as(out, self._converted(result, out.dtype))
        if result.code == "sum0":
            return Epilogue(scalars=tuple(self._scalars))
        code = "\n".join([*self._lines, f"return {result.code};"])
        return Epilogue(code, tuple(self._scalars), self._cost)

    def _let(self, expression: str, dtype: DType) -> _Value:
        self._lines.append(f"const auto v{len(self._lines)} = {expression};")
        return _Value(f"v{len(self._lines) - 1}", dtype)

    def _converted(self, x: _Value, dtype: DType) -> _Value:
        if isinstance(x.code, int):
            self._scalars[x.code] = dtype
            return self._let(f"scalar<{KERNEL_NAMES[dtype]}>(inputs, {x.code})", dtype)
        return (
            x if x.dtype == dtype else self._let(f"convert<{KERNEL_NAMES[dtype]}>({x.code})", dtype)
        )

    def _seen_as(self, view: View, x: _Value) -> _Value:
        x = self._operation("conjugate", [x]) if view.conjugate else x
        return self._operation("negative", [x]) if view.negative else x

    def _call(self, name: str, operands: Sequence[_Value], result: DType) -> _Value:
        # Booleans are worked on as bytes that are 0 or 1.
        codes = (
            self._converted(x, uint8 if x.dtype == boolean else x.dtype).code for x in operands
        )
        call = f"elementwise::{name}({', '.join(map(str, codes))})"
        self._cost += TRANSCENDENTAL_COST if name in _TRANSCENDENTAL else 1
        return self._let(f"convert<{KERNEL_NAMES[result]}>({call})", result)

    def _operation(self, name: str, operands: list[_Value]) -> _Value:
        x, *rest = operands
        if name == "result":
            return x if isinstance(x.code, str) else self._converted(x, common_type(x.dtype))
        if name == "assign":
            dtypes.check_cast(rest[0].dtype, x.dtype, "same_kind", "an in-place result")
            return self._converted(rest[0], _widened(x.dtype))
        if name == "where":
            dtype = common_type(*(y.dtype for y in rest))
            choices = [self._converted(y, dtype) for y in rest]
            return self._call(name, [self._converted(x, boolean), *choices], dtype)
        if name in ("real", "imag"):
            x = self._converted(x, _widened(x.dtype))
            return self._call(name, [x], dtypes.real_part(x.dtype))
        if name == "logical_not" or (name == "invert" and x.dtype == boolean):
            return self._call("logical_not", [self._converted(x, boolean)], boolean)
        if name in _LOGICAL:
            return self._call(
                _LOGICAL[name], [self._converted(y, boolean) for y in operands], boolean
            )
        return self._ufunc(name, operands)

    def _ufunc(self, name: str, operands: list[_Value]) -> _Value:
        function = _RUN_AS.get(name, name)
        if function not in _FUNCTIONS:
            raise TraceError(name)
        name = _TYPED_AS.get(name, name)
        ufunc = getattr(np, name, np.exp)
        given = [_widened(x.dtype) for x in operands]
        *types, result = map(_widened, ufunc.resolve_dtypes((*given, None)))
        kinds = {"u" if t == boolean else t.kind for t in types}
        if len(set(types)) > 1 or not kinds <= set(_FUNCTIONS[function]):
            raise TraceError(f"{name} on {' and '.join(dict.fromkeys(map(str, types)))}")
        if name == "multiply":
            # A real factor scales part by part, so an infinite part leaves the other alone.
            types = [
                t if common_type(x).kind == "c" else dtypes.real_part(t)
                for t, x in zip(types, given, strict=True)
            ]
        return self._call(function, list(map(self._converted, operands, types)), result)
