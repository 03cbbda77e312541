"""Finds the plan for a call's arrays and keywords. Plans are remembered for later calls."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

from . import arrays
from .arrays import LIBRARIES, dlpack
from .executable import Executable, Request

REMEMBERED_PLANS = 4096
_plans: dict[Hashable, Executable] = {}
_remembering = threading.Lock()

#: A plan, and the arguments of its `run`.
type Call = tuple[Executable, list[Any], list[int], Sequence[Any], bool]


def forget_plans() -> None:
    with _remembering:
        _plans.clear()


def find(
    a: Any,
    b: Any,
    out: Any,
    extras: Sequence[Any],
    scalars: Sequence[Any],
    kind: type,
    options: tuple[Any, ...],
    how: tuple[Any, Any, Any],
) -> Call:
    """`kind(*options)` says what the call means, and `how` is its k_batch, precision and policy."""
    library, borrowed = LIBRARIES.get(type(a)), False
    if (
        library is None
        or LIBRARIES.get(type(b)) is not library
        or (out is not None and LIBRARIES.get(type(out)) is not library)
        or (extras and any(LIBRARIES.get(type(x)) is not library for x in extras))
    ):
        named = {"a": a, "b": b} | {f"array {i + 1} after them": x for i, x in enumerate(extras)}
        borrowed = any(map(dlpack.is_foreign, named.values()))
        library, (a, b, *extras) = arrays.adopt(named, out)
    inspect = library.inspect
    (at_a, a_key), (at_b, b_key) = inspect(a), inspect(b)
    at_out, out_key = (0, None) if out is None else inspect(out)
    key: Any = (library, a_key, b_key, out_key, options, how)
    addresses = [at_a, at_b, at_out]
    for x in extras:
        address, own_key = inspect(x)
        addresses.append(address)
        key += (own_key, address == at_out)
    try:
        found = _plans[key]
    except (KeyError, TypeError):  # planning names the keyword that cannot be hashed
        found = None
    if found is None:
        found = Executable(library, a, b, out, extras, Request(kind(*options), *how))
        with _remembering:
            if len(_plans) >= REMEMBERED_PLANS:
                del _plans[next(iter(_plans))]
            _plans[key] = found
    return found, [a, b, out, *extras], addresses, scalars, borrowed
