"""Register-tiled policies for a GPU: tiles fitted to the sizes, and atoms that suit the type."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from .. import dtypes
from ..arithmetic import ceil_div, next_power_of_two, power_of_two_in, round_up
from ..atoms import Atom, natives
from ..device import Device
from ..mainloops import register_tiled
from ..mainloops.register_tiled import MAX_LOADS_PER_THREAD
from ..policy import MAX_UNROLL, RegisterTilePolicy
from ..problem import WIDEST_ACCESS, Operand, Problem
from . import gpu_model
from .choice import Choice
from .gpu_tiled_model import estimate, group_needs

#: How many of the roughly ranked tilings are estimated in full.
SHORTLIST = 40
#: Past this size, powers of two waste too little for other tiles to make up for their drawbacks.
LARGEST_SHAPED = 900
#: One kernel for all shapes and alignments of the same types and layouts.
GENERAL = RegisterTilePolicy(32, 32, 16, 2, 2, vec_a=1, vec_b=1, unroll_k=4, stages=2)


class Side(NamedTuple):
    """How a tile is cut along M or N."""

    tile: int
    waves: int
    atoms: int
    fringe: int = 0

    @property
    def core(self) -> int:
        return self.tile - self.fringe


type Cuts = Iterable[tuple[Side, Side]]


def native_atoms(p: Problem, device: Device) -> list[Atom | None]:
    """The best matrix instruction for the type, and the plain multiply-add where it could win."""
    suitable = iter(natives(p, device))
    atom = next(suitable, None)
    if atom and (atom.input, atom.k) == (dtypes.float64, 8):
        # The shallower one needs fewer registers for widened operands, and pads a short K less.
        widened = dtypes.real_part(p.value) != dtypes.float64
        if widened or round_up(p.k, 4) < 0.95 * round_up(p.k, 8):
            atom = next(suitable)
    plain_rate = gpu_model.fma_rate(p.value, device)
    if atom is None or gpu_model.atom_rate(atom, device) < plain_rate / 2:
        return [None]
    return [atom] if gpu_model.atom_rate(atom, device) > 2 * plain_rate else [atom, None]


@functools.lru_cache(1024)
def _sides(size: int, atom_size: int, shaped: bool) -> list[Side]:
    """Cuts that waste little on `size`. Unless `shaped`, they are powers of two."""
    plain = atom_size == 1
    if plain:
        waves, atoms = range(1, 33), [1, 2, 4, 8]
    else:
        waves, atoms = range(1, 9), list(range(1, 80 // atom_size + 1))
    sides = [Side(w * a * atom_size, w, a) for w in waves for a in atoms]
    sides = [x for x in sides if min(size, 8) <= x.tile <= 256 and x.tile % 4 == 0]
    if not shaped or size > LARGEST_SHAPED:
        sides = [x for x in sides if x.tile == next_power_of_two(x.tile)]
    least = min(round_up(size, x.tile) for x in sides)
    kept = [x for x in sides if round_up(size, x.tile) <= max(1.3 * least, least + atom_size)]
    # Of cuts with the same count of tiles and of atoms, only the smallest is worth having.
    return list({(ceil_div(size, x.tile), x.atoms): x for x in sorted(kept, reverse=True)}.values())


def _fringed_sides(size: int, atom_size: int) -> list[Side]:
    """Cuts into a few even tiles, whose atoms fall just short of them."""
    return [
        Side(tile, waves, atoms, tile % atom_size)
        for tile in sorted({ceil_div(size, count) for count in range(1, 5)})
        for atoms in range(1, 80 // atom_size + 1)
        if 0 < tile % atom_size <= (waves := tile // atom_size // atoms) <= 8
        and tile // atom_size % atoms == 0
    ]


def _pad(x: Operand, along_k: bool, length: int, atom: Atom | None) -> int:
    """Makes the LDS pitch an odd multiple of what neighbouring lanes read from one line."""
    chunk = WIDEST_ACCESS // x.size
    if atom is None:
        if not along_k:
            return -length % chunk
        unit = chunk
    else:
        unit = max(4, chunk) if along_k else max(32 // max(x.size, 4), chunk)
    return (ceil_div(length, unit) | 1) * unit - length


def _policy(
    p: Problem, atom: Atom | None, rows: Side, cols: Side, tile_k: int, stages: int, **rest: bool
) -> RegisterTilePolicy:
    a_along_k, b_along_k = p.a.by_rows(p.m, p.k), p.b.transposed().by_rows(p.n, p.k)
    thread_cols = cols.atoms * (atom.lane_cols if atom else 1)
    # Stores from registers fill whole 32-byte sectors only if C is wide enough and aligned.
    run_bytes = p.c.size * (8 if atom else cols.waves * (1 if b_along_k else min(cols.atoms, 4)))
    direct = run_bytes >= 32 and p.c.line_alignment(p.m, p.n) == WIDEST_ACCESS
    return RegisterTilePolicy(
        rows.tile,
        cols.tile,
        tile_k,
        rows.atoms * (atom.lane_rows if atom else 1),
        thread_cols,
        vec_a=power_of_two_in(WIDEST_ACCESS // p.a.size, rows.core, tile_k),
        vec_b=power_of_two_in(WIDEST_ACCESS // p.b.size, cols.core, tile_k),
        unroll_k=min(tile_k, 4 * atom.k if atom else 8),
        stages=stages,
        lds_pad=_pad(p.a, a_along_k, tile_k if a_along_k else rows.tile, atom),
        atom=atom.name if atom else None,
        fringe_m=rows.fringe,
        fringe_n=cols.fringe,
        lds_pad_b=_pad(p.b, b_along_k, tile_k if b_along_k else cols.tile, atom),
        lds_a_layout="row" if a_along_k else "col",
        lds_b_layout="col" if b_along_k else "row",
        stage_c=not direct or register_tiled.needs_staging(p),
        **rest,  # type: ignore[arg-type]
    )


def general(p: Problem, device: Device, slices: int, reason: str) -> Choice:
    return Choice(GENERAL, slices, reason, estimate(p, GENERAL, device, slices))


def _plain_cuts(p: Problem, atom: Atom | None, shaped: bool) -> Cuts:
    m, n = (atom.m, atom.n) if atom else (1, 1)
    return itertools.product(_sides(p.m, m, shaped), _sides(p.n, n, shaped))


def _fringed_cuts(p: Problem, atom: Atom) -> Cuts:
    rows, cols = (
        _sides(size, unit, True) + _fringed_sides(size, unit)
        for size, unit in ((p.m, atom.m), (p.n, atom.n))
    )
    return (pair for pair in itertools.product(rows, cols) if any(x.fringe for x in pair))


def _shortlist(p: Problem, device: Device, atom: Atom | None, cuts: Cuts) -> Cuts:
    """The most promising pairs of cuts, by padded arithmetic, LDS reads and traffic."""
    m, n, lanes = (atom.m, atom.n, atom.lanes) if atom else (1, 1, 1)
    accumulator = atom.accumulator.itemsize * dtypes.parts(p.value) if atom else 0
    sum_bytes = accumulator or dtypes.accumulator(p.value).itemsize
    rate = gpu_model.atom_rate(atom, device) if atom else gpu_model.fma_rate(p.value, device)
    ranked = []
    for rows, cols in cuts:
        threads = rows.waves * cols.waves * lanes
        sum_registers = rows.tile * cols.tile * sum_bytes // threads // 4
        if not 24 <= threads <= min(512, device.max_group_size):
            continue
        if (
            sum_registers > 0.63 * gpu_model.max_registers(device)
            or sum_registers * threads > 40000
        ):
            continue
        tiles = ceil_div(p.m, rows.tile) * ceil_div(p.n, cols.tile)
        reads = (1 / (rows.atoms * m) + 1 / (cols.atoms * n)) * p.a.size / (128 if atom else 256)
        cycles = rows.core * cols.core * (dtypes.parts(p.value) ** 2 / rate + reads)
        cycles = cycles * round_up(threads, 32) / threads + (rows.tile + cols.tile) * p.a.size / 30
        cycles *= 1 + sum_registers / 600
        ranked.append((cycles * ceil_div(tiles * p.items, device.units), rows, cols))
    return [(rows, cols) for _, rows, cols in sorted(ranked)[:SHORTLIST]]


def _depths(p: Problem, atom: Atom | None, shaped: bool) -> Iterator[tuple[int, int]]:
    """Pairs of tile_k and stages."""
    unit = max(atom.k if atom else 4, WIDEST_ACCESS // min(p.a.size, p.b.size))
    if shaped and p.k * p.a.size <= 1024:
        yield round_up(p.k, unit), 1
    # Loads that pass through registers run one slab ahead, however many stages there are.
    operands = ((p.a, p.m, p.k), (p.b, p.k, p.n))
    through_registers = any(x.line_alignment(rows, cols) < 4 for x, rows, cols in operands)
    # More stages come first, to win where the estimates tie.
    rings = [(128, 2), (64, 2)] if through_registers else [(128, 3), (128, 2), (64, 3)]
    for line_bytes, stages in rings + [(256, 2)] * shaped:
        tile_k = round_up(line_bytes // min(p.a.size, 8), unit)
        if ceil_div(p.k, tile_k) >= stages or (not shaped and line_bytes == 64):
            yield tile_k, stages


def candidates(
    p: Problem, device: Device, shaped: bool, fixed: bool, transposed: bool, k_batch: int | None
) -> Iterator[Choice]:
    for atom in native_atoms(p, device):
        cuts, depths = _plain_cuts(p, atom, shaped), _depths(p, atom, shaped)
        yield from _choices(p, device, atom, cuts, depths, shaped, fixed, transposed, k_batch)


def fringed(p: Problem, device: Device, transposed: bool, k_batch: int | None) -> Iterator[Choice]:
    """For batches of matrices that are a little larger than a whole number of atoms."""
    atom = next((x for x in natives(p, device) if x.takes_fringes), None)
    if atom is None or atom.input not in {x.input for x in native_atoms(p, device) if x}:
        return
    # With a fringe, complex128 runs out of registers, and a ring of two stages stalls.
    if p.value.itemsize <= 8:
        cuts = _fringed_cuts(p, atom)
        depths = ((tile_k, stages) for tile_k, stages in _depths(p, atom, True) if stages != 2)
        yield from _choices(p, device, atom, cuts, depths, True, True, transposed, k_batch)


def _choices(
    p: Problem,
    device: Device,
    atom: Atom | None,
    cuts: Cuts,
    depths: Iterable[tuple[int, int]],
    shaped: bool,
    fixed: bool,
    transposed: bool,
    k_batch: int | None,
) -> Iterator[Choice]:
    can_fetch = shaped and device.compute_capability >= 90 and bool(register_tiled.streams(p))
    can_spread = shaped and device.compute_capability >= 80 and not p.ragged
    for (rows, cols), (tile_k, stages) in itertools.product(
        _shortlist(p, device, atom, cuts), depths
    ):
        threads = rows.waves * cols.waves * (atom.lanes if atom else 1)
        shares = [x.tile * tile_k / threads for x in (rows, cols)]
        if min(shares) < 1 or max(shares) > MAX_LOADS_PER_THREAD:
            continue
        policy = _policy(
            p, atom, rows, cols, tile_k, stages, fixed_sizes=fixed, transposed=transposed
        )
        group = group_needs(p, policy, device, p.k)
        resident = group.resident(device)
        if group.registers > gpu_model.max_registers(device) or not resident:
            continue
        tiles = p.items * ceil_div(p.m, rows.tile) * ceil_div(p.n, cols.tile)
        for slices in gpu_model.useful_slices(p, device, tiles, resident, k_batch):
            reason = (
                f"{rows.tile}x{cols.tile} tiles with {policy.atom or 'plain multiply-adds'}"
                f" rank first by traffic, occupancy ({resident} groups a unit) and waves"
            )
            # A ring of wide elements is deep enough to hide memory's latency.
            fetches = can_fetch and slices == 1 and (stages == 1 or p.a.size <= 2)
            forms = [policy] + [replace(policy, fetch_ahead=True)] * fetches
            if can_spread and stages > 1 and tile_k <= MAX_UNROLL:
                forms.append(replace(policy, spread_loads=True))
            choices = (Choice(x, slices, reason, estimate(p, x, device, slices)) for x in forms)
            yield min(choices, key=lambda x: x.cycles)
