"""Lists of arrays as tables of matrices, checked against one another."""

import gc
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._arrays import Footprint, Products
from .arithmetic import power_of_two_in
from .arrays import Library
from .dtypes import DType
from .layout import Layout
from .problem import WIDEST_ACCESS


class Common(NamedTuple):
    """Strides that are 0 or 1 only if all of a list's are, and no better aligned than any."""

    row: int
    col: int
    buffer_alignment: int


class Surveyed(NamedTuple):
    #: `Matrices` in matrices.hpp.
    matrices: Any
    #: One small matrix of the same type, from which a call's types and epilogue follow. Only
    #: outputs, and an epilogue's arrays that are those outputs, have the address 0.
    stand_in: Layout

    @property
    def common(self) -> Common:
        addresses, *strides = self.matrices.common_bits()
        row, col = (
            1 if unit else bits and 3 * power_of_two_in(bits, WIDEST_ACCESS)
            for bits, unit in strides
        )
        return Common(row, col, power_of_two_in(addresses, WIDEST_ACCESS))


def _stand_in(dtype: DType, address: int = 0, conjugate: bool = False, neg: bool = False) -> Layout:
    return Layout((2, 2), (2, 1), dtype, address, True, conjugate, neg)


def survey(library: Library, arrays: list[Any], like: Any, name: str) -> Surveyed:
    """Refuses arrays that differ in type, or that are not where `like` is."""
    matrices, samples = library.survey(arrays)
    library.queue([like, *samples])
    first, *_ = layouts = [library.layout(x, f"an array of {name}") for x in samples]
    for x in layouts:
        if x.ndim > 2 or (x.ndim < 2 and name != "args"):
            raise ValueError(f"{name} must hold matrices, but one has shape {x.shape}")
        if x.dtype != first.dtype:
            raise TypeError(f"{name} must have one type, not {first.dtype} and {x.dtype}")
        if x is not first and x.view != first.view:
            raise TypeError(f"only some arrays of {name} are lazy views; resolve them")
        if name == "out" and not x.writable:
            raise ValueError("an array of out is read-only")
        if not x.address and 0 not in x.shape:
            raise TypeError(f"an array of {name} has no memory of its own")
    address = WIDEST_ACCESS * (name != "out")
    return Surveyed(matrices, _stand_in(first.dtype, address, first.conjugate, first.negative))


class Operands:
    """A, B, C and each D of a list of products, from lists in the order of `Buffer`.

    C is None if the results need new memory: there are no outputs, or they overlap an input.
    """

    def __init__(self, library: Library, like: Any, arrays: Sequence[Any]) -> None:
        a, b, out, *further = arrays
        self.a, self.b = survey(library, a, like, "a"), survey(library, b, like, "b")
        self.products = products = Products(self.a.matrices, self.b.matrices)
        if (i := products.first_misfit_of_b(self.b.matrices)) >= 0:
            sizes = f"{a[i].shape[1]} and {b[i].shape[0]}"
            raise ValueError(f"mismatch in the summed dimension of product {i} ({sizes})")
        self.d = [self._broadcast(survey(library, x, like, "args")) for x in further]
        self.c: Surveyed | None = None
        #: What the call's types see as its output.
        self.out: Layout | None = None
        if out:
            given = survey(library, out, like, "out")
            if (i := products.first_misfit_of_output(given.matrices, False)) >= 0:
                raise ValueError(f"out[{i}] must have shape ({a[i].shape[0]}, {b[i].shape[1]})")
            self._take_outputs(given)

    def _broadcast(self, x: Surveyed) -> Surveyed:
        if (i := self.products.first_misfit_of_output(x.matrices, True)) >= 0:
            raise ValueError(f"an epilogue's array does not broadcast to result {i}")
        return Surveyed(self.products.broadcast(x.matrices), x.stand_in)

    def _take_outputs(self, given: Surveyed) -> None:
        """An epilogue may read the outputs themselves. Any other overlap needs spare ones."""
        footprint = Footprint(given.matrices)
        if footprint.has_broadcasts:
            raise ValueError("an array of out is a broadcast view")
        if footprint.has_repeats:
            raise ValueError("two arrays of out share memory")
        d = [
            given if x.stand_in.view == given.stand_in.view and x.matrices == given.matrices else x
            for x in self.d
        ]
        if any(x is not given and footprint.meets(x.matrices) for x in (self.a, self.b, *d)):
            self.out = _stand_in(given.stand_in.dtype)
        else:
            self.c, self.out, self.d = given, given.stand_in, d

    @property
    def stand_ins(self) -> tuple[Layout | None, ...]:
        return (self.a.stand_in, self.b.stand_in, self.out, *(x.stand_in for x in self.d))


class Stacks:
    """New results in one array, as a stack for each shape: a stack is the quickest to cut up."""

    def __init__(self, products: Any, dtype: DType) -> None:
        matrices, self._stacks, self._places = products.stacked(dtype.itemsize)
        self.outputs = Surveyed(matrices, _stand_in(dtype))
        self.whole = Layout((sum(count * m * n for count, m, n in self._stacks),), (1,), dtype)

    def cut(self, library: Library, whole: Any) -> list[Any]:
        stacked: list[Any] = []
        end, collecting = 0, gc.isenabled()
        # So many new objects would set off collections of the whole heap, and none is garbage.
        gc.disable()
        try:
            for count, m, n in self._stacks:
                start, end = end, end + count * m * n
                stacked += library.cut(whole[start:end], count, (m, n))
        finally:
            if collecting:
                gc.enable()
        return list(map(stacked.__getitem__, self._places))
